//! One runner, as far as we know it, and the next step that it needs.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::action::{Action, Ending};
use crate::model::{JobRef, PendingReason, PodFacts, PodStage, RunnerId, elapsed, later};

/// How long a view may take to report a job that a runner is known to have taken.
pub(super) const ALLOWANCE: Duration = Duration::from_secs(45);
/// A runner's container exits a moment after GitHub drops its registration.
const OMISSION_GRACE: Duration = Duration::from_secs(10);
/// Where the list never shows our runners, this keeps look-ups from becoming a poll per runner.
const LOOK_UP_PAUSE: Duration = Duration::from_mins(30);
/// Counted from the node controller's verdict, which itself takes most of a minute.
const NODE_LOST_AFTER: Duration = Duration::from_mins(4);
/// Without a pod there is no hurry, and the audit finds the registration again.
const GIVE_UP_DEREGISTERING: Duration = Duration::from_mins(10);

#[derive(Clone, Debug)]
pub(super) struct Runner {
    pub born: Timestamp,
    pub revision: Arc<str>,
    /// An earlier process launched it.
    pub inherited: bool,
    pub pod: Pod,
    pub secret: Secret,
    /// GitHub may have a registration under this name.
    pub registered: bool,
    pub id: Option<RunnerId>,
    /// Its scale set has been deleted. It may stay online, but will get no job.
    pub lost_scale_set: bool,
    /// It did not come online before this. `None` until its container runs.
    pub came_up: Option<Timestamp>,
    /// When we learned that it was online.
    pub online: Option<Timestamp>,
    pub listed: Option<Listed>,
    /// When a look-up by name last found it although the list did not show it.
    pub found_by_name: Option<Timestamp>,
    pub job: Option<Taken>,
    pub ending: Option<(Ending, Timestamp)>,
    pub woken: bool,
    pub marked_busy: bool,
    /// A patch that names its job has been made, or is under way.
    pub job_named: bool,
    pub pod_deleted: bool,
    /// Its pod has gone, and what that cost has been handed out.
    pub usage_logged: bool,
    /// A slow GitHub must not hold up a write to Kubernetes, nor the reverse.
    pub cluster: Line,
    pub github: Line,
}

#[derive(Clone, Debug)]
pub(super) enum Pod {
    /// We have created it, or are about to, and the watch has not shown it yet.
    Unseen {
        uid: Option<Arc<str>>,
    },
    Seen {
        facts: PodFacts,
        stage_since: Timestamp,
        unreachable_since: Option<Timestamp>,
    },
    Gone {
        at: Timestamp,
        last: Option<PodFacts>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Secret {
    Coming,
    /// It has existed since then, at the latest.
    Made(Timestamp),
    /// The pod is inherited and we have not looked yet.
    Unknown,
    /// Missing, but a write that we have no answer to could still make it.
    Doubtful,
    /// Never attempted, so the pod cannot be running a job.
    Never,
}

/// What the audits have said of it, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Listed {
    pub status: Status,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// Not in the list, which may be cut short or leave out scale sets.
    Omitted,
    /// Not found by name either.
    Absent,
    Offline,
    Idle,
    Busy,
}

#[derive(Clone, Debug)]
pub(super) struct Taken {
    pub at: Timestamp,
    pub note: JobRef,
    pub heard_by_webhook: bool,
    pub heard_by_scale_set: bool,
    pub ended_by_scale_set: bool,
    /// Its webhook is overdue, and the lane has been told.
    pub suspected: bool,
}

/// At most one call at a time, and a pause after one that got no answer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Line {
    pub busy: bool,
    not_before: Option<Timestamp>,
    failures: u32,
}

impl Line {
    pub fn is_free(&self, now: Timestamp) -> bool {
        !self.busy && self.not_before.is_none_or(|time| now >= time)
    }

