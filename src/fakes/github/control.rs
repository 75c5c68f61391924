//! Methods with which a test controls and inspects the fake. A scope is written as a web path: `acme`, `acme/web` or
//! `enterprises/acme`.

use jiff::Timestamp;

use super::scope::Scope;
use super::world::{DisconnectReason, Grant};
use super::{
    Fault, GitHub, Group, Hook, Job, JobState, JobStatus, RecordedRequest, RunStatus, RunnerBehavior, RunnerStatus,
    ScaleSetStatus, Settings, Stats,
};

/// Behaviour.
impl GitHub {
    /// Changes the settings. This takes effect at once, even on long polls that are already open.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        let mut world = self.world();
        let overcount = world.settings.assigned_overcount;
        change(&mut world.settings);
        let recount = world.settings.assigned_overcount != overcount;
        world.reroute(recount);
    }

    pub fn settings(&self) -> Settings {
        self.world().settings.clone()
    }

    pub fn inject(&self, fault: Fault) {
        self.world().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.world().faults.clear();
    }

    /// Sets how the next runner processes to start behave. This takes precedence over [`Settings::runner_behaviors`].
    pub fn set_next_runner_behaviors(&self, behaviors: impl IntoIterator<Item = RunnerBehavior>) {
        self.world().next_behaviors.extend(behaviors);
    }
}

/// Credentials and settings.
impl GitHub {
    /// Adds a personal access token with every permission.
    pub fn add_token(&self, token: &str) {
        self.world().credentials.add_personal(token);
    }

    /// Makes a personal token a classic one, which may do only what these scopes allow.
    pub fn set_token_scopes(&self, token: &str, scopes: &[&str]) {
        if let Some(token) = self.world().credentials.tokens.get_mut(token) {
            token.classic_scopes = Some(scopes.iter().map(|scope| (*scope).into()).collect());
        }
    }

    pub fn set_token_expiry(&self, token: &str, at: Timestamp) {
        if let Some(token) = self.world().credentials.tokens.get_mut(token) {
            token.expires = at;
        }
    }

    /// Tokens that were obtained with it stay valid.
    pub fn revoke_token(&self, token: &str) {
        self.world().credentials.tokens.remove(token);
    }

    /// Revokes every installation, registration, admin and queue token.
    pub fn revoke_derived_tokens(&self) {
        self.world().credentials.tokens.retain(|_, token| matches!(token.grant, Grant::Personal));
    }

    /// Makes `login` a user account instead of an organisation, and signs the browser in to it.
    pub fn add_user(&self, login: &str) {
        let mut world = self.world();
        world.users.insert(login.to_lowercase());
        world.signed_in = Some(login.into());
    }

    /// Simulates other clients using this many requests of the hourly rate limit, for every token and installation.
    pub fn consume_rate_limit(&self, requests: u32) {
        self.world().consume_rate_limits(requests);
    }

    /// Simulates other clients registering this many runners in the scope, up to the registration limit.
    pub fn consume_registrations(&self, scope: &str, count: usize) {
        let (mut world, scope) = (self.world(), Scope::of(scope));
        (0..count).try_for_each(|_| world.admit_registration(&scope)).ok();
    }

    /// Adds a runner group, or replaces the one of that name, and returns its id. `Default` exists from the start.
    pub fn set_group(&self, group: Group) -> u64 {
        let mut world = self.world();
        let id = world.group_named(&group.name).unwrap_or(world.groups.len() as u64 + 1);
        world.groups.insert(id, group);
        world.reroute(false);
        id
    }

    /// Applies to jobs queued from now on.
    pub fn make_public(&self, repository: &str) {
        self.world().public_repositories.insert(Scope::of(repository));
    }

    pub fn add_file(&self, repository: &str, path: &str, content: &str) {
        self.world().workflows.files.insert((Scope::of(repository), path.into()), content.into());
    }

    /// Announces when a runner version stops getting jobs. To enforce that, use [`RunnerBehavior::Outdated`].
    pub fn deprecate_runner(&self, version: &str, at: Timestamp) {
        self.world().deprecations.insert(version.into(), at);
    }

    /// Returns the hook's id.
    pub fn add_hook(&self, hook: Hook) -> u64 {
        let mut world = self.world();
        let id = world.next_id();
        world.hooks.insert(id, hook);
        id
    }

    pub fn set_hook_secret(&self, hook: u64, secret: &str) {
        if let Some(hook) = self.world().hooks.get_mut(&hook) {
            hook.secret = secret.into();
        }
    }

    pub fn remove_hook(&self, hook: u64) {
        self.world().hooks.remove(&hook);
    }

    /// Sends the `ping` event that GitHub sends to a new webhook.
    pub fn ping(&self, hook: u64) {
        self.world().ping(hook);
    }
}

