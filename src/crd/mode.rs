//! A pool's `spec.containerMode`: how its jobs run containers.

use serde_json::Value;

use super::{
    cache::claim_spec,
    fields::{Fields, invalid, without_nulls},
    shape::{self, Kind},
    template::check_no_own_keys,
};
use crate::model::{Diagnostic, text::plain};

const PATH: &str = "spec.containerMode";
/// Each field, and the types that it belongs to.
pub(super) const FIELDS: &[(&str, &[&str])] = &[
    ("type", &[DIND, KUBERNETES, NO_VOLUME]),
    ("image", &[DIND]),
    ("resources", &[DIND]),
    ("registryMirror", &[DIND]),
    ("mtu", &[DIND]),
    ("extraArgs", &[DIND]),
    ("env", &[DIND]),
    ("volumeMounts", &[DIND]),
    ("workVolumeClaim", &[KUBERNETES]),
    ("jobPodTemplate", &[KUBERNETES, NO_VOLUME]),
];
const DIND: &str = "dind";
const KUBERNETES: &str = "kubernetes";
const NO_VOLUME: &str = "kubernetes-novolume";
/// It travels in an annotation, and a pod's annotations hold 256 KiB in all.
const JOB_POD_TEMPLATE_LIMIT: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub enum ContainerMode {
    Dind(Dind),
    Kubernetes(Hooks),
}

/// A Docker daemon beside each runner.
#[derive(Clone, Debug, PartialEq)]
pub struct Dind {
    /// Whichever of `image`, `resources`, `env` and `volumeMounts` were written.
    pub container: Value,
    pub registry_mirror: Option<String>,
    pub mtu: Option<usize>,
    pub extra_args: Vec<String>,
}

/// GitHub's container hooks, which run a job's containers as a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Hooks {
    /// The runner and its job pod mount one work volume. Otherwise the hooks copy the files.
    pub shares_volume: bool,
    /// The spec of that volume's claim, with its defaults.
    pub work_claim: Value,
    pub is_work_claim_written: bool,
    pub job_pod_template: Option<Value>,
}

impl ContainerMode {
    pub(super) fn read(mode: &Fields) -> Result<Self, Diagnostic> {
        mode.allow_only(&FIELDS.iter().map(|(key, _)| *key).collect::<Vec<_>>())?;
        let choose = "set it to dind, kubernetes or kubernetes-novolume";
        let kind = mode.required_text("type", choose)?;
        let read = match kind {
            DIND => Self::Dind(Dind::read(mode)?),
            KUBERNETES | NO_VOLUME => Self::Kubernetes(Hooks::read(mode, kind == KUBERNETES)?),
            other => return Err(invalid(format!("{PATH}.type is {:?}", plain(other, 80)), choose)),
        };
        match FIELDS.iter().find(|(key, kinds)| !mode.get(key).is_null() && !kinds.contains(&kind)) {
            Some((key, kinds)) => Err(invalid(
                format!("{} has no effect with the type {kind}", mode.path(key)),
                format!("remove it, or use the type {}", kinds.join(" or ")),
            )),
            None => Ok(read),
        }
    }
}

impl Dind {
    fn read(mode: &Fields) -> Result<Self, Diagnostic> {
        let written = ["image", "resources", "env", "volumeMounts"].map(|key| (key, mode.get(key).clone()));
        let container = without_nulls(&written.into_iter().collect());
        shape::check_strictly(&container, PATH, Kind::Container)?;

        let registry_mirror = mode.text("registryMirror")?;
        let is_url = |text| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if registry_mirror.is_some_and(|mirror| !is_url(mirror)) {
            return Err(invalid(format!("{PATH}.registryMirror is not a URL"), "write it as https://HOST"));
        }
        let mtu = mode.count("mtu", 65_535)?;
        if mtu.is_some_and(|mtu| mtu < 68) {
            return Err(invalid(format!("{PATH}.mtu is under 68"), "set it to the MTU of a pod's eth0, such as 1450"));
        }
        Ok(Self {
            container,
            registry_mirror: registry_mirror.map(str::to_owned),
            mtu,
            extra_args: mode.texts("extraArgs")?.into_iter().map(str::to_owned).collect(),
        })
    }
}

impl Hooks {
    fn read(mode: &Fields, shares_volume: bool) -> Result<Self, Diagnostic> {
        Ok(Self {
            shares_volume,
            work_claim: claim_spec(mode, "workVolumeClaim")?,
            is_work_claim_written: !mode.get("workVolumeClaim").is_null(),
            job_pod_template: job_pod_template(mode)?,
        })
    }

    /// The mode's `type`.
    pub fn name(&self) -> &'static str {
        if self.shares_volume { KUBERNETES } else { NO_VOLUME }
    }
}

/// The hooks drop what they do not know without a word, so it is refused here.
fn job_pod_template(mode: &Fields) -> Result<Option<Value>, Diagnostic> {
    let Some(fields) = mode.object("jobPodTemplate")? else { return Ok(None) };
    let path = mode.path("jobPodTemplate");
    fields.allow_only(&["metadata", "spec"])?;
    if let Some(metadata) = fields.object("metadata")? {
        metadata.allow_only(&["labels", "annotations"])?;
        check_no_own_keys(&metadata)?;
    }
    let template = without_nulls(mode.get("jobPodTemplate"));
    shape::check_strictly(&template, &path, Kind::PodTemplate)?;
    if template.to_string().len() > JOB_POD_TEMPLATE_LIMIT {
        return Err(invalid(format!("{path} is larger than 64 KiB"), "move scripts and files into a ConfigMap"));
    }
    Ok(Some(template))
}
