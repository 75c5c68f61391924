//! Says why the warm runners are there, how well the forecast does, and what keeps it from its target.

use super::{Forecaster, HOUR, KEEP, chances::Chances, pipeline_step, runs::Followers};
use crate::model::{ForecastStatus, Shortfall, WarmGroup, WarmReason};

/// Fewer jobs than this say too little about whether a target can be met.
const ENOUGH_JOBS: f64 = 20.0;
/// The first jobs wait because nothing is known yet, and they would be most of the mean.
const LEARNING_TIME: f64 = 6.0 * HOUR;
/// A mean wait up to this many times the target meets it.
const TOLERANCE: f64 = 1.25;

impl Forecaster {
    /// Explains the latest forecast.
    pub fn status(&self) -> ForecastStatus {
        let (score, startup) = (&self.model.score, self.startup());
        let per_job = |sum: f64| (score.jobs > 0.01).then(|| sum / score.jobs);
        let threshold = self.model.threshold.current(startup);
        ForecastStatus {
            warm: self.warm_groups(threshold * KEEP, startup),
            hit_rate: per_job(score.hits),
            mean_wait_seconds: per_job(score.waited),
            idle_seconds_per_job: per_job(score.idle),
            target_wait_seconds: self.model.threshold.target(),
            startup_seconds: startup,
            threshold,
            shortfall: self.shortfall(startup),
        }
    }

    /// Runners are not tied to jobs, so this is an account. Bursts get those that they would have by themselves, and
    /// the others go to the likeliest followers first.
    fn warm_groups(&self, threshold: f64, startup: f64) -> Vec<WarmGroup> {
        let bursts = &self.model.bursts;
        let for_bursts =
            Chances::of_bursts(bursts.expected(startup), bursts.sizes(), self.warm).runners_worth(threshold);
        let expected = self.runs.expected(&self.model.pipelines, self.model.now, startup + pipeline_step(startup));
        let mut expected: Vec<_> = expected.iter().map(|followers| (chance_and_size(followers), followers)).collect();
        expected.sort_by(|((one, _), _), ((other, _), _)| other.total_cmp(one));

        let (mut groups, mut left) = (Vec::new(), self.warm - for_bursts);
        for ((_, size), Followers { after, due_in, .. }) in expected {
            let (repository, runners) = (after.repository.as_ref().map(ToString::to_string), size.min(left));
            let reason =
                WarmReason::PrecedingJob { repository, job: after.name.clone(), due_in_seconds: due_in.round() as u64 };
            groups.push(WarmGroup { runners, reason });
            left -= runners;
        }
        groups.retain(|group| group.runners > 0);
        // What is left is in case more than usual follow.
        if let Some(first) = groups.first_mut() {
            first.runners += std::mem::take(&mut left);
        }
        let reason = if bursts.is_busier_than_usual() { WarmReason::RecentActivity } else { WarmReason::HourOfWeek };
        groups.extend(Some(WarmGroup { runners: for_bursts + left, reason }).filter(|group| group.runners > 0));
        groups
    }

    fn shortfall(&self, startup: f64) -> Option<Shortfall> {
        let (score, threshold) = (&self.model.score, &self.model.threshold);
        let is_learning = score.first_job_at.is_none_or(|first| self.model.now - first < LEARNING_TIME);
        if is_learning || score.jobs_ever < ENOUGH_JOBS || score.waited <= TOLERANCE * threshold.target() * score.jobs {
            return None;
        }
        let unavoidable = threshold.unavoidable(startup);
        let causes = [
            (unavoidable.beyond_max_warm, Shortfall::MaxWarm),
            (unavoidable.unforeseen, Shortfall::Unforeseeable),
            (score.waited_over_allowance / score.jobs, Shortfall::Registrations),
            (score.waited_otherwise / score.jobs, Shortfall::OtherWaits),
        ];
        // If these leave room for the target, the threshold is still on its way there.
        let is_out_of_reach = causes.iter().map(|(wait, _)| wait).sum::<f64>() > threshold.target();
        causes
            .into_iter()
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .filter(|_| is_out_of_reach)
            .map(|(_, cause)| cause)
    }
}

/// The chance that any come, and then their mean number.
fn chance_and_size(followers: &Followers) -> (f64, usize) {
    let sizes = followers.sizes.beyond(followers.arrived);
    let (any, mean) = sizes.fold((0.0, 0.0), |(any, mean), (size, chance)| (any + chance, mean + size as f64 * chance));
    (followers.chance * any, (mean / any).round() as usize)
}