/// Jobs. A method that returns `bool` says whether the job was in a state to allow it.
impl GitHub {
    /// Returns the job's id.
    pub fn queue(&self, job: Job) -> u64 {
        self.world().create_job(job)
    }

    pub fn approve(&self, job: u64) -> bool {
        self.world().approve(job)
    }

    /// Ends a running job now.
    pub fn finish(&self, job: u64) -> bool {
        self.world().complete(job)
    }

    pub fn cancel(&self, job: u64) -> bool {
        self.world().cancel(job)
    }

    /// Starts a run with these jobs, which may need each other, and returns its id.
    pub fn start_run(&self, jobs: impl IntoIterator<Item = Job>) -> u64 {
        self.world().start_run(jobs.into_iter().collect()).unwrap_or_default()
    }

    pub fn cancel_run(&self, run: u64) -> bool {
        self.world().cancel_run(run)
    }

    /// Re-runs a job as a person does, if its run has ended, and returns its new id.
    pub fn rerun(&self, job: u64) -> Option<u64> {
        let mut world = self.world();
        let JobStatus { run_id, name, attempt, .. } = world.jobs.all.get(&job)?.status.clone();
        world.rerun(run_id, Some(job), false).ok()?;
        let mut jobs = world.jobs.of_run(run_id).map(|job| &job.status);
        jobs.find(|job| job.attempt > attempt && job.name == name && !job.is_copy).map(|job| job.id)
    }

    /// Sends a runner SIGTERM.
    pub fn signal_runner(&self, name: &str) {
        let mut world = self.world();
        let runner = world.runner_named(name).or_else(|| world.deregistered_worker_named(name)).map(|runner| runner.id);
        runner.into_iter().for_each(|id| world.disconnect(id, DisconnectReason::Signalled));
    }

    pub fn workflow_run(&self, id: u64) -> Option<RunStatus> {
        let world = self.world();
        let (run, jobs) = (world.runs.get(&id)?, world.jobs.of_run(id).map(|job| job.status.clone()).collect());
        Some(RunStatus { attempt: run.attempt, conclusion: run.end.map(|end| end.1), jobs, reruns: run.reruns.clone() })
    }

    /// Only the last 20,000 finished jobs are remembered.
    pub fn job(&self, job: u64) -> Option<JobStatus> {
        self.world().jobs.all.get(&job).map(|job| job.status.clone())
    }

    /// The jobs that were created after this one, oldest first.
    pub fn jobs_after(&self, job: u64) -> Vec<JobStatus> {
        self.world().jobs.all.range(job + 1..).map(|(_, job)| job.status.clone()).collect()
    }

    /// Oldest first.
    pub fn unfinished_jobs(&self) -> Vec<JobStatus> {
        let world = self.world();
        world.jobs.unfinished.iter().filter_map(|id| Some(world.jobs.all.get(id)?.status.clone())).collect()
    }

    /// The jobs that a runner could take, oldest first.
    pub fn waiting_jobs(&self) -> Vec<JobStatus> {
        let mut jobs = self.unfinished_jobs();
        jobs.retain(|job| matches!(job.state, JobState::Queued | JobState::Assigned));
        jobs
    }
}

/// What administrators and other controllers do. A method that returns `bool` says whether it took effect.
impl GitHub {
    /// Registers a runner outside any scale set, and returns its JIT config for [`GitHub::run_runner`].
    pub fn add_plain_runner(&self, scope: &str, name: &str, labels: &[&str]) -> Option<String> {
        let labels = labels.iter().map(|label| (*label).into()).collect();
        Some(self.world().register(Scope::of(scope), name, None, labels)?.1)
    }

    /// Registers another controller's runner, and returns its JIT config for [`GitHub::run_runner`].
    pub fn add_scale_set_runner(&self, scale_set: &str, name: &str) -> Option<String> {
        let mut world = self.world();
        let id = world.scale_set_named(scale_set)?;
        let scope = world.scale_sets.get(&id)?.scope.clone();
        Some(world.register(scope, name, Some(id), Vec::new())?.1)
    }

    /// Removes an idle runner's registration. Its process does not notice.
    pub fn remove_runner(&self, name: &str) -> bool {
        let mut world = self.world();
        let idle = world.runner_named(name).filter(|runner| runner.job.is_none()).map(|runner| runner.id);
        idle.map(|id| world.remove_unnoticed(id)).is_some()
    }

    /// Creates a scale set in the default group, and returns its id.
    pub fn add_scale_set(&self, scope: &str, name: &str, labels: &[&str]) -> u64 {
        let labels = labels.iter().map(|label| (*label).into()).collect();
        self.world().create_scale_set(Scope::of(scope), name, Group::DEFAULT_ID, labels)
    }

