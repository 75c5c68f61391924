//! Every duration that a scaling decision depends on. The assertions at the end state how they must relate.

use std::time::Duration;

use crate::model::Backoff;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const fn mins(minutes: u64) -> Duration {
    Duration::from_mins(minutes)
}

// Demand

/// How long one source may take to report a job that a runner is known to have taken.
pub const SOURCE_LAG: Duration = secs(45);
/// How long after the delivery of a job's start its `queued` may come, and still count as delivered.
pub const OVERTAKEN_FOR: Duration = secs(10);
/// When a runner's job has had no webhook for this long, GitHub is asked about the job.
pub const MISSED_WEBHOOK_AFTER: Duration = secs(35);
/// How far GitHub's count of running jobs normally trails a job's start.
pub const COUNT_LAG: Duration = secs(2);
/// GitHub's count also trails a pod's exit. A mismatch younger than this is not worth changing the capacity for.
pub const RUNNING_MISMATCH_MIN_AGE: Duration = secs(10);
/// The two sources are often seconds apart, so a count that is too low is reported only after this long.
pub const UNDERCOUNT_REPORT_DELAY: Duration = secs(30);
/// When a new runner has been idle this long, the jobs that were waiting before it started are marked unrunnable.
pub const UNRUNNABLE_AFTER: Duration = mins(1);
/// How much a runner resync may come early or late.
pub const RESYNC_JITTER: Duration = secs(5);
/// While jobs are unrunnable, the time from one canary runner coming online to the next one's launch.
pub const CANARY_INTERVAL: Duration = secs(270);
/// With several clusters, GitHub has this long to assign a job before each cluster tries a runner on it.
pub const UNASSIGNED_JOB_DELAY: Duration = mins(1);
/// GitHub withdraws an assignment that nobody takes after about five minutes. If one is older than this while a new
/// runner is idle, the message that ended it was lost.
pub const ASSIGNMENT_TTL: Duration = mins(7);
/// How long an assignment is kept to route its job, if it arrives before the job's webhook.
pub const EARLY_ASSIGNMENT_TTL: Duration = mins(2);
/// A job whose state is unclear is left out of demand this long, so that GitHub's answer can save a pod.
pub const UNVERIFIED_JOB_DELAY: Duration = secs(20);
/// How long a job check may wait for GitHub's rate limit. Failing at once would launch a pod for every doubtful job.
pub const JOB_CHECK_TIMEOUT: Duration = secs(15);
/// The longest intervals between checks on a job that stays as it is.
pub const QUEUED_RECHECK_MAX: Duration = mins(5);
pub const GATED_RECHECK_MAX: Duration = mins(60);
/// GitHub gives an uncounted job to a runner as it connects. One that is still idle this much later shows none is left.
pub const UNCOUNTED_JOB_WAIT: Duration = secs(10);
/// How long a replaced scale set must have had no job and no runner before it is deleted.
pub const REPLACED_QUIET_TIME: Duration = secs(5);
/// GitHub ends a job after a day in the queue.
pub const QUEUED_JOB_TTL: Duration = Duration::from_hours(25);
/// GitHub ends a job after 30 days without approval.
pub const GATED_JOB_TTL: Duration = Duration::from_hours(31 * 24);

// Launching

/// The delay between canary runners while a pool's launches fail.
pub const LAUNCH_BACKOFF: Backoff = Backoff::new(secs(5), secs(30));
/// A canary that has neither failed nor worked by now may be stuck on its node, so another one is launched.
pub const SLOW_CANARY: Duration = secs(30);
/// A launch failure is no longer reported when nothing has retried it for this long.
pub const LAUNCH_FAILURE_TTL: Duration = mins(5);
/// Slow start begins again after this long without a launch, because older successes say nothing about GitHub now.
pub const SLOW_START_RESET: Duration = secs(5);
/// When a pod has been unschedulable this long the pool is not ready, and other clusters should get its jobs.
/// A pool whose nodes have been seen to take longer waits longer, up to about the time that an assignment lasts.
pub const UNSCHEDULABLE_TIMEOUT: Duration = secs(45);
pub const MAX_UNSCHEDULABLE_TIMEOUT: Duration = mins(5);

// Sharing

