//! Tests of `scaling` alone: events in, a plan out. `docs/architecture.md` lists the rules that they are named after.

mod capacity;
mod cleanup;
mod demand;
mod failed_start;
mod launch;
mod pvc;
mod replay;
mod retire;

use std::time::Duration;

use super::{action::LaunchReason, state::Fault, *};
use crate::model::*;

const ID: &str = "bcdfghj";
const DONE: JobState = JobState::Completed { conclusion: None };

/// One pool that holds its session, with the defaults of a RunnerPool and a clock that the test moves.
struct Pool {
    state: PoolState,
    jobs: JobIndex,
    settings: Settings,
    rng: fastrand::Rng,
    now: Monotonic,
}

impl Pool {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(edit: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings::serving(selector("linux", &["x64"]), Calendar::default());
        edit(&mut settings);
        let (state, mut jobs) = (PoolState::new(ID.into(), settings.calendar), JobIndex::default());
        jobs.update_pool(&ID.into(), &settings.selector, 0, Monotonic::ZERO);
        let mut pool = Self { state, jobs, settings, rng: fastrand::Rng::with_seed(1), now: Monotonic::ZERO };
        pool.session(SessionEvent::Opened { scale_set: ScaleSetId(1), session: "session".into(), statistics: None });
        pool
    }

    fn plan(&mut self) -> Plan {
        let demand = self.demand();
        self.state.next_plan(&self.settings, &demand, None, &mut self.rng, self.now)
    }

    fn demand(&mut self) -> Demand {
        self.state.estimate_demand(&mut self.jobs, &self.settings, self.now)
    }

    fn after(&mut self, seconds: u64) -> &mut Self {
        self.now = later(self.now, Duration::from_secs(seconds));
        self
    }

    fn apply(&mut self, event: Event) -> &mut Self {
        self.state.apply(event, self.now);
        self
    }

    fn session(&mut self, event: SessionEvent) -> &mut Self {
        self.apply(Event::Session(event))
    }

    fn done(&mut self, runner: &RunnerName, outcome: Outcome) -> &mut Self {
        self.apply(Event::Done(runner.clone(), outcome))
    }

    /// Each job is in a workflow run of its own, which has the same id.
    fn webhook(&mut self, job: u64, state: JobState, runner: Option<&RunnerName>) -> &mut Self {
        let mut delivery = delivery(job, state, "default");
        delivery.event.runner = runner.map(|name| (name.clone(), None));
        self.jobs.deliver(delivery, self.now).unwrap();
        self
    }

    fn queue(&mut self, jobs: impl IntoIterator<Item = u64>) -> &mut Self {
        jobs.into_iter().fold(self, |pool, job| pool.webhook(job, JobState::Queued, None))
    }

    /// A poll is answered with this count.
    fn count(&mut self, assigned: usize, running: usize) -> &mut Self {
        self.session(SessionEvent::Polled(Batch {
            statistics: Some(Statistics { assigned, running }),
            changes: Vec::new(),
        }))
    }

    /// A poll is answered with this message about a job.
    fn message(&mut self, job: u64, change: Change) -> &mut Self {
        let assignment = Assignment {
            result: None,
            key: job.to_string().into(),
            job: JobRef { run: Some(RunId(job)), name: Some("build".into()), ..JobRef::default() },
            labels: Labels::default(),
            times: Default::default(),
        };
        self.session(SessionEvent::Polled(Batch { statistics: None, changes: vec![(assignment, change)] }))
    }

    fn pod(&mut self, runner: &RunnerName, stage: PodStage) -> &mut Self {
        self.apply(Event::Pod(pod(runner, stage)))
    }

    /// The pod leaves the watch, and a look-up confirms that it is gone.
    fn pod_gone(&mut self, runner: &RunnerName) -> &mut Self {
        self.apply(Event::PodUnwatched(runner.clone())).done(runner, Outcome::PodFound(Some(None)))
    }

    /// A runner resync shows exactly these runners, none of them busy.
    fn list(&mut self, runners: &[&RunnerName], online: bool) -> &mut Self {
        let entry = |name: &&RunnerName| ListedRunner {
            id: RunnerId(1),
            name: (*name).clone(),
            online,
            busy: false,
            version: None,
        };
        self.apply(Event::RunnersListed(RunnerList { asked: self.now, runners: runners.iter().map(entry).collect() }))
    }

    fn launched(&mut self, runner: &RunnerName) -> &mut Self {
        self.done(runner, Outcome::Launched { id: RunnerId(1), uid: "uid".into() })
    }