    /// Fails if the scale set's group has another of that name. The labels stay as they are.
    pub fn rename_scale_set(&self, id: u64, name: &str) -> bool {
        self.world().rename_or_move(id, Some(name), None)
    }

    /// Fails if there is no such group, or if it has a scale set of the same name.
    pub fn move_scale_set(&self, id: u64, group: &str) -> bool {
        let mut world = self.world();
        let moved = world.group_named(group).is_some_and(|group| world.rename_or_move(id, None, Some(group)));
        world.fill(id);
        moved
    }

    /// The group keeps its id and its scale sets. All scopes that have groups share them, so each sees the new name.
    pub fn rename_runner_group(&self, scope: &str, old: &str, new: &str) -> bool {
        let mut world = self.world();
        let Some(id) = world.group_named(old).filter(|id| world.has_group(&Scope::of(scope), *id)) else {
            return false;
        };
        if world.group_named(new).is_some_and(|other| other != id) {
            return false;
        }
        world.groups.entry(id).and_modify(|group| group.name = new.into());
        world.log(format_args!("runner group {old} is now {new}"));
        world.reroute(false);
        true
    }

    /// Fails while one of the scale set's runners has a job.
    pub fn delete_scale_set(&self, name: &str) -> bool {
        let mut world = self.world();
        world.scale_set_named(name).is_some_and(|id| world.delete_scale_set(id))
    }

    /// Opens a session for another owner. It is assigned no jobs, and lasts until [`GitHub::drop_session`].
    pub fn occupy_session(&self, scale_set: &str, owner: &str) -> bool {
        let mut world = self.world();
        world.scale_set_named(scale_set).is_some_and(|id| world.open_session(id, owner, ""))
    }

    pub fn drop_session(&self, scale_set: &str) -> bool {
        let mut world = self.world();
        world.scale_set_named(scale_set).is_some_and(|id| world.close_session(id, "was dropped"))
    }
}

/// Observations.
impl GitHub {
    pub fn stats(&self) -> Stats {
        let world = self.world();
        Stats {
            jobs_unfinished: world.jobs.unfinished.len(),
            registrations_present: world.runners.all.len(),
            open_sessions: world.scale_sets.values().filter(|set| set.session.is_some()).count(),
            ..world.stats.clone()
        }
    }

    pub fn runners(&self) -> Vec<RunnerStatus> {
        let world = self.world();
        world.runners.all.values().map(|runner| world.runner_status(runner)).collect()
    }

    /// Also finds a deregistered runner that is still running a job, because deleting its pod would kill that job.
    pub fn runner(&self, name: &str) -> Option<RunnerStatus> {
        let world = self.world();
        world
            .runner_named(name)
            .or_else(|| world.deregistered_worker_named(name))
            .map(|runner| world.runner_status(runner))
    }

    pub fn scale_sets(&self) -> Vec<ScaleSetStatus> {
        let world = self.world();
        world.scale_sets.values().map(|set| world.scale_set_status(set)).collect()
    }

    /// Oldest first.
    pub fn scale_sets_of(&self, scope: &str) -> Vec<ScaleSetStatus> {
        let (world, scope) = (self.world(), Scope::of(scope));
        world.find_scale_sets(&scope, None, None).map(|set| world.scale_set_status(set)).collect()
    }

    pub fn scale_set(&self, name: &str) -> Option<ScaleSetStatus> {
        let world = self.world();
        world.scale_sets.values().find(|set| set.name == name).map(|set| world.scale_set_status(set))
    }

    /// The paths of the repository's files.
    pub fn files(&self, repository: &str) -> Vec<String> {
        let (world, repository) = (self.world(), Scope::of(repository));
        world.workflows.files.keys().filter(|(own, _)| *own == repository).map(|(_, path)| path.clone()).collect()
    }

    /// The titles of the runs that were dispatched and have not been deleted.
    pub fn workflow_runs(&self) -> Vec<String> {
        self.world().runs.values().filter_map(|run| run.title.clone()).collect()
    }

    /// Records requests from now on, for [`GitHub::take_requests`].
    pub fn record_requests(&self) {
        self.world().recording.get_or_insert_default();
    }

    /// The requests since the last call, or the latest 100,000 of them.
    pub fn take_requests(&self) -> Vec<RecordedRequest> {
        self.world().recording.as_mut().map(|recording| recording.drain(..).collect()).unwrap_or_default()
    }

    /// Calls `listener` with one log line for each event. It runs under the fake's lock, so it must not call the fake.
    pub fn set_logger(&self, listener: impl Fn(Timestamp, &str) + Send + 'static) {
        self.world().logger = Some(Box::new(listener));
    }
}
