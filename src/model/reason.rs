use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a job waits or a pool is not ready. Conditions, events, metrics and commands all use these names.
///
/// Each variant's two paragraphs, its meaning and its fix, make the table in `docs/troubleshooting.md`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum Reason {
    /// The pool is taking jobs.
    ///
    /// Nothing to do.
    Ready,
    /// A runner has the job.
    ///
    /// Nothing to do. `why` names the runner's pod.
    Running,
    /// The job has ended.
    ///
    /// Nothing to do. If its runner died during the job, `why` says how.
    Completed,
    /// The job guard failed the job before its first step: it is a fork's pull request, or `allow` does not cover it.
    ///
    /// Run the job on another pool. If it belongs on this one, widen `allow`, or add `ForkPullRequests` to `acceptRisks`.
    JobRefused,
    /// A runner is on its way for the job.
    ///
    /// Wait. To shorten the wait, set `prewarm`, raise `minRunners`, or keep the image on the nodes.
    RunnerStarting,
    /// No pool that serves the job's repository has every label in its `runs-on`.
    ///
    /// Correct `runs-on`, or add the missing label to a pool's `labels`. `why` names the closest pool.
    NoMatchingPool,
    /// The pool's runner group excludes the job's repository.
    ///
    /// Add the repository to the group, under the organisation's Settings, Actions, Runner groups. A public repository
    /// also needs the group to allow public repositories.
    NoRepositoryAccess,
    /// GitHub holds the job for an environment's protection rules or a concurrency group.
    ///
    /// Approve it on the run's page, or wait for the run ahead of it.
    AwaitingApproval,
    /// A webhook reported the job, a runner is free, and GitHub has not given the job to it.
    ///
    /// If it lasts, check the runner group's access to the repository and the workflow, any `group` in `runs-on`, and
    /// GitHub's status page.
    NotAssigned,
    /// The pool is at `maxRunners`, or will be once the jobs ahead have started. Runners that are stopping count too.
    ///
    /// Wait for jobs to end, or raise `maxRunners`. If runners stay stopping, the controller's log names the call that
    /// fails.
    PoolFull,
    /// The pool waits for room under a ResourceQuota, the controller's `--quota` or an admission rule. It stays ready.
    ///
    /// Wait, or raise the quota or the pool's `priority`. See [Sharing capacity](sharing.md).
    WaitingForCapacity,
    /// The pool's mean wait is well above its `prewarm.targetWait`, and more warm runners would not help or are not allowed.
    ///
    /// The message names the cause. Remove it, or raise the target. See [Prewarming](prewarm.md).
    TargetWaitMissed,
    /// What `prewarm` had learnt was damaged and is being learnt again, or cannot be stored. Jobs still run.
    ///
    /// After damage, nothing. Otherwise check the controller's RBAC permissions for ConfigMaps, and the namespace's quota.
    ForecastLost,
    /// The pool is drained or deleted, and takes no new jobs.
    ///
    /// Run `startline drain --undo`, or apply the pool again.
    PoolDrained,
    /// The pool's spec cannot be used.
    ///
    /// Correct the field that the message names.
    InvalidPool,
    /// The pool's last edit is invalid, or its runners cannot start. The last template that worked still serves.
    ///
    /// Correct what the message quotes, or undo the edit. See [Rollouts](rollouts.md).
    RolloutFailed,
    /// An older pool in this installation uses the same scale set.
    ///
    /// Delete one of them, or create the newer one again with another name or `github.scaleSetName`.
    PoolConflict,
    /// The pool has the risk `SharedNamespace` or `SharedLabels`, so it takes no new jobs. Its running jobs go on.
    ///
    /// Change the set-up as the message says, or name the risk in `acceptRisks`. See [Security](security.md#the-four-risks).
    Unsafe,
    /// The pool has the risk `SharedCache`, so its jobs get empty directories in place of its caches. The PVCs are kept.
    ///
    /// Limit the pool to one repository, or add `SharedCache` to `acceptRisks`.
    CacheWithheld,
    /// A privileged runner is on the same node as a controller replica, so its job could read the GitHub key.
    ///
    /// Give privileged pools nodes of their own, with a taint and a node selector.
    NodeShared,
    /// A pool has the name of another pool in its namespace as a label, so either may get a job that asks for that name.
    ///
    /// Remove the label, or add `SharedLabels` to `acceptRisks` of the pool with that name.
    LabelOverlap,
    /// GitHub did not keep some of the scale set's labels, so jobs that ask for them wait.
    ///
    /// On GitHub Enterprise Server, ask an administrator to allow custom labels on scale sets; Startline keeps trying.
    /// Until then, use the pool's name alone in `runs-on`.
    LabelsDropped,
    /// Someone renamed the pool's scale set or runner group at GitHub, or moved the scale set to another group. The pool
    /// follows it, and still runs jobs.
    ///
    /// Set `github.runnerGroup` to the group that you want, or undo the change at GitHub.
    ScaleSetMoved,
    /// Another process holds the scale set's session. The pool takes over when it is released.
    ///
    /// After a crash, wait about 90 s. To run two installations at once, give each its own `--cluster`.
    /// To take over from ARC, follow [the guide](migrating-from-arc.md).
    Standby,
    /// The API server refuses the pool's pods: an admission policy, a missing RBAC permission, or a ResourceQuota that
    /// needs a request or limit that the pod lacks.
    ///
    /// The message quotes the refusal. Fix the template or the policy; the pool recovers by itself.
    PodRefused,
    /// Runner pods wait for a node.
    ///
    /// The message quotes the scheduler. Add nodes, or relax the template's requests, node selector and tolerations.
    Unschedulable,
    /// A node cannot pull one of the pod's images.
    ///
    /// Check the image's name and tag, the registry, and the template's `imagePullSecrets`.
    ImagePullFailed,
    /// A volume for the runner's pod cannot be provisioned or attached.
    ///
    /// Check the PVC's storage class and the namespace's storage quota, with `kubectl describe pvc`.
    VolumeUnavailable,
    /// Runners stop, or never connect, before they take a job.
    ///
    /// The message quotes the container's last useful line, and `startline status` shows
    /// [its last lines](#why-a-runner-did-not-start). Fix the template or the image.
    RunnersFailing,
    /// The job's runner died during the job, and GitHub has not noticed yet.
    ///
    /// `why` says whether it will be [re-run](reruns.md). If not, cancel it and run it again. If the runner was killed for
    /// memory, raise the template's limit.
    RunnerLost,
    /// The pool's re-runs are paused for 15 minutes, because over half of its last 20 were lost again. None is forgotten.
    ///
    /// Find out why its nodes keep going, or move the jobs to other nodes. See [Re-runs](reruns.md#the-circuit-breaker).
    RerunsPaused,
    /// The pool has `rerun`, but its credential may not write to Actions.
    ///
    /// Grant the permission that the message names. See [Re-runs](reruns.md#the-permission).
    RerunsNotPermitted,
    /// The pool's log of lost jobs cannot be read or stored, so a restart would forget them and their re-runs.
    ///
    /// Check the controller's RBAC permissions for ConfigMaps, and the namespace's quota.
    LossesNotStored,
    /// GitHub no longer accepts the runner's version, or soon will not.
    ///
    /// Use a newer runner image.
    RunnerOutdated,
    /// Jobs have started that no webhook delivery reported. The scale set still does, but later, and shows no queue behind
    /// a full pool.
    ///
    /// See the webhook's recent deliveries at GitHub, and run `startline doctor`.
    WebhooksMissed,
    /// The history's database cannot be written. Jobs still run, and their rows wait in a buffer.
    ///
    /// The message quotes the database. See [The history's database](history-database.md).
    HistoryUnavailable,
    /// GitHub has told the credential to wait.
    ///
    /// Wait; Startline resumes by itself. If it recurs, give Startline a GitHub App of its own.
    RateLimited,
    /// The credential is missing, invalid or lacks a permission.
    ///
    /// Fix the file or grant the permission that the message names. No restart is needed.
    CredentialsRejected,
    /// GitHub does not answer, or answers with errors.
    ///
    /// See GitHub's status page, and check DNS, the firewall, `HTTPS_PROXY` and `--ca-file`. Startline keeps trying.
    GitHubUnreachable,
    /// The pool runs jobs, but the cluster refuses part of what protects them from eviction: the PodDisruptionBudget
    /// (PDB), or a label, annotation or owner of a busy pod.
    ///
    /// The message quotes the refusal. Grant the RBAC permission, or exempt the pool's namespace from the policy.
    Unprotected,
    /// Startline does not know, and the message says what it tried.
    ///
    /// Give `why` the job's full URL. If the credential cannot see the job, grant it read access to Actions.
    #[serde(other)]
    Unknown,
}

