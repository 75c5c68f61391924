//! The RunnerPool's `spec`. The CRD is generated from these types, and [`super::validate`] checks pools against them.
//!
//! To add a field, add it to its struct and run `scripts/generate`. Its type, default, range and list length are then
//! enforced by both the API server and the controller; string lengths and CEL rules only by the API server. Its doc
//! comment is what `kubectl explain` shows. The optional `x-fix` is the advice for a field that is missing or under
//! its minimum. A field that changes the pod must also be part of [`super::Pool::revision`].

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema, core::Rule};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Status, allow::Allow, duration::HumanDuration, rerun::RerunConfig};
use crate::model::Risk;

pub const MAX_RUNNERS: usize = 100_000;
/// GitHub allows a runner 100 labels, and the pool's name is one of them.
const MAX_LABELS: usize = 99;
pub(super) const MAX_LABEL_LEN: usize = 255;
pub(super) const MAX_CREDENTIALS_LEN: usize = 253;
pub(super) const MAX_RUNNER_GROUP_LEN: usize = 255;
/// GitHub publishes no limit. This one fits every valid pool name.
pub(super) const MAX_SCALE_SET_NAME_LEN: usize = 63;

pub(super) const GITHUB_URL_FIX: &str =
    "set it to the address of an organisation, a repository or an enterprise, such as https://github.com/acme";
pub(super) const CACHE_NAME_FIX: &str = "name the volume in at most 63 lower-case letters, digits and inner hyphens";
pub(super) const PROXY_URL_FIX: &str = "write it as http://HOST:PORT";

const IS_DURATION: &str = "self.matches('^([0-9]+d)?([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$')";

/// Where runners register, how many there may be, and what their pods look like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "startline.dev",
    version = "v1alpha1",
    kind = "RunnerPool",
    namespaced,
    status = "Status",
    doc = "A RunnerPool gives each GitHub Actions job that names it in `runs-on` a fresh runner pod, in the pool's \
           namespace. With the annotation `startline.dev/drain: \"true\"`, it takes no new jobs and lets running ones \
           finish.",
    validation = Rule::new("self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("metadata.name must be a DNS label, which is at most 63 lower-case letters, digits and hyphens"),
    printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"),
    printcolumn(name = "Starting", type_ = "integer", json_path = ".status.starting"),
    printcolumn(name = "Idle", type_ = "integer", json_path = ".status.idle"),
    printcolumn(name = "Busy", type_ = "integer", json_path = ".status.busy"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(
        name = "Queue-Unknown",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="QueueUnknown")].status"#
    ),
    printcolumn(name = "Max", type_ = "integer", json_path = ".spec.maxRunners"),
    printcolumn(name = "Up-To-Date", type_ = "string", json_path = r#".status.conditions[?(@.type=="UpToDate")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("self.minRunners <= self.maxRunners")
    .field_path(".minRunners")
    .message(format!("must not exceed maxRunners, which defaults to {}", default_max_runners()).as_str()))]
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    /// Where runners register. Only `credentials` and `runnerGroup` can be changed later.
    pub github: GitHubConfig,
    /// Labels that jobs may ask for in `runs-on`, besides the pool's name. Letter case is ignored.
    #[serde(default)]
    #[schemars(length(max = MAX_LABELS))]
    pub labels: Vec<Label>,
    /// How many idle runners to keep ready, in addition to those that are running jobs.
    #[serde(default)]
    #[schemars(range(max = MAX_RUNNERS))]
    pub min_runners: usize,
    /// The maximum number of runners, whether starting, idle or busy.
    #[serde(default = "default_max_runners")]
    #[schemars(range(max = MAX_RUNNERS))]
    pub max_runners: usize,
    /// Starts runners ahead of the jobs that can be seen coming, beyond `minRunners`. It is off unless set.
    pub prewarm: Option<PrewarmConfig>,
    /// Where a quota is short, pools with a higher priority get room first. The default is 0, and it may be negative.
    /// It is not the pod's priority, and no running job is ever stopped for it.
    pub priority: Option<i32>,
    /// How long an idle runner beyond `minRunners` is kept, such as 90s, 2m or 1h30m. At most 365d.
    #[serde(default = "HumanDuration::minutes::<2>")]
    #[x_kube(validation = duration_rule())]
    pub idle_timeout: HumanDuration,
    /// A runner that is not online after this long is replaced. From 1s to 365d.
    #[serde(default = "HumanDuration::minutes::<30>")]
    #[x_kube(validation = Rule::new(format!("self.matches('[1-9]') && {IS_DURATION}"))
        .message("must be a duration above zero, such as 90s, 2m, 1h30m or 7d"))]
    pub start_timeout: HumanDuration,
    /// The template for runner pods (see `kubectl explain podtemplate.template`). The container named `runner` runs the
    /// job. Startline keeps every field and adds only what is missing: that container, the stock runner image and its
    /// command. The pod gets no ServiceAccount token unless the template names a ServiceAccount or sets
    /// `automountServiceAccountToken`.
    pub template: Option<RawObject>,
    /// How an edit of the pod reaches the runners. The last template that worked serves until the new one has brought a
    /// runner online.
    pub rollout: Option<RolloutConfig>,
    /// How jobs run containers. If it is not set, `container:`, `services:` and Docker actions fail.
    pub container_mode: Option<ContainerModeConfig>,
    /// Volumes that outlive runners. Each runner is assigned one PVC of each cache. A pool that can serve several
    /// repositories gets them only if it accepts the risk `SharedCache`.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub caches: Vec<CacheConfig>,
    /// Periods in which `minRunners` has another value. If several are active, the first one in the list applies.
    #[serde(default)]
    #[schemars(length(max = 50))]
    pub schedules: Vec<ScheduleConfig>,
    /// A proxy for the runner and its Docker daemon. The controller's own proxy is configured separately.
    pub proxy: Option<Proxy>,
    /// Private certificate authorities for the runner and its Docker daemon to trust.
    pub ca_bundle: Option<CaBundle>,
    /// Risks to run with, in place of their safe behaviour. `ForkPullRequests` lets forks' pull requests run.
    /// `SharedCache` shares the caches between repositories and forks. `SharedNamespace` lets jobs in a Kubernetes mode
    /// reach the other pools in the namespace, and the nodes. `SharedLabels` lets other pools take jobs that ask for
    /// this pool's name.
    // It has no default, which the API server would add to every pool while an older controller still reads them.
    #[schemars(length(max = 16))]
    pub accept_risks: Option<Vec<Risk>>,
    /// The jobs that the pool may run. Any other job that GitHub gives it fails before its first step.
    pub allow: Option<Allow>,
    /// Runs a job again if the cluster took its runner away, as when a spot node is reclaimed. It is off unless set, and
    /// needs a credential that may write to Actions.
    pub rerun: Option<RerunConfig>,
    /// What an hour of a core, a GiB or a unit costs in this pool, such as `{cpu: 0.012}`. Reports use these in place of
    /// the controller's `--prices` for the same resources.
    pub prices: Option<BTreeMap<String, f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.scaleSetName) == has(oldSelf.scaleSetName)")
    .field_path(".scaleSetName")
    .message("cannot be added or removed; create a new pool and delete this one"))]
