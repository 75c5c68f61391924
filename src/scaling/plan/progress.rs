//! Actions as they start and end, and what their outcomes prove.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Plan,
    action::{Action, Ending},
    backoff::Stage,
    event::{LaunchFailure, Outcome},
    explain,
    observed::{BOOT_PATIENCE, Observed},
    runner::{Listed, Pod, Runner, Secret, Status},
};
use crate::model::{PendingReason, Reason, Removal, RepairKind, RunnerName};

/// A runner that died in a job stays busy at GitHub for ten minutes or more.
const REST_AFTER_REFUSAL: Duration = Duration::from_mins(2);
/// An eviction is nobody's failure. But when each replacement dies unborn, relaunching at once would spin.
const EARLY_DEATH_ROUNDS: u32 = 3;

impl Observed {
    pub fn commit(&mut self, plan: &Plan, now: Timestamp) {
        for (name, action) in &plan.actions {
            match (action, self.runners.get_mut(name)) {
                (Action::Launch(_), _) => {
                    let revision = self.revision.clone().unwrap_or_default();
                    self.runners.get_or_insert(name, || Runner::launching(revision, now));
                    if let Some(backoff) = &mut self.backoff {
                        backoff.probe = Some(name.clone());
                    }
                }
                (Action::MarkBusy { job, .. }, Some(runner)) => {
                    (runner.cluster.busy, runner.job_named) = (true, job.repository.is_some());
                }
                (Action::Deregister { why, .. }, Some(runner)) => {
                    runner.github.busy = true;
                    if runner.ending.is_none() {
                        runner.ending = Some((*why, now));
                        self.condemned(name, *why, now);
                    }
                }
                (Action::FindRegistration, Some(runner)) => runner.github.busy = true,
                (_, Some(runner)) => runner.cluster.busy = true,
                (_, None) => {}
            }
        }
        self.runners.settle(now);
    }

    fn condemned(&mut self, name: &RunnerName, why: Ending, now: Timestamp) {
        let Some(runner) = self.runners.get(name) else { return };
        match why {
            Ending::Surplus if runner.online.is_none() => self.withdrawn = self.withdrawn.saturating_sub(1),
            Ending::NeverOnline => {
                self.slow_boots.strike(runner.born, now);
                self.boot_patience = BOOT_PATIENCE * (1 << self.slow_boots.count.min(10));
            }
            _ => {}
        }
        let only_waited = matches!(runner.snag(), Some((PendingReason::Unschedulable(_), _)));
        if why.is_failed_start() && !only_waited {
            self.failed(name, Stage::Online, explain::failed_start(name, runner, self.version.as_deref()), now);
        }
    }