/// A reason, a message with the evidence, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub reason: Reason,
    pub message: String,
    pub fix: String,
}

impl Diagnostic {
    /// Both texts may quote text from outside, so they are shortened and stripped of control characters here.
    pub fn new(reason: Reason, message: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        let plain = |text: &str| super::text::plain(text, 1000);
        Self { reason, message: plain(message.as_ref()), fix: plain(fix.as_ref()) }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Fix: {}", self.message.trim_end_matches('.'), self.fix)
    }
}

impl std::error::Error for Diagnostic {}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> String {
        let schema = schemars::schema_for!(Reason);
        let rows = schema.get("oneOf").unwrap().as_array().unwrap().iter().map(|variant| {
            let (name, words) = (variant["const"].as_str(), variant["description"].as_str());
            let (name, words) = name.zip(words).expect("every reason needs a doc comment");
            let (meaning, fix) = words.split_once("\n\n").expect("every reason needs a meaning and a fix");
            format!("| `{name}` | {meaning} | {fix} |").replace('\n', " ") + "\n"
        });
        "| Reason | Meaning | Fix |\n| --- | --- | --- |\n".to_owned() + &rows.collect::<String>()
    }

    #[test]
    fn the_generated_table_of_reasons_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/troubleshooting.md");
        let page = std::fs::read_to_string(path).unwrap();
        let (written, _) = page.split_once("-->\n\n").unwrap();
        let wanted = format!("{written}-->\n\n{}", table());
        if std::env::var_os("UPDATE_DOCS").is_some() {
            return std::fs::write(path, wanted).unwrap();
        }
        assert!(page == wanted, "docs/troubleshooting.md is stale; run scripts/generate");
    }

    #[test]
    fn a_reason_from_a_newer_controller_reads_as_unknown() {
        assert_eq!(serde_json::from_str::<Reason>("\"SolarFlare\"").unwrap(), Reason::Unknown);
    }
}
