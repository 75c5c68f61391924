//! The Kubernetes modes: what GitHub's container hooks need in order to run a job's containers as a pod.

use serde_json::{Value, json};

use super::{
    BUSY_LABEL, Owner, Protection,
    edit::{add_mount, add_named, add_variable, named},
};
use crate::crd::{
    Hooks, Pool,
    names::{HOOK_TEMPLATE_VARIABLE, JOB_POD_TEMPLATE, WORK},
};

const TEMPLATE_ANNOTATION: &str = "startline.dev/job-pod-template";
const TEMPLATE_FILE: &str = "job-pod.json";

/// Also that of the account's Role and RoleBinding. One for each mode, so that an edit takes no right from a busy runner.
pub fn account_name(owner: &Owner, hooks: &Hooks) -> String {
    format!("{}-{}", owner.name, hooks.name())
}

pub fn add(pod: &mut Value, runner: &mut Value, hooks: &Hooks, pool: &Pool, owner: &Owner) {
    if !pool.template.names_service_account() {
        pod["spec"]["serviceAccountName"] = json!(account_name(owner, hooks));
    }
    let script = if hooks.shares_volume { "/home/runner/k8s/index.js" } else { "/home/runner/k8s-novolume/index.js" };
    add_variable(runner, "ACTIONS_RUNNER_CONTAINER_HOOKS", script);
    let own_name = json!({ "fieldRef": { "fieldPath": "metadata.name" } });
    add_named(&mut runner["env"], json!({ "name": "ACTIONS_RUNNER_POD_NAME", "valueFrom": own_name }));
    // A job with no container would run beside the account's token.
    add_variable(runner, "ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", "true");

    if hooks.shares_volume {
        share_work_volume(&mut pod["spec"]["volumes"], runner, hooks);
    } else {
        let image = runner["image"].as_str().unwrap_or_default().to_owned();
        add_variable(runner, "ACTIONS_RUNNER_IMAGE", &image);
    }
    if named(&runner["env"], HOOK_TEMPLATE_VARIABLE).is_none() {
        give_template(pod, runner, hooks);
    }
}

fn share_work_volume(volumes: &mut Value, runner: &mut Value, hooks: &Hooks) {
    let ephemeral = json!({ "volumeClaimTemplate": { "spec": hooks.work_claim } });
    add_named(volumes, json!({ "name": WORK.volume, "ephemeral": ephemeral }));
    add_mount(runner, WORK);
    // The hooks assume `POD-work`, which is the name that Kubernetes gives an ephemeral volume's claim.
    if let Some(claim) =
        named(volumes, WORK.volume).and_then(|work| work["persistentVolumeClaim"]["claimName"].as_str())
    {
        add_variable(runner, "ACTIONS_RUNNER_CLAIM_NAME", claim);
    }
}

/// Job pods are born protected. The file comes from the pod's own annotation, so it costs no write and no edit can
/// change it under a running job.
fn give_template(pod: &mut Value, runner: &mut Value, hooks: &Hooks) {
    let mut template = hooks.job_pod_template.clone().unwrap_or_default();
    for (key, value) in Protection::of_template(&template).0 {
        template["metadata"]["annotations"][key] = json!(value);
    }
    template["metadata"]["labels"][BUSY_LABEL] = json!("true");
    template.sort_all_objects();
    pod["metadata"]["annotations"][TEMPLATE_ANNOTATION] = json!(template.to_string());

    let source = json!({ "fieldPath": format!("metadata.annotations['{TEMPLATE_ANNOTATION}']") });
    let files = json!({ "items": [{ "path": TEMPLATE_FILE, "fieldRef": source }] });
    add_named(&mut pod["spec"]["volumes"], json!({ "name": JOB_POD_TEMPLATE.volume, "downwardAPI": files }));
    add_mount(runner, JOB_POD_TEMPLATE);
    add_variable(runner, HOOK_TEMPLATE_VARIABLE, &format!("{}/{TEMPLATE_FILE}", JOB_POD_TEMPLATE.path));
}