    pub(super) fn done(&mut self, name: &RunnerName, outcome: Outcome, now: Timestamp) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        match outcome {
            Outcome::Launched { id, uid } => {
                (runner.secret, runner.id) = (Secret::Made(now), Some(id));
                if let Pod::Unseen { uid: unknown } = &mut runner.pod {
                    *unknown = Some(uid);
                }
                self.pace.launched(now);
                self.passed(name, Stage::Credential);
            }
            Outcome::LaunchFailed(failure) => self.launch_failed(name, failure, now),
            Outcome::SecretFound(found) => {
                runner.cluster.finish(found.is_some(), now);
                match (found, runner.secret) {
                    (Some(true), Secret::Unknown) => runner.secret = Secret::Made(now),
                    (Some(false), Secret::Unknown) if runner.job.is_none() => {
                        runner.secret = Secret::Doubtful;
                        runner.ending.get_or_insert((Ending::NoSecret, now));
                    }
                    _ => {}
                }
            }
            Outcome::RegistrationFound(found) => {
                runner.github.finish(found.is_some(), now);
                match found {
                    Some(true) => runner.found_by_name = Some(now),
                    Some(false) => runner.listed = Some(Listed { status: Status::Absent, first: now, last: now }),
                    None => {}
                }
            }
            Outcome::Woken(done) => {
                runner.cluster.finish(done, now);
                runner.woken = done;
            }
            Outcome::MarkedBusy(done) => {
                runner.cluster.finish(done, now);
                runner.marked_busy |= done;
                runner.job_named &= done;
            }
            Outcome::PodDeleted(done) => {
                runner.cluster.finish(done, now);
                runner.pod_deleted = done;
                if done && matches!(runner.pod, Pod::Unseen { .. }) {
                    runner.pod = Pod::Gone { at: now, last: None };
                }
            }
            Outcome::Deregistered(None) => runner.github.finish(false, now),
            Outcome::Deregistered(Some(removal)) => self.deregistered(name, removal, now),
        }
    }

    fn launch_failed(&mut self, name: &RunnerName, failure: LaunchFailure, now: Timestamp) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        runner.secret = if failure.secret { Secret::Doubtful } else { Secret::Never };
        runner.registered = failure.registration;
        if runner.job.is_none() {
            runner.ending = Some((Ending::NoSecret, now));
        }
        if !failure.pod && matches!(runner.pod, Pod::Unseen { .. }) {
            runner.pod = Pod::Gone { at: now, last: None };
        }
        self.failed(name, failure.stage, failure.diagnostic, now);
        if let (Some(backoff), Some(asked)) = (&mut self.backoff, failure.retry_at) {
            backoff.wait_until(asked, now);
        }
    }

    fn deregistered(&mut self, name: &RunnerName, removal: Removal, now: Timestamp) {
        let Some(runner) = self.runners.get_mut(name) else { return };
        // An earlier attempt whose answer was lost may be why it is gone.
        let first_answer = !runner.github.has_failed();
        runner.github.finish(true, now);
        runner.registered = removal == Removal::Busy;
        let Some((why, _)) = runner.ending else { return };

        if removal == Removal::Busy {
            runner.ending = None;
            runner.github.rest(REST_AFTER_REFUSAL, now);
            if why != Ending::Orphan {
                self.took_job(name, now);
            }
            return;
        }
        // GitHub drops an ephemeral runner after its job. For other endings we already knew better.
        let diagnostic = explain::failed_start(name, runner, self.version.as_deref());
        let has_run = runner.came_up.is_some() && diagnostic.reason != Reason::RunnerOutdated;
        let could_have_worked = has_run && first_answer && why.may_hide_a_job();
        if removal == Removal::Gone && could_have_worked {
            // A runner exits with its job, so one that runs on unnamed was more likely removed by someone.
            let is_doubtful = runner.job.is_none() && !runner.has_stopped();
            if !runner.inherited
                && let Some(runner) = self.took_job(name, now)
            {
                runner.take_job(now).heard_by_scale_set |= is_doubtful;
            }
            return;
        }

        let (never_online, born) = (runner.online.is_none(), runner.born);
        let repair = match why {
            Ending::Surplus | Ending::Unwanted | Ending::Outdated | Ending::VolumeUnavailable => return,
            Ending::Exited | Ending::Snagged | Ending::NeverOnline => {
                RepairKind::RunnerFailed.because(&diagnostic.message)
            }
            Ending::Deleted => {
                RepairKind::RunnerDisrupted.because("its pod was evicted or deleted before it took a job")
            }
            Ending::PassedOver => RepairKind::RunnerStuck.because("it idled while a job waited"),
            Ending::NotBusy => RepairKind::RunnerStuck.because("it was named as busy, and GitHub has no job on it"),
            Ending::NodeLost => RepairKind::NodeLost.because("its node stopped reporting"),
            Ending::StartTimeout => RepairKind::StartTimeout.because("it was not online within startTimeout"),
            Ending::Offline => {
                RepairKind::RunnerOffline.because("its pod runs, and GitHub has long listed it as offline")
            }
            Ending::Unlisted => RepairKind::RunnerGone.because("its pod outlived its registration"),
            Ending::ScaleSetDeleted => RepairKind::RunnerGone.because("its scale set was deleted"),
            Ending::NoSecret => RepairKind::MissingSecret.because("its launch did not finish"),
            Ending::Orphan => RepairKind::OrphanRegistration.because("it was registered and had no pod"),
        };
        self.repairs.push(repair.of_runner(name));
        if why == Ending::Deleted && never_online {
            self.early_deaths.strike(born, now);
        }
        if why == Ending::Exited
            || (why == Ending::Deleted && never_online && self.early_deaths.count >= EARLY_DEATH_ROUNDS)
        {
            self.failed(name, Stage::Online, diagnostic, now);
        }
    }
}
