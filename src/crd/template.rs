//! A pool's pod template. It stays JSON, because our Kubernetes types would drop the fields that they do not know.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    fields::{Fields, invalid, items, without_nulls},
    shape::{self, Kind, UnknownField},
};
use crate::model::{Diagnostic, text::plain};

/// The container that runs the job.
pub const RUNNER_CONTAINER: &str = "runner";
/// The variable that holds a runner's one-time configuration.
pub const JIT_VARIABLE: &str = "ACTIONS_RUNNER_INPUT_JITCONFIG";

const PATH: &str = "spec.template";
const OWN_PREFIX: &str = "startline.dev/";

/// A template in which every known field has the right type, and which breaks no promise.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    json: Arc<Value>,
    unknown: Arc<[UnknownField]>,
}

impl Template {
    pub(super) fn read(written: &Value) -> Result<Self, Diagnostic> {
        Fields::of(PATH, written)?.allow_only(&["metadata", "spec"])?;
        let json = if written.is_null() { Value::Object(Map::new()) } else { without_nulls(written) };
        check_metadata(&json["metadata"])?;
        let unknown = shape::check(&json, PATH, Kind::PodTemplate)?.into();
        let template = Self { json: Arc::new(json), unknown };
        template.check_spec()?;
        Ok(template)
    }

    /// An object, as written but for fields that were `null`.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The container `runner` as written, or `null` where the template leaves it to us.
    pub fn runner(&self) -> &Value {
        let containers = &self.json["spec"]["containers"];
        position_of_runner(containers).map_or(&Value::Null, |index| &containers[index])
    }

    pub fn names_service_account(&self) -> bool {
        // `serviceAccount` is the field's old name, which Kubernetes still reads.
        let is_named = |key: &&str| self.json["spec"][key].as_str().is_some_and(|name| !name.is_empty());
        ["serviceAccountName", "serviceAccount"].iter().any(is_named)
    }

    pub fn is_for_windows(&self) -> bool {
        let spec = &self.json["spec"];
        spec["os"]["name"] == "windows" || spec["nodeSelector"]["kubernetes.io/os"] == "windows"
    }

    /// Whether it has fields that only the API server can judge. A dry run of a pod gets its verdict early.
    pub fn has_unknown_fields(&self) -> bool {
        !self.unknown.is_empty()
    }

    /// Names the field and the fix, if the API server's `message` refuses a pod for an unknown field of this template.
    pub fn explain_refusal(&self, message: &str) -> Option<Diagnostic> {
        let refused = message.split("unknown field \"").skip(1).filter_map(|rest| rest.split('"').next());
        let mut fields = refused.map(|path| {
            // Our own variables stand before the user's, so positions in lists may differ.
            let path = format!("{PATH}.{}", plain(path, 200));
            let same = |field: &&UnknownField| without_positions(&field.path) == without_positions(&path);
            self.unknown.iter().find(same).cloned().unwrap_or(UnknownField {
                path,
                nearest: None,
                kind: Kind::PodTemplate,
            })
        });
        fields.next().map(|field| field.diagnostic())
    }

    fn check_spec(&self) -> Result<(), Diagnostic> {
        let spec = &self.json["spec"];
        check_no_restart(spec, "spec.template.spec")?;
        if let Some(index) = position_of_runner(&spec["initContainers"]) {
            return Err(invalid(
                format!("spec.template.spec.initContainers[{index}] is named `runner`, like the job's container"),
                "give it another name",
            ));
        }
        let index = position_of_runner(&spec["containers"]);
        if index.is_none() && !items(&spec["containers"]).is_empty() {
            return Err(invalid(
                "spec.template.spec.containers has no container named `runner`",
                "give that name to the one that runs the job, or add `- name: runner` for the stock image",
            ));
        }
        let runner = index.map_or(&Value::Null, |index| &spec["containers"][index]);
        let path = format!("spec.template.spec.containers[{}]", index.unwrap_or(0));
        if self.is_for_windows() && runner["image"].as_str().is_none_or(str::is_empty) {
            return Err(invalid(
                format!("{path}.image is missing, and the stock runner image does not run on Windows"),
                "give the container `runner` a Windows image that holds the runner",
            ));
        }
        check_no_restart(runner, &path)?;
        // The runner reads its variables in any letter case.
        let is_ours =
            |variable: &Value| variable["name"].as_str().is_some_and(|n| n.eq_ignore_ascii_case(JIT_VARIABLE));
        match items(&runner["env"]).iter().position(is_ours) {
            Some(index) => Err(invalid(
                format!("{path}.env[{index}] sets {JIT_VARIABLE}"),
                "remove it; Startline gives each runner a configuration of its own",
            )),
            None => Ok(()),
        }
    }
}

fn check_metadata(metadata: &Value) -> Result<(), Diagnostic> {
    let fields = Fields::of("spec.template.metadata", metadata)?;
    for (key, why) in [
        ("name", "each pod needs a name that was never used"),
        ("generateName", "Startline names each pod after its runner"),
        ("namespace", "pods are created in the pool's namespace"),
        ("ownerReferences", "pods belong to the pool's record, so that no deletion elsewhere ends a job"),
        ("finalizers", "a finalizer would keep pods after their jobs"),
    ] {
        if !fields.get(key).is_null() {
            return Err(invalid(format!("{} cannot be set: {why}", fields.path(key)), "remove it"));
        }
    }
    fields.allow_only(&["labels", "annotations"])?;
    check_no_own_keys(&fields)
}

pub(super) fn check_no_own_keys(fields: &Fields) -> Result<(), Diagnostic> {
    for kind in ["labels", "annotations"] {
        let mut keys = fields.get(kind).as_object().into_iter().flat_map(Map::keys);
        if let Some(key) = keys.find(|key| key.starts_with(OWN_PREFIX)) {
            return Err(invalid(
                format!(
                    "{} has {}, but Startline keeps its state under {OWN_PREFIX}",
                    fields.path(kind),
                    plain(key, 80)
                ),
                "remove it, or use a prefix of your own",
            ));
        }
    }
    Ok(())
}

/// Takes a pod's spec or a container: Kubernetes lets either ask for restarts.
fn check_no_restart(settings: &Value, path: &str) -> Result<(), Diagnostic> {
    let key = if settings["restartPolicy"].as_str().is_some_and(|policy| policy != "Never") {
        "restartPolicy"
    } else if !items(&settings["restartPolicyRules"]).is_empty() {
        "restartPolicyRules"
    } else {
        return Ok(());
    };
    Err(invalid(
        format!("{path}.{key} would restart a runner, whose credential works only once"),
        "remove it; the policy is Never, and Startline replaces a runner that fails",
    ))
}

fn position_of_runner(containers: &Value) -> Option<usize> {
    items(containers).iter().position(|container| container["name"] == RUNNER_CONTAINER)
}

fn without_positions(path: &str) -> String {
    path.split(['[', ']']).step_by(2).collect()
}