#[serde(rename_all = "camelCase")]
pub struct GitHubConfig {
    /// The URL of an organisation, a repository or an enterprise, on github.com, *.ghe.com or GitHub Enterprise Server.
    /// For example `https://github.com/acme`.
    #[schemars(length(max = 512), extend("x-fix" = GITHUB_URL_FIX))]
    #[x_kube(validation = Rule::new("self.matches('^(?i)https?://[^/@?# ]+(/[a-z0-9_.-]+){1,2}/*$')")
        .message("must be https://HOST/ORG, https://HOST/OWNER/REPO or https://HOST/enterprises/SLUG"))]
    #[x_kube(validation = immutable_rule())]
    pub url: String,
    /// Which GitHub credential to use: the name of a directory under the controller's `--credentials`.
    #[serde(default = "default_credentials")]
    #[schemars(length(max = MAX_CREDENTIALS_LEN))]
    #[x_kube(validation = Rule::new("self.matches('^[A-Za-z0-9][A-Za-z0-9_.-]*$')")
        .message("must be the name of a folder under --credentials, not a path"))]
    pub credentials: String,
    /// The runner group, which decides which repositories may use the pool.
    #[serde(default = "default_runner_group")]
    #[schemars(length(min = 1, max = MAX_RUNNER_GROUP_LEN))]
    pub runner_group: String,
    /// The scale set's name at GitHub. Defaults to the pool's name, or to POOL-CLUSTER if the controller runs with
    /// `--cluster`.
    #[schemars(length(min = 1, max = MAX_SCALE_SET_NAME_LEN))]
    #[x_kube(validation = immutable_rule())]
    pub scale_set_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    Rule::new("!self.contains(',')").message("must be one label, with no comma")
]))]
pub struct Label(#[schemars(length(min = 1, max = MAX_LABEL_LEN))] pub String);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrewarmConfig {
    /// The mean time from queued to started to aim for. A shorter one costs more idle time.
    #[serde(default = "HumanDuration::seconds::<15>")]
    #[x_kube(validation = duration_rule())]
    pub target_wait: HumanDuration,
    /// The most runners that the forecast may keep starting or idle.
    #[serde(default = "default_max_warm")]
    #[schemars(range(max = MAX_RUNNERS))]
    pub max_warm: usize,
}

