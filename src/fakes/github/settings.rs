//! Settings for behaviour that varies between GitHub installations or over time, or that is undocumented.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::SignedDuration;

use super::RunnerBehavior;

/// The defaults are a healthy github.com without latency. A field of type `f64` is a probability.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Every request gets 503, no runner connects and no webhook is sent. Running jobs carry on.
    pub outage: bool,
    /// The delay before a request takes effect.
    pub latency: Delay,
    /// How far GitHub's clock is ahead. It affects the `Date` header, JWTs, expiries and deliveries. With `None`, the
    /// HTTP server sets `Date`.
    pub clock_skew: Option<SignedDuration>,

    pub webhooks: bool,
    pub webhook_loss: f64,
    pub webhook_duplicates: f64,
    /// Drawn for each delivery, so a wide range reorders them.
    pub webhook_delay: Delay,
    pub form_encoding: bool,
    /// Pads each payload to the size of a real one, about 8 KB.
    pub full_payloads: bool,
    pub oddities: Oddities,

    /// Requests per hour for each token or installation. With `None`, the rate-limit headers are omitted too.
    pub rate_limit: Option<u32>,
    /// 403 or 429.
    pub rate_limit_status: u16,
    /// Refuses more than 1,500 registrations in five minutes in one scope.
    pub registration_limit: bool,
    pub busy_message: BusyMessage,
    /// Whether the endpoint for runner deprecations exists.
    pub deprecations: bool,
    pub installation_token_ttl: Duration,
    pub registration_token_ttl: Duration,
    pub admin_token_ttl: Duration,
    pub queue_token_ttl: Duration,

    /// Which waiting job goes first.
    pub job_order: Order,
    /// Which of several scale sets with room gets a job.
    pub scale_set_order: Order,
    pub plain_runners_win: bool,
    /// How long an assigned job waits for a runner before it is withdrawn and assigned again.
    pub assignment_timeout: Duration,
    pub after_last_assignment: AfterLastAssignment,
    /// When a scale set is deleted, its waiting jobs stay queued and are never assigned again.
    pub deletion_strands_jobs: bool,
    /// A job that is queued while a scale set's last advertised capacity is 0 is never assigned to that set, or counted
    /// for it. The next of the set's runners to come online takes it, unless another scale set has by then.
    pub capacity_zero_loses_jobs: bool,
    /// A job whose assignment was withdrawn comes back under another `jobId`.
    pub requeue_changes_job_id: bool,

    pub back_end: BackEnd,
    /// Service and queue URLs get a longer path and a query, both of which a client must keep.
    pub decorated_urls: bool,
    pub byte_order_mark: bool,
    pub plain_text_errors: bool,
    /// A scale set silently keeps only its name as a label.
    pub drop_extra_labels: bool,
    pub patch_changes_labels: bool,
    /// The service lists a runner's status as a number rather than a word.
    pub numeric_runner_status: bool,
    /// The service answers 204, not 404, to deleting a runner that no longer exists. ARC makes that call after every
    /// job, and accepts no other status.
    pub deletes_absent_runners: bool,
    /// A runner that has a job is listed as not busy, and can be deregistered. Its job goes on.
    pub busy_reads_false: bool,
    /// Connected runners are listed as offline, although they take and run jobs.
    pub online_reads_offline: bool,
    /// A runner that is listed as online and busy has the status `busy`, the third value of `TaskAgentStatus`.
    pub status_reads_busy: bool,

    /// How long a poll is held when there is no message.
    pub poll_hold: Duration,
    /// Polls are lost in transit: they have no effect and are never answered.
    pub hanging_polls: bool,
    /// A poll that its client abandoned still gets jobs assigned, until it times out or another poll replaces it.
    pub abandoned_polls_linger: bool,
    /// Jobs are assigned as usual, but no new message is delivered.
    pub hold_messages: bool,
    /// Messages are late, but stay in order.
    pub message_delay: Delay,
    /// `JobCompleted` alone is late by this much more, so that later messages overtake it.
    pub completed_delay: Delay,
    /// An acknowledged message is kept, and redelivered in the next session.
    pub replays: f64,
    /// How long a session outlives its last poll.
    pub orphan_expiry: Duration,
    /// If false, only the admin token that opened or last refreshed a session can delete it.
    pub successor_may_delete_session: bool,
    pub session_loss: SessionLoss,

    pub statistics_on_get: Freshness,
    /// Jobs that do not exist but are added to every scale set's assigned count. They use up its capacity too.
    pub assigned_overcount: usize,
    /// A message that assigns a job carries statistics that count no assigned jobs.
    pub zero_beside_assignment: f64,
    /// A job is assigned with no message, and stays out of the count until it starts.
    pub unannounced_assignments: f64,
    pub stale_statistics_on_replay: bool,

    /// The time from the start of the runner's process until it connects.
    pub boot_time: Delay,
    /// Each behaviour with its probability. The remaining runners work normally.
    pub runner_behaviors: Vec<(RunnerBehavior, f64)>,
    /// How long a runner that died in a job stays busy.
    pub dead_runner_hold: Duration,
    /// How long after a runner's SIGTERM its job fails.
    pub signal_report_time: Duration,
    /// Whether re-running failed jobs repeats cancelled ones too. GitHub does not document it.
    pub reruns_cancelled_jobs: bool,
    /// How long an idle runner's process runs on after it is deregistered. The real one finds out from the answer to a
    /// long poll, which takes up to 50 s.
    pub deregistered_exit_delay: Delay,
    /// An idle runner's process never finds out that it was deregistered.
    pub idle_runner_outlives_registration: bool,
    pub runner_version: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            outage: false,
            latency: Delay::NONE,
            clock_skew: None,
            webhooks: true,
            webhook_loss: 0.0,
            webhook_duplicates: 0.0,
            webhook_delay: Delay::NONE,
            form_encoding: false,
            full_payloads: false,
            oddities: Oddities::default(),
            rate_limit: Some(5000),
            rate_limit_status: 403,
            registration_limit: false,
            busy_message: BusyMessage::Current,
            deprecations: true,
            installation_token_ttl: Duration::from_hours(1),
            registration_token_ttl: Duration::from_hours(1),
            admin_token_ttl: Duration::from_mins(15),
            queue_token_ttl: Duration::from_mins(50),
            job_order: Order::Oldest,
            scale_set_order: Order::Random,
            plain_runners_win: false,
            assignment_timeout: Duration::from_mins(5),
            after_last_assignment: AfterLastAssignment::AssignedAgain,
            deletion_strands_jobs: false,
            capacity_zero_loses_jobs: true,
            requeue_changes_job_id: true,
            back_end: BackEnd::Direct,
            decorated_urls: false,
            byte_order_mark: false,
            plain_text_errors: false,
            drop_extra_labels: false,
            patch_changes_labels: false,
            numeric_runner_status: false,
            deletes_absent_runners: true,
            busy_reads_false: false,
            online_reads_offline: false,
            status_reads_busy: false,
            poll_hold: Duration::from_secs(50),
            hanging_polls: false,
            abandoned_polls_linger: false,
            hold_messages: false,
            message_delay: Delay::NONE,
            completed_delay: Delay::NONE,
            replays: 0.0,
            orphan_expiry: Duration::from_secs(90),
            successor_may_delete_session: true,
            session_loss: SessionLoss::Expired,
            statistics_on_get: Freshness::Current,
            assigned_overcount: 0,
            zero_beside_assignment: 0.0,
            unannounced_assignments: 0.0,
            stale_statistics_on_replay: false,
            boot_time: Delay::NONE,
            runner_behaviors: Vec::new(),
            dead_runner_hold: Duration::from_mins(10),
            signal_report_time: Duration::from_secs(15),
            reruns_cancelled_jobs: true,
            deregistered_exit_delay: Delay::NONE,
            idle_runner_outlives_registration: false,
            runner_version: "2.336.0".into(),
        }
    }
}