/// How long a quota's status may take to show a launch or a job pod.
pub const QUOTA_CHARGE_LAG: Duration = secs(1);
/// How long a quota may go on counting a runner that has ended. Its Secret waits for the garbage collector.
pub const QUOTA_RELEASE_LAG: Duration = secs(2);
/// How long a higher or a lower reading of what other workloads use must last. A late release looks like a higher one.
pub const OTHERS_RISE_TIME: Duration = secs(10);
pub const OTHERS_FALL_TIME: Duration = secs(2);
/// How long after a refusal its limit is tested again, and how often the test then doubles.
pub const LIMIT_PROBE_BACKOFF: Backoff = Backoff::new(secs(4), secs(30));
pub const LIMIT_PROBE_STEP: Duration = secs(2);
/// For this long after a refusal, a pool's launches start with one at a time.
pub const REFUSAL_MEMORY: Duration = mins(5);
/// An admission rule that refuses a pool this soon after it admitted one of its pods is taken to be a limit.
pub const ADMISSION_LIMIT_WINDOW: Duration = mins(2);
/// How long a runner must have been unneeded before it makes room. The sources' counts dip briefly.
pub const SPARE_TIME: Duration = secs(3);
/// How long jobs that an idle runner did not get claim room for only one runner. It outlasts that runner's replacement.
pub const JOB_DOUBT_TIME: Duration = mins(3);
/// How long a trial runner may hold room that another pool's job needs.
pub const TRIAL_ROOM_TIME: Duration = mins(5);
/// When an assigned job has waited this long for room, the pool stops taking jobs that it has no runner for. GitHub
/// takes an assignment back after about five minutes, and may cancel the job the third time.
pub const ASSIGNMENT_WAIT_LIMIT: Duration = mins(3);
/// How long other pools wait for the size of runners that a new leader has found.
pub const MEASURE_WAIT: Duration = secs(5);
pub const LIMIT_STATUS_INTERVAL: Duration = secs(1);

// Rollouts

/// The delay between trial runners of a revision that does not work.
pub const TRIAL_BACKOFF: Backoff = Backoff::new(secs(10), mins(5));
/// How long a trial runner may hold a slot that a job needs, for each slot of the pool. The other slots go on working,
/// so it is also how much later a queued job starts.
pub const TRIAL_TIME_PER_SLOT: Duration = secs(30);
/// For this long after a runner that a rollout waits for has started, runners are listed more often. Most connect in
/// seconds, and one that never does must not use up the rate limit.
pub const EARLY_RESYNC_TIME: Duration = secs(30);

// Retiring

/// A healthy idle runner gets a waiting job within seconds. One that has not after this long is replaced.
pub const STUCK_IDLE_TIMEOUT: Duration = secs(45);
/// How long a container may run without connecting while jobs wait. The stock image waits two minutes for Docker.
/// It doubles for each generation of runners that never connect, so that a slow image gets through in the end.
pub const CONNECT_TIMEOUT: Backoff = Backoff::new(mins(3), mins(3 << 10));
/// A working runner takes a waiting job within this time, even if GitHub lists it as offline.
pub const JOB_PICKUP_TIME: Duration = secs(10);
/// Long enough for the kubelet's first retry of a pull, which comes after 10 s.
pub const IMAGE_PULL_GRACE: Duration = secs(15);
/// Counted from when our Secret exists. A container that still cannot be created lacks something else.
pub const CONTAINER_CREATE_GRACE: Duration = secs(30);
/// How long a runner without a job may be on an unreachable node.
pub const UNREACHABLE_GRACE: Duration = secs(10);
/// How long a pod on an unreachable node counts towards `maxRunners`. Kubernetes takes most of a minute to notice first.
pub const NODE_LOST_AFTER: Duration = mins(4);
/// A runner reconnects by itself after a short network break, so it may be listed offline this long.
pub const OFFLINE_TIMEOUT: Duration = secs(85);
/// Gives a wrapper script time to finish its work after the job.
pub const AFTER_JOB_GRACE: Duration = mins(2);
/// GitHub sometimes deregisters a runner that has just taken a job. The runner has this long to exit by itself, or to be
/// named by a report of that job, before its pod is deleted.
pub const RELEASE_GRACE: Duration = mins(1);
/// The end of a job can be reported over six minutes late. Until this long, only that report ends a busy runner.
pub const UNREPORTED_END_TIMEOUT: Duration = mins(10);
/// How often GitHub is asked about a job that is not reported ended, while its runner is listed without one.
pub const RUNNING_RECHECK_INTERVAL: Duration = mins(5);
/// GitHub ends a job on a self-hosted runner after five days.
pub const RUNNING_JOB_TTL: Duration = Duration::from_hours(5 * 24 + 1);
/// A drained pool keeps its starting runners through a dip in GitHub's count that is shorter than this.
pub const DRAIN_GRACE: Duration = secs(2);
/// A container exits a moment after GitHub drops its registration, so a runner may be missing from the list this long.
pub const OMITTED_GRACE: Duration = secs(10);
/// Where GitHub's list never shows our runners, this keeps look-ups by name from becoming a poll for each runner.
pub const LOOKUP_INTERVAL: Duration = mins(30);
/// The pause after GitHub refuses to deregister a busy runner. One that died in a job stays busy for ten minutes.
pub const DEREGISTER_REFUSED_DELAY: Duration = mins(2);
/// How long to keep trying to deregister a runner whose pod is gone. The runner resync finds it again later.
pub const DEREGISTER_GIVE_UP: Duration = mins(10);

