//! The capacity that GitHub is told. It assigns jobs to the pool up to this total, running jobs included.

use super::Input;
use crate::scaling::{
    event::LaunchStage,
    settings::Mode,
    share::Share,
    state::{Runner, Session},
};

pub(super) fn advertised(input: &Input, share: Option<&Share>, launches: usize) -> usize {
    let &Input { state, settings, demand, counts, now } = input;
    if settings.mode != Mode::Serving || settings.max_runners == 0 {
        return 0;
    }
    // GitHub counts these jobs against the capacity, although none of them uses a slot here.
    let padding = demand.sources.scale_set_overcount + demand.running_without_runner;
    // The jobs of replaced scale sets use slots too. One is always left, because a capacity of 0 can lose jobs.
    let former = state.runners.unsettled().filter(|(_, runner)| runner.in_former_scale_set && runner.holds_slot(now));
    let used = state.replaced_waiting() + former.filter(|(_, runner)| runner.job().is_some()).count();
    let slots = settings.max_runners.saturating_sub(used).max(1);
    let slots = share.map_or(slots, |share| within_share(input, share, launches, slots));
    if slots == 0 {
        return 0;
    }
    if !state.is_blocked(settings, now) {
        // GitHub may be holding back the unrunnable jobs because of dead runners that a wrong count hides from us.
        return slots + padding + demand.sources.webhook_unrunnable.min(settings.max_runners);
    }

    // A blocked pool takes only as many jobs as it has runners that work, or that look as if they will.
    let starts_are_failing =
        state.launches.backoff.as_ref().is_some_and(|backoff| backoff.stage == LaunchStage::Online);
    let is_starting_well = |runner: &&Runner| {
        !runner.is_idle() && runner.holds_slot(now) && runner.facts().is_some() && runner.pending_reason().is_none()
    };
    let starting = if starts_are_failing { 0 } else { state.runners.available().filter(is_starting_well).count() };
    // One more job is the quickest way to notice a recovery. With other clusters, that job is better off there.
    (counts.online + starting + usize::from(!settings.multi_cluster)).min(slots) + padding
}

/// How many of its `slots` a pool offers under a quota.
fn within_share(&Input { state, settings, counts, .. }: &Input, share: &Share, launches: usize, slots: usize) -> usize {
    let without_job = state.runners.available().count() + launches;
    let room = share.room.saturating_sub(launches);
    if room.saturating_add(counts.busy + without_job) >= slots {
        return slots;
    }
    // Room changes with every job of every pool, and each new capacity costs a poll. So it is rounded down.
    let could_run = counts.busy + without_job + room.checked_ilog2().map_or(0, |power| 1 << power);
    let offered = if state.may_have_uncounted_jobs() {
        // GitHub may cancel a job that it assigns three times with no runner. With no free runner the pool offers 0, since
        // GitHub refills a busy runner's slot when its job ends. Until it holds the session it offers 1, to compete for it.
        if without_job + room == 0 { usize::from(state.session != Session::Polling) } else { could_run }
    } else if settings.multi_cluster {
        // The overflow is better off in another cluster. Below its share, one more job keeps the pool in line here.
        let is_below_share = could_run < share.fair_runners.max(1) && !share.cannot_fit();
        could_run + usize::from(is_below_share)
    } else {
        // Without a webhook, only assigned jobs show that the pool wants more.
        could_run.max(share.fair_runners).saturating_add(1)
    };
    offered.min(slots)
}