/// Unusual webhook payloads that GitHub has been seen to send.
#[derive(Clone, Copy, Debug, Default)]
pub struct Oddities {
    /// A gated job's first event says `status: queued`, and only the `waiting` that follows corrects it.
    pub gated_job_looks_queued: bool,
    pub runner_on_queued: bool,
    pub no_runner_on_in_progress: bool,
    pub no_labels_on_queued: bool,
    pub no_labels_on_completed: bool,
    /// Each job that ran is followed by a `completed` under an id that was never queued.
    pub extra_check_run: bool,
    /// No `run_attempt`, `created_at` or runner fields.
    pub old_payloads: bool,
}

/// A duration drawn uniformly from a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    least: Duration,
    most: Duration,
}

impl Delay {
    pub const NONE: Self = Self::of(Duration::ZERO);

    pub const fn of(time: Duration) -> Self {
        Self { least: time, most: time }
    }

    pub const fn between(least: Duration, most: Duration) -> Self {
        Self { least, most }
    }

    pub(super) fn draw(self, random: &mut fastrand::Rng) -> Duration {
        self.least + self.most.saturating_sub(self.least).mul_f64(random.f64())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackEnd {
    /// github.com: a poll is answered with assignments.
    Direct,
    /// GitHub Enterprise Server: a poll is answered with offers, each made once, which the client must acquire.
    Acquire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Oldest,
    Newest,
    Random,
}

impl Order {
    /// Ids increase over time, so the lowest is the oldest.
    pub(super) fn pick(self, ids: &BTreeSet<u64>, random: &mut fastrand::Rng) -> Option<u64> {
        let (oldest, newest) = (*ids.first()?, *ids.last()?);
        match self {
            Self::Oldest => Some(oldest),
            Self::Newest => Some(newest),
            Self::Random => ids.range(random.u64(oldest..=newest)..).next().copied(),
        }
    }
}

/// What happens to a job whose third assignment times out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterLastAssignment {
    AssignedAgain,
    /// It stays queued, and is never assigned again.
    Stranded,
    Cancelled,
}

/// The wording with which the REST API refuses to delete a busy runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BusyMessage {
    Current,
    Of2022,
}

/// How a client learns that its session is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionLoss {
    /// 400 on the queue and on a refresh.
    Expired,
    /// 401 on the queue, then 404 on the refresh.
    Dropped,
    /// 401 on the queue, then 200 with no body on the refresh.
    EmptyAnswer,
}

/// How current the statistics are when a scale set is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    Current,
    /// The statistics as they were when the last session opened.
    Stale,
    Absent,
}