// Lost jobs

/// GitHub ends a job, and drops its runner, before the runner exits. One that it still has this much later has crashed.
pub const CRASH_MARGIN: Duration = secs(10);
/// How long to wait for the end of a job whose runner has stopped. GitHub gives a silent runner ten minutes.
pub const JOB_END_WAIT: Duration = mins(20);
/// A lost job's pod is kept this long, so that after a crash the next leader can read the cause from it.
pub const LOSS_STORE_TIME: Duration = secs(5);
/// How long a pool's re-runs pause when most of them are lost again.
pub const BREAKER_PAUSE: Duration = mins(15);
/// Time for someone to grant a permission that a re-run lacks.
pub const RERUN_REFUSAL_LIMIT: Duration = mins(60);
/// GitHub re-runs nothing older.
pub const RERUN_TTL: Duration = Duration::from_hours(30 * 24);

// The output of a failed start

/// How long a pod that has exited is kept for GitHub to confirm that it had no job, and for its output to be read.
pub const OUTPUT_WAIT: Duration = secs(10);
/// For the read itself. A kubelet that works answers in a fraction of this.
pub const OUTPUT_READ_TIMEOUT: Duration = secs(3);
/// For this long, a failed start with output is not replaced by one of the same revision that has none.
pub const OUTPUT_PREFERRED_FOR: Duration = mins(1);
pub const FAILED_START_TTL: Duration = mins(60);

// Protecting busy pods

/// The delay before marking a pod again whose protection is incomplete. The watch normally shows the first mark at once.
pub const MARK_BACKOFF: Backoff = Backoff::new(secs(15), mins(5));
/// A refused protection is no longer reported when no pod has run into it for this long.
pub const UNPROTECTED_TTL: Duration = mins(10);
/// How often a pod is read whose label cannot be restored, so that the watch does not show it.
pub const UNWATCHED_POD_INTERVAL: Duration = secs(5);

// Cache PVCs

/// Our own writes are known at once. Listing shows which PVCs have been bound, or deleted by hand.
pub const PVC_LIST_INTERVAL: Duration = secs(30);
/// A pool without caches creates no PVCs. It lists them only to find those left from before an edit.
pub const PVC_LIST_INTERVAL_WITHOUT_CACHES: Duration = Duration::from_hours(24);
/// How long launches wait for the first list of PVCs before they start with empty caches.
pub const PVC_LIST_WAIT: Duration = secs(2);
/// A finished pod is gone in a moment, so a launch waits up to this long to reuse its warm cache.
pub const PVC_RELEASE_WAIT: Duration = secs(10);
/// The API server gives up on a request after a minute, so by now any pod whose create got no answer has been seen.
pub const LOST_CREATE_TIMEOUT: Duration = mins(2);
/// The pause after the API server refuses to create a PVC.
pub const PVC_REFUSED_DELAY: Duration = mins(1);
pub const PVC_QUARANTINE: Duration = mins(10);
/// How long a pod may be unschedulable because of a volume. A disk is usually provisioned in half that.
pub const PVC_SCHEDULING_TIMEOUT: Duration = secs(40);
/// The same, if the nodes that suit the volume are merely full. The cluster autoscaler may be adding one.
pub const PVC_FULL_NODES_TIMEOUT: Duration = mins(3);
/// A disk that has just left another node can take over a minute to attach.
pub const PVC_ATTACH_TIMEOUT: Duration = mins(2);
/// How often the Events are read of a pod that may be waiting for a volume.
pub const POD_EVENTS_INTERVAL: Duration = secs(30);

// What the container hooks create