    pub fn finish(&mut self, answered: bool, now: Timestamp) {
        let pause = Duration::from_secs(1 << self.failures.min(4));
        *self = match answered {
            true => Self::default(),
            false => {
                Self { busy: false, not_before: Some(later(now, pause)), failures: self.failures.saturating_add(1) }
            }
        };
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn rest(&mut self, pause: Duration, now: Timestamp) {
        self.not_before = Some(later(now, pause));
    }
}

impl Runner {
    fn new(born: Timestamp, revision: Arc<str>, pod: Pod, secret: Secret) -> Self {
        Self {
            born,
            revision,
            inherited: true,
            pod,
            secret,
            registered: true,
            id: None,
            lost_scale_set: false,
            came_up: None,
            online: None,
            listed: None,
            found_by_name: None,
            job: None,
            ending: None,
            woken: false,
            marked_busy: false,
            job_named: false,
            pod_deleted: false,
            usage_logged: false,
            cluster: Line::default(),
            github: Line::default(),
        }
    }

    pub fn launching(revision: Arc<str>, now: Timestamp) -> Self {
        Self { inherited: false, ..Self::new(now, revision, Pod::Unseen { uid: None }, Secret::Coming) }
    }

    pub fn inherited(facts: &PodFacts, now: Timestamp) -> Self {
        let mut runner =
            Self::new(facts.created.min(now), facts.revision.clone(), Pod::Unseen { uid: None }, Secret::Unknown);
        if facts.stage == PodStage::Running {
            runner.came_up = Some(runner.born);
        }
        if facts.marked_busy {
            let job = runner.take_job(now);
            (job.heard_by_webhook, job.heard_by_scale_set) = (true, true);
        }
        runner
    }

    pub fn orphan(id: RunnerId, now: Timestamp) -> Self {
        let runner = Self::new(now, "".into(), Pod::Gone { at: now, last: None }, Secret::Never);
        Self { id: Some(id), ending: Some((Ending::Orphan, now)), ..runner }
    }

    /// It is known to have a job, which outweighs any wish to retire it.
    pub fn take_job(&mut self, now: Timestamp) -> &mut Taken {
        if self.job.is_none() {
            self.ending = None;
        }
        self.online.get_or_insert(now);
        self.job.get_or_insert_with(|| Taken {
            at: now,
            note: JobRef::default(),
            heard_by_webhook: false,
            // Our predecessor may have read that message, and then the count already shows it.
            heard_by_scale_set: self.inherited,
            ended_by_scale_set: false,
            suspected: false,
        })
    }

    pub fn facts(&self) -> Option<&PodFacts> {
        match &self.pod {
            Pod::Seen { facts, .. } => Some(facts),
            Pod::Unseen { .. } | Pod::Gone { .. } => None,
        }
    }

    pub fn last_facts(&self) -> Option<&PodFacts> {
        match &self.pod {
            Pod::Gone { last, .. } => last.as_ref(),
            _ => self.facts(),
        }
    }

    /// What keeps its pod from starting, and since when.
    pub fn snag(&self) -> Option<(&PendingReason, Timestamp)> {
        match &self.pod {
            Pod::Seen { facts: PodFacts { stage: PodStage::Pending(Some(snag)), .. }, stage_since, .. } => {
                Some((snag, *stage_since))
            }
            _ => None,
        }
    }

    pub fn running_since(&self) -> Option<Timestamp> {
        match &self.pod {
            Pod::Seen { facts, stage_since, .. } if facts.stage == PodStage::Running => Some(*stage_since),
            _ => None,
        }
    }

    pub fn unreachable_for(&self, now: Timestamp) -> Option<Duration> {
        match &self.pod {
            Pod::Seen { unreachable_since, .. } => unreachable_since.map(|since| elapsed(since, now)),
            _ => None,
        }
    }

    /// How long the audits have given it this status.
    pub fn listed_as(&self, status: Status) -> Option<Listed> {
        self.listed.filter(|listed| listed.status == status)
    }

    /// How long its container is known to have run without ever connecting.
    pub fn silent_for(&self) -> Duration {
        let offline = self.listed_as(Status::Offline).filter(|_| self.online.is_none());
        self.running_since().zip(offline).map_or(Duration::ZERO, |(since, listed)| elapsed(since, listed.last))
    }

    /// Its container has exited or its pod is gone.
    pub fn has_stopped(&self) -> bool {
        matches!(self.pod, Pod::Gone { .. })
            || self.facts().is_some_and(|facts| matches!(facts.stage, PodStage::Exited(_)))
    }