    /// Plans, expects one launch, and lets it get as far as a pod at this stage.
    fn launch(&mut self, stage: PodStage) -> RunnerName {
        let name = self.plan().only_launch().name;
        self.launched(&name).pod(&name, stage);
        name
    }

    fn launch_idle(&mut self) -> RunnerName {
        let name = self.launch(PodStage::Running);
        self.list(&[&name], true);
        name
    }

    /// A runner for this job, which both sources have reported and whose pod is marked busy.
    fn launch_busy(&mut self, job: u64) -> RunnerName {
        let name = self.queue([job]).launch(PodStage::Running);
        self.webhook(job, JobState::Running, Some(&name)).message(job, started_on(&name)).plan();
        self.done(&name, Outcome::Marked { write: PodWrite::MarkedWithJob, refused: None });
        self.apply(Event::Pod(PodFacts { marked_busy: true, protected: true, ..pod(&name, PodStage::Running) }));
        name
    }

    /// Plans, expects one launch, and fails it: the pod is refused, or it is created and the registration times out.
    fn fail_launch(&mut self, stage: LaunchStage) -> RunnerName {
        let name = self.plan().only_launch().name;
        self.done(&name, failure(stage));
        name
    }

    /// The runner stays online without a job for a minute, while polls are answered.
    fn idle_for_a_minute(&mut self, runner: &RunnerName) -> &mut Self {
        self.plan();
        self.after(60).session(SessionEvent::Polled(Batch::default())).list(&[runner], true)
    }

    /// GitHub agrees to deregister the runner, and its pod goes.
    fn remove(&mut self, runner: &RunnerName) -> &mut Self {
        self.done(runner, Outcome::Deregistered(Some(Removal::Removed))).pod_gone(runner)
    }
}

impl Plan {
    #[track_caller]
    fn only_launch(self) -> Launch {
        let [launch] = self.launches.try_into().expect("one launch");
        launch
    }

    fn held_back(&self) -> Option<(usize, HoldReason)> {
        self.limits.held_back.map(|held| (held.runners, held.reason))
    }

    fn actions(&self) -> Vec<RunnerAction> {
        self.runner_actions.iter().map(|(_, action)| action.clone()).collect()
    }

    fn retirements(&self) -> Vec<RetireReason> {
        let reason = |action| if let RunnerAction::Deregister { reason, .. } = action { Some(reason) } else { None };
        self.actions().into_iter().filter_map(reason).collect()
    }

    fn deletes_a_pod(&self) -> bool {
        self.actions().iter().any(|action| matches!(action, RunnerAction::DeletePod { .. }))
    }

    #[track_caller]
    fn capacity(&self) -> usize {
        let SessionAction::Poll { capacity } = self.session else { panic!("{:?}", self.session) };
        capacity
    }
}

fn selector(pool: &str, labels: &[&str]) -> PoolSelector {
    PoolSelector {
        pool: PoolKey::new("ci", pool),
        credential: "default".into(),
        scope: "https://github.com/acme".parse().unwrap(),
        labels: labels.iter().collect(),
    }
}

fn delivery(id: u64, state: JobState, signer: &str) -> Delivery {
    let job = Job {
        id: JobId(id),
        run: RunId(id),
        repository: Repository::parse("acme/web").unwrap(),
        enterprise: None,
        name: "build".into(),
        workflow: None,
        labels: ["x64"].into_iter().collect(),
        attempt: None,
        times: Default::default(),
    };
    Delivery { event: JobEvent { job, state, runner: None }, signers: [signer.into()].into() }
}

fn pod(name: &RunnerName, stage: PodStage) -> PodFacts {
    PodFacts::plain(name, stage)
}

fn exited() -> PodStage {
    PodStage::Exited(Exit { code: Some(0), detail: "exited".into(), refusal: None })
}

fn started_on(runner: &RunnerName) -> Change {
    Change::Started(Some((runner.clone(), None)))
}

fn failure(stage: LaunchStage) -> Outcome {
    let has_pod = stage != LaunchStage::Pod;
    Outcome::LaunchFailed(Box::new(LaunchFailure {
        stage,
        diagnostic: Diagnostic::new(
            if has_pod { Reason::GitHubUnreachable } else { Reason::PodRefused },
            "failed",
            "wait",
        ),
        limit: None,
        is_transient: false,
        retry_at: None,
        pod_may_exist: has_pod,
        registration_may_exist: has_pod,
        secret_may_exist: false,
    }))
}
