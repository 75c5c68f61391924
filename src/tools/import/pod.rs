//! Edits to a pod template, and the places where Startline's defaults differ from ARC's.

use serde_json::{Value, json};

use super::{
    draft::Draft,
    report::Verdict::{Changed, Kept, Unneeded, Unsupported},
    yaml::Node,
};
pub use crate::cluster::pod::{STOCK_COMMAND, STOCK_IMAGE};
use crate::crd::{JIT_VARIABLE, RUNNER_CONTAINER, names::WORK};

pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// The container `runner`, or an empty node.
pub fn runner(template: &Node) -> &Node {
    template["spec"]["containers"].named(RUNNER_CONTAINER).unwrap_or(Node::null())
}

/// Does nothing if there is no such container, which validation then reports.
pub fn edit_runner(template: &mut Node, edit: impl FnOnce(&mut Node)) {
    let mut containers = template.at("spec").at("containers").items_mut().iter_mut();
    containers.find(|container| container["name"].text() == RUNNER_CONTAINER).map(edit);
}

pub fn containers(template: &Node) -> impl Iterator<Item = &Node> {
    CONTAINER_LISTS.into_iter().flat_map(|list| template["spec"][list].items())
}

pub fn containers_mut(template: &mut Node) -> impl Iterator<Item = &mut Node> {
    let lists = template.at("spec").fields_mut().filter(|(key, _)| CONTAINER_LISTS.contains(key));
    lists.flat_map(|(_, list)| list.items_mut())
}

/// Adds an item to a list, unless one has its name.
pub fn add_named(list: &mut Node, item: Value) {
    if list.named(item["name"].as_str().unwrap_or_default()).is_none() {
        list.push(item);
    }
}

pub fn add_variable(container: &mut Node, name: &str, value: &str) {
    add_named(container.at("env"), json!({ "name": name, "value": value }));
}

pub fn mount_path(mount: &Node) -> &str {
    mount["mountPath"].text().trim_end_matches('/')
}

/// The name of the volume that a container has at `path`.
pub fn volume_at<'a>(container: &'a Node, path: &str) -> Option<&'a str> {
    container["volumeMounts"].items().iter().find(|mount| mount_path(mount) == path).map(|mount| mount["name"].text())
}

/// Startline gives a pod that names no account no token, so the one that ARC's pod had is spelt out.
pub fn name_default_account(draft: &mut Draft, template: &mut Node) {
    let spec = template.at("spec");
    let has_own =
        ["serviceAccountName", "serviceAccount", "automountServiceAccountToken"].iter().any(|key| spec.has(key));
    if !has_own {
        spec.put("serviceAccountName", "default");
        let note =
            "ARC's pods had the token of the account `default`, so it is named. Remove it if jobs need no token.";
        draft.ledger.remark("serviceAccountName", Changed, note);
    }
}

pub fn adapt(draft: &mut Draft, template: &mut Node) {
    drop_restarts(draft, template.at("spec"));
    edit_runner(template, |runner| {
        drop_restarts(draft, runner);
        let is_ours = |variable: &Node| variable["name"].text().eq_ignore_ascii_case(JIT_VARIABLE);
        for variable in runner.at("env").take_items(is_ours) {
            draft.ledger.note(&variable, Unneeded, "Startline gives each runner its own.");
        }
        keep_entrypoint(draft, runner);
        let directory = &runner["workingDir"];
        if !draft.is_legacy && directory.text().trim_end_matches('/') != WORK.path {
            let note = format!(
                "ARC also made it the jobs' work folder. They now work in {}: mount your volume there, in sidecars \
                 too.",
                WORK.path
            );
            draft.ledger.leave(directory, Unsupported, note);
        }
    });
    if template["spec"]["containers"].items().len() > 1 {
        draft.ledger.remark(
            "sidecars",
            Kept,
            "The pod is deleted when the container `runner` exits, whatever they do.",
        );
    }
    let account = &template["spec"]["serviceAccountName"];
    if account.text().contains("-gha-rs-") {
        let note =
            "If ARC's chart made this account, it goes when that release is uninstalled. Make one of your own first.";
        draft.ledger.note(account, Unsupported, note);
    }
}

/// Takes a pod's spec or a container.
fn drop_restarts(draft: &mut Draft, settings: &mut Node) {
    for policy in [settings.take("restartPolicy"), settings.take("restartPolicyRules")] {
        match policy.text() {
            "Never" => draft.ledger.note(&policy, Unneeded, "Startline never restarts a runner."),
            _ => draft.ledger.leave(&policy, Changed, "It is left out: Startline replaces a runner that fails."),
        }
    }
}

/// With no command ARC runs the image's entrypoint, where Startline would run `run.sh`.
fn keep_entrypoint(draft: &mut Draft, runner: &mut Node) {
    let is_stock = is_stock_image(runner["image"].text());
    let has_own = runner.has("command") || runner.has("args");
    if !runner.has("image") {
        draft.ledger.remark("image", Changed, "The container `runner` has none, so it gets the stock runner's.");
    } else if !has_own && is_stock {
        draft.ledger.remark(
            "command",
            Changed,
            format!("The stock image has no entrypoint, so it gets {STOCK_COMMAND}."),
        );
    } else if !has_own {
        runner.at("command").list();
        let note = format!("`command: []` runs the image's entrypoint, as ARC did. Without it, {STOCK_COMMAND} runs.");
        draft.ledger.remark("command", Changed, note);
    }
}

/// Of any version.
pub fn is_stock_image(image: &str) -> bool {
    image.split([':', '@']).next() == STOCK_IMAGE.split(':').next()
}