    /// Whether it counts towards `maxRunners`.
    pub fn holds_slot(&self, now: Timestamp) -> bool {
        let deletion = self.facts().and_then(|facts| facts.deletion_deadline);
        let unreachable = self.unreachable_for(now);
        let lost = unreachable.is_some_and(|time| time >= NODE_LOST_AFTER || deletion.is_some());
        let going = deletion.is_some_and(|deadline| now > deadline || !self.registered);
        !(self.has_stopped() || self.pod_deleted || lost || going)
    }

    /// Whether a waiting job can count on it.
    ///
    /// One that stopped with no job seen counts until GitHub says whether it had one. Otherwise a job that
    /// ended before either view reported it would earn a second pod.
    pub fn is_supply(&self, now: Timestamp) -> bool {
        self.job.is_none()
            && match self.ending {
                None => true,
                Some((Ending::Exited | Ending::Deleted, since)) => self.registered && elapsed(since, now) < ALLOWANCE,
                Some(_) => false,
            }
    }

    /// Starting or idle, and nobody has decided to end it.
    pub fn is_available(&self) -> bool {
        self.job.is_none() && self.ending.is_none()
    }

    pub fn is_busy(&self, now: Timestamp) -> bool {
        self.job.is_some() && self.holds_slot(now)
    }

    /// Nothing of it is left, and neither view can still be behind on its job.
    pub fn can_be_forgotten(&self, now: Timestamp) -> bool {
        let Pod::Gone { at, .. } = self.pod else { return false };
        let owes_deregistration = self.registered && self.ending.is_some() && elapsed(at, now) < GIVE_UP_DEREGISTERING;
        // Also outlasts a list of pods or runners that was already on its way.
        let recent = elapsed(self.job.as_ref().map_or(at, |job| job.at.max(at)), now) < ALLOWANCE;
        !(self.secret == Secret::Coming || self.cluster.busy || self.github.busy || owes_deregistration || recent)
    }

    /// An audit or a refused deregistration shows that there is a job but not which, so its name may come later.
    pub fn needs_mark(&self, job: &Taken) -> bool {
        let is_named = self.job_named || self.facts().is_some_and(|facts| facts.usage.job.repository.is_some());
        !self.marked_busy || (job.note.repository.is_some() && !is_named)
    }

    pub fn next_in_cluster(&self, now: Timestamp) -> Option<Action> {
        let uid = match &self.pod {
            Pod::Gone { .. } => return None,
            Pod::Unseen { uid } => uid.clone(),
            Pod::Seen { facts, .. } if facts.deletion_deadline.is_some() => return None,
            Pod::Seen { facts, .. } => Some(facts.uid.clone()),
        };
        if !self.cluster.is_free(now) || self.pod_deleted || self.secret == Secret::Coming {
            return None;
        }
        // The only three proofs that deleting the pod cannot kill a job.
        if self.has_stopped() || !self.registered || self.secret == Secret::Never {
            return Some(Action::DeletePod { uid });
        }
        match (&self.job, self.secret, self.snag()) {
            (Some(job), ..) => self.needs_mark(job).then(|| Action::MarkBusy { id: self.id, job: job.note.clone() }),
            _ if self.ending.is_some() => None,
            (None, Secret::Unknown, _) => Some(Action::FindSecret),
            (None, Secret::Made(_), Some((PendingReason::Container(_), _))) if !self.woken => Some(Action::Wake),
            _ => None,
        }
    }

    pub fn next_at_github(&self, retire: Option<Ending>, now: Timestamp) -> Option<Action> {
        if !self.registered || self.secret == Secret::Coming || !self.github.is_free(now) {
            return None;
        }
        if let Some(why) = self.ending.map(|(why, _)| why).or(retire) {
            return Some(Action::Deregister { id: self.id, why });
        }
        let omitted =
            self.listed_as(Status::Omitted).is_some_and(|listed| elapsed(listed.first, now) >= OMISSION_GRACE);
        let is_due = self.found_by_name.is_none_or(|found| elapsed(found, now) >= LOOK_UP_PAUSE);
        (omitted && is_due && !self.has_stopped()).then_some(Action::FindRegistration)
    }
}