/// Their Secrets and Jobs are listed and not watched, so that a pool without hooks needs no permission to see them.
pub const HOOK_LIST_INTERVAL: Duration = secs(15);
pub const HOOK_LIST_INTERVAL_WITHOUT_RUNNERS: Duration = mins(10);
pub const HOOK_RETRY_DELAY: Duration = secs(5);
/// The pause before repeating a write that succeeded. The watch shows it long before, unless the pod is slow to stop.
pub const HOOK_REPEAT_DELAY: Duration = mins(1);

// Housekeeping

/// The pause before repeating a call that got no answer.
pub const CALL_BACKOFF: Backoff = Backoff::new(secs(1), secs(16));
/// A job can be over before either source has named it, so its pod's usage line waits this long for the name.
pub const JOB_NAME_WAIT: Duration = secs(15);
/// How often finished runners are scanned for those that can be forgotten.
pub const FORGET_INTERVAL: Duration = secs(1);
/// How often the lists of runners and jobs in a snapshot are rebuilt. A pool reconciles up to 20 times a second.
pub const DETAIL_INTERVAL: Duration = Duration::from_millis(500);

/// `docs/reliability.md` promises that a waiting job gets a pod within a minute of a fault's end.
const POD_PROMISE: Duration = mins(1);

const _: () = {
    const fn shorter(one: Duration, other: Duration) -> bool {
        one.as_millis() < other.as_millis()
    }
    assert!(shorter(SOURCE_LAG, POD_PROMISE), "a job hidden by a lagging source must still get its pod in time");
    assert!(shorter(STUCK_IDLE_TIMEOUT, POD_PROMISE), "a stuck idle runner must be replaced in time");
    assert!(
        shorter(LAUNCH_BACKOFF.max, POD_PROMISE) && shorter(SLOW_CANARY, POD_PROMISE),
        "a failing pool must retry in time"
    );
    assert!(shorter(UNSCHEDULABLE_TIMEOUT, POD_PROMISE), "other clusters must get the jobs in time");
    assert!(shorter(LIMIT_PROBE_BACKOFF.max, POD_PROMISE), "a raised quota that cannot be read must be found in time");
    assert!(shorter(LIMIT_PROBE_BACKOFF.max, ADMISSION_LIMIT_WINDOW), "a refused probe must still count as a limit");
    assert!(shorter(UNVERIFIED_JOB_DELAY, POD_PROMISE) && shorter(CALL_BACKOFF.max, POD_PROMISE));
    assert!(shorter(PVC_SCHEDULING_TIMEOUT, UNSCHEDULABLE_TIMEOUT), "one bad PVC must not make the pool unready");
    assert!(shorter(MISSED_WEBHOOK_AFTER, SOURCE_LAG), "GitHub must be asked before the job counts as waiting again");
    assert!(shorter(JOB_CHECK_TIMEOUT, UNVERIFIED_JOB_DELAY), "a check must end before its job gets a pod anyway");
    assert!(shorter(COUNT_LAG, SOURCE_LAG), "every settled busy runner is assumed to be in GitHub's count");
    assert!(shorter(JOB_NAME_WAIT, SOURCE_LAG), "a pod's usage must be logged before its runner is forgotten");
    assert!(shorter(DETAIL_INTERVAL, SOURCE_LAG), "a job must be reported before its runner is forgotten");
    assert!(shorter(RESYNC_JITTER, UNRUNNABLE_AFTER) && shorter(UNRUNNABLE_AFTER, CANARY_INTERVAL));
    assert!(shorter(CANARY_INTERVAL, mins(5)), "the manual promises a canary every five minutes");
    assert!(shorter(LAUNCH_BACKOFF.max, LAUNCH_FAILURE_TTL), "a failure must outlive the wait for its retry");
    assert!(shorter(OUTPUT_READ_TIMEOUT, LAUNCH_BACKOFF.first), "a read must end before the next runner is due");
    assert!(shorter(OUTPUT_READ_TIMEOUT, OUTPUT_WAIT), "a pod must outlast the read of its output");
    assert!(shorter(UNREACHABLE_GRACE, NODE_LOST_AFTER), "a runner with no job must go before its slot is reused");
    assert!(shorter(MARK_BACKOFF.max, UNPROTECTED_TTL), "a refusal must be reported until it is retried");
    assert!(shorter(RUNNING_RECHECK_INTERVAL, UNREPORTED_END_TIMEOUT), "a job must be checked before it is given up");
    assert!(shorter(RELEASE_GRACE, AFTER_JOB_GRACE) && shorter(JOB_PICKUP_TIME, STUCK_IDLE_TIMEOUT));
    assert!(shorter(PVC_REFUSED_DELAY, PVC_QUARANTINE), "a refusal is remembered for as long as a quarantine");
};