fn default_max_warm() -> usize {
    20
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutConfig {
    /// The share of new runners that get the newest template. The others get the last one that worked at 100.
    #[serde(default = "default_percent")]
    #[schemars(range(max = 100))]
    pub percent: u8,
    /// If false, the last good template is not used: idle runners are replaced at once, and a bad edit stops the pool.
    /// Set it with an edit that takes a right away. The default is true.
    pub fallback: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerModeConfig {
    /// `dind` gives each runner a privileged Docker daemon. `kubernetes` runs a job's containers in a separate pod that
    /// shares a work volume with the runner. `kubernetes-novolume` does the same, but copies the files instead.
    #[serde(rename = "type")]
    pub kind: ContainerModeType,
    #[serde(flatten)]
    pub dind: Dind,
    /// For `kubernetes`, the PVC spec of the volume that a runner shares with its job pod. Defaults to 10Gi,
    /// ReadWriteOnce, in the default storage class.
    pub work_volume_claim: Option<RawObject>,
    /// For both Kubernetes modes, a pod template that the container hooks merge into each job pod. The container named
    /// `$job` is merged into the job's own container.
    pub job_pod_template: Option<RawObject>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ContainerModeType {
    Dind,
    Kubernetes,
    KubernetesNovolume,
}

/// The settings of the Docker daemon that runs beside each runner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dind {
    /// For `dind`, the daemon's image. Defaults to docker:dind.
    pub image: Option<String>,
    /// For `dind`, the daemon's requests and limits, which also cover the containers that it runs.
    pub resources: Option<RawObject>,
    /// For `dind`, the URL of a Docker Hub mirror.
    pub registry_mirror: Option<String>,
    /// For `dind`, the MTU of Docker's networks. With Docker's own image, it defaults to the pod's, up to 1500.
    #[schemars(range(min = 68), extend("x-fix" = "set it to the MTU of a pod's eth0, such as 1450"))]
    pub mtu: Option<u16>,
    /// For `dind`, extra arguments for dockerd.
    pub extra_args: Option<Vec<String>>,
    /// For `dind`, extra environment variables for the daemon.
    pub env: Option<Vec<RawObject>>,
    /// For `dind`, extra volume mounts for the daemon. They may name the template's volumes or caches.
    pub volume_mounts: Option<Vec<RawObject>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct CacheConfig {
    /// The name of the volume, for the template's `volumeMounts`. In `dind` mode, a cache named `docker` is mounted at
    /// the daemon's /var/lib/docker.
    #[schemars(extend("x-fix" = CACHE_NAME_FIX))]
    pub name: String,
    /// The spec of the cache's PVCs. Defaults to 10Gi, ReadWriteOnce, in the default storage class.
    pub claim: Option<RawObject>,
    /// A PVC that no runner has used for this long is deleted. At most 365d.
    #[serde(default = "HumanDuration::days::<7>")]
    #[x_kube(validation = duration_rule())]
    pub keep_for: HumanDuration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleConfig {
    /// A five-field cron expression for when the schedule becomes active, such as `0 8 * * 1-5`.
    pub start: Option<String>,
    /// A five-field cron expression for when it stops being active.
    pub end: Option<String>,
    /// The IANA time zone of `start` and `end`, such as Europe/Berlin. Defaults to UTC.
    pub time_zone: Option<String>,
    /// The schedule does not apply before this time, such as 2027-01-04T00:00:00+01:00.
    pub from: Option<String>,
    /// The schedule does not apply from this time on. Without `start` and `end`, it is active for the whole time
    /// between `from` and `until`.
    pub until: Option<String>,
    /// How many idle runners to keep ready while the schedule is active.
    #[schemars(range(max = MAX_RUNNERS), extend("x-fix" = "say how many idle runners to keep meanwhile"))]
    pub min_runners: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Proxy {
    /// The proxy for http URLs.
    pub http: Option<ProxyServer>,
    /// The proxy for https URLs.
    pub https: Option<ProxyServer>,
    /// Hosts and domains to reach without the proxy.
    #[serde(default)]
    pub no_proxy: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyServer {
    /// The proxy's URL, such as `http://proxy.example:3128`. It must not contain a user name or password.
    #[schemars(extend("x-fix" = PROXY_URL_FIX))]
    pub url: String,
    /// The name of a Secret in the pool's namespace with the keys `username` and `password`.
    pub credential_secret_ref: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaBundle {
    /// The name of a ConfigMap in the pool's namespace.
    #[schemars(extend("x-fix" = "name the ConfigMap that holds the certificates"))]
    pub config_map: String,
    /// The ConfigMap's key that holds the certificates, in PEM. Defaults to ca.crt.
    pub key: Option<String>,
    /// The directory in which the runner gets the file. Defaults to /usr/local/share/ca-certificates.
    pub directory: Option<String>,
}

// A Kubernetes object that stays JSON, because the k8s-openapi types would drop fields newer than themselves.
// This is not a doc comment, which would become the description of list items in the CRD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("type" = "object", "x-kubernetes-preserve-unknown-fields" = true))]
pub struct RawObject(pub Value);

fn default_max_runners() -> usize {
    100
}

pub(super) fn default_percent() -> u8 {
    100
}

fn default_credentials() -> String {
    "default".into()
}

fn default_runner_group() -> String {
    "Default".into()
}

fn immutable_rule() -> Rule {
    Rule::new("self == oldSelf").message("cannot be changed; create a new pool and delete this one")
}

fn duration_rule() -> Rule {
    Rule::new(format!("self != '' && {IS_DURATION}")).message("must be a duration such as 90s, 2m, 1h30m or 7d")
}
