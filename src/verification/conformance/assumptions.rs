//! Runs the suite of `check-github` against the fake GitHub, under a virtual clock.

use std::{collections::BTreeSet, time::Duration};

use secrecy::ExposeSecret;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    fakes::github::{
        AfterLastAssignment, BackEnd, Delay, Effect, Fault, GitHub, Group, Job, Operation, RunnerBehavior, Settings,
    },
    github::Transport,
    tools::check_github::{Process, Report, Suite, Verdict, all},
};

const URL: &str = "https://github.test";
const REPOSITORY: &str = "acme/scratch";
const TOKEN: &str = "ghp_scratch";
const OWN_WORKFLOW: &str = ".github/workflows/ci.yml";

type Change<T> = fn(&mut T);

struct FakeRunner(JoinHandle<i32>);

impl Process for FakeRunner {
    fn has_exited(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for FakeRunner {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The suite with every option, and a repository that already has a workflow, a scale set, a runner and a job.
struct Rig {
    github: GitHub,
    suite: Suite,
    others_job: u64,
    _timers: JoinSet<()>,
}

impl Rig {
    fn new(only: &[&str]) -> Self {
        let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
        let github = GitHub::new(URL, clock, 1);
        github.add_token(TOKEN);
        github.set_group(Group::named("spare"));
        github.configure(as_assumed);
        github.add_file(REPOSITORY, OWN_WORKFLOW, "on: push");
        github.add_scale_set(REPOSITORY, "linux", &[]);
        github.add_scale_set_runner("linux", "linux-1").unwrap();
        let others_job = github.queue(Job::new(REPOSITORY, &["linux"]));

        let (mut timers, running, launching) = (JoinSet::new(), github.clone(), github.clone());
        timers.spawn(async move { running.run().await });
        let suite = Suite {
            repository: format!("{URL}/{REPOSITORY}").parse().unwrap(),
            token: TOKEN.into(),
            transport: Transport::in_process(github.router()),
            clock,
            prefix: "startline-check-0123456789".into(),
            launcher: Some(Box::new(move |config| {
                let (github, config) = (launching.clone(), config.expose_secret().to_owned());
                Ok(Box::new(FakeRunner(tokio::spawn(async move { github.run_runner(&config).await }))))
            })),
            runner_group: Some("spare".into()),
            only: only.iter().map(|id| (*id).into()).collect(),
            stop: CancellationToken::new(),
        };
        Self { github, suite, others_job, _timers: timers }
    }

    /// Also checks that the suite removed all that it created, and nothing else.
    async fn run(&self) -> Report {
        let report = self.suite.run(|_, _| ()).await.unwrap();
        assert_eq!(report.left, [""; 0]);
        self.assert_as_found();
        report
    }

    fn assert_as_found(&self) {
        let github = &self.github;
        assert_eq!(github.files(REPOSITORY), [OWN_WORKFLOW]);
        assert_eq!(github.workflow_runs(), [""; 0]);
        assert_eq!(github.scale_sets().iter().map(|set| &set.name).collect::<Vec<_>>(), ["linux"]);
        assert_eq!(github.runners().iter().map(|runner| &runner.name).collect::<Vec<_>>(), ["linux-1"]);
        assert_eq!(github.unfinished_jobs().iter().map(|job| job.id).collect::<Vec<_>>(), [self.others_job]);
        assert_eq!(github.stats().killed_jobs, []);
    }
}

/// The switches that the assumptions are about, set as the assumptions have them.
fn as_assumed(settings: &mut Settings) {
    settings.patch_changes_labels = false;
    settings.capacity_zero_loses_jobs = true;
    settings.registration_limit = true;
    settings.busy_reads_false = false;
    settings.online_reads_offline = false;
    settings.idle_runner_outlives_registration = false;
    settings.completed_delay = Delay::NONE;
    settings.deregistered_exit_delay = Delay::of(Duration::from_secs(50));
}

fn ids(report: &Report, heading: &str) -> Vec<&'static str> {
    report.verdicts.iter().filter(|(_, verdict)| verdict.heading() == heading).map(|(it, _)| it.id).collect()
}

#[tokio::test(start_paused = true)]
async fn every_assumption_holds_on_both_back_ends() {
    for back_end in [BackEnd::Direct, BackEnd::Acquire] {
        let rig = Rig::new(&[]);
        rig.github.configure(|settings| {
            settings.back_end = back_end;
            settings.latency = Delay::between(Duration::ZERO, Duration::from_millis(300));
            settings.boot_time = Delay::of(Duration::from_secs(8));
        });
        // GitHub takes a moment to notice a new workflow.
        rig.github.inject(Fault::on(Operation::DispatchWorkflow, Effect::Status(404)).times(5));
        let report = rig.run().await;
        assert_eq!(ids(&report, "Not tried"), ["registration-limit"], "{report}");
        assert_eq!(ids(&report, "Held").len(), all().count() - 1, "{report}");
        assert!(report.is_success());
    }
}

#[tokio::test(start_paused = true)]
async fn the_registration_limit_is_met_when_it_is_asked_for() {
    let report = Rig::new(&["registration-limit"]).run().await;
    let [(_, Verdict::Held(seen))] = &report.verdicts[..] else { panic!("{report}") };
    // The calls that were in flight with the refused one are not counted.
    let made: usize = seen.split(' ').nth(2).unwrap().parse().unwrap();
    assert!((1480..=1500).contains(&made) && seen.contains("429"), "{seen}");
}

#[tokio::test(start_paused = true)]
async fn each_switch_of_the_fake_refutes_its_assumption() {
    let switches: &[(&str, Change<Settings>)] = &[
        ("fourth-assignment", |it| it.after_last_assignment = AfterLastAssignment::Stranded),
        ("fourth-assignment", |it| it.after_last_assignment = AfterLastAssignment::Cancelled),
        ("assignment", |it| it.unannounced_assignments = 1.0),
        ("assignment", |it| it.zero_beside_assignment = 1.0),
        ("label-matching", |it| it.drop_extra_labels = true),
        ("capacity", |it| it.assignment_timeout = Duration::from_secs(70)),
        ("capacity-zero", |it| it.capacity_zero_loses_jobs = false),
        ("abandoned-poll", |it| it.abandoned_polls_linger = true),
        ("shared-labels", |it| it.assigned_overcount = 1),
        ("session-takeover", |it| it.successor_may_delete_session = false),
        ("session-expiry", |it| it.orphan_expiry = Duration::from_mins(3)),
        ("labels-kept", |it| it.drop_extra_labels = true),
        ("labels-fixed", |it| it.patch_changes_labels = true),
        ("absent-runner", |it| it.deletes_absent_runners = false),
        ("runner-list", |it| it.numeric_runner_status = true),
        ("busy-runner", |it| it.busy_reads_false = true),
        ("busy-listing", |it| it.busy_reads_false = true),
        ("busy-listing", |it| it.online_reads_offline = true),
        ("job-messages", |it| it.completed_delay = Delay::of(Duration::from_mins(6))),
        ("idle-runner-exits", |it| it.idle_runner_outlives_registration = true),
    ];
    for (id, switch) in switches {
        let rig = Rig::new(&[id]);
        rig.github.configure(switch);
        let report = rig.run().await;
        assert_eq!(ids(&report, "Did not hold"), [*id], "{report}");
        assert_eq!(report.is_success(), !report.verdicts[0].0.is_essential, "{id}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_that_is_refused_or_ignored_refutes_renaming_and_moving() {
    for status in [400, 200] {
        let rig = Rig::new(&["rename", "move"]);
        rig.github.inject(Fault::on(Operation::UpdateScaleSet, Effect::Status(status)));
        let report = rig.run().await;
        assert_eq!(ids(&report, "Did not hold"), ["rename", "move"], "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_gets_nothing_refutes_the_recovery_of_uncounted_jobs_and_a_broken_one_refutes_nothing() {
    for (behavior, heading) in [(RunnerBehavior::TakesNothing, "Did not hold"), (RunnerBehavior::Outdated, "Not tried")]
    {
        let rig = Rig::new(&["capacity-zero-runner"]);
        rig.github.set_next_runner_behaviors([behavior]);
        let report = rig.run().await;
        assert_eq!((ids(&report, heading), report.is_success()), (vec!["capacity-zero-runner"], false), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_report_gives_evidence_consequences_and_reasons() {
    let mut rig = Rig::new(&["assignment", "labels-kept", "absent-runner", "move", "busy-runner"]);
    (rig.suite.launcher, rig.suite.runner_group) = (None, None);
    rig.github.configure(|settings| (settings.zero_beside_assignment, settings.drop_extra_labels) = (1.0, true));
    let expected = "\
Held: 1
  absent-runner: Deleting a runner that no longer exists succeeds.
    Seen: GitHub accepted it

Did not hold: 2
  assignment: A job that was queued before the first poll is assigned and counted, under its workflow run's id.
    Seen: the assignment named the run, and the count was 0
    STARTLINE RELIES ON THIS: Without webhooks, jobs may get no runner. With them, some may get two.
  labels-kept: A new scale set keeps all of its labels.
    Seen: it kept 1 of 3
    For Startline: Jobs must ask for a pool by its name. Enterprise Server keeps more labels from version 3.21.

Not tried: 2
  move: A scale set keeps its labels, session, runners and assigned jobs in another runner group.
    Why: it needs a second runner group in the repository's organisation; pass --runner-group
  busy-runner: GitHub refuses to deregister a runner that has a job.
    Why: it needs a live runner; pass --runner

Everything that the checks created has been removed.
";
    assert_eq!(rig.run().await.to_string(), expected);
}

#[tokio::test(start_paused = true)]
async fn an_interruption_at_any_step_leaves_nothing_and_kills_no_job() {
    for tenths in (0..120).step_by(7) {
        let rig = Rig::new(&["rename", "busy-listing"]);
        rig.github.configure(|settings| settings.latency = Delay::of(Duration::from_millis(500)));
        let interrupt = async {
            tokio::time::sleep(Duration::from_millis(100 * tenths)).await;
            rig.suite.stop.cancel();
        };
        let (report, ()) = tokio::join!(rig.run(), interrupt);
        assert!(ids(&report, "Not tried").contains(&"busy-listing") && !report.is_success(), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_created_by_a_call_whose_answer_was_lost_is_removed() {
    use Operation::*;
    for operation in [PutFile, CreateScaleSet, DispatchWorkflow, CreateSession, GenerateJitConfig, UpdateScaleSet] {
        let rig = Rig::new(&["rename"]);
        rig.github.inject(Fault::on(operation, Effect::AnswerLost).times(1));
        let report = rig.run().await;
        assert!(matches!(&report.verdicts[..], [(_, Verdict::Failed(why))] if why.contains("502")), "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_clean_up_retries_and_names_what_it_cannot_remove() {
    use Operation::*;
    let rig = Rig::new(&["rename"]);
    for operation in [CancelRun, DeleteRun, DeleteAgent, DeleteScaleSet, DeleteFile] {
        rig.github.inject(Fault::on(operation, Effect::Status(503)).times(1));
    }
    assert!(rig.run().await.is_success());

    rig.github.inject(Fault::on(DeleteScaleSet, Effect::Status(503)));
    let report = rig.suite.run(|_, _| ()).await.unwrap();
    let [left] = &report.left[..] else { panic!("{report}") };
    let id = rig.github.scale_sets()[1].id;
    assert!(left.starts_with(&format!("scale set {id} ")) && left.contains("503") && !report.is_success(), "{left}");
}

#[tokio::test(start_paused = true)]
async fn an_unfit_repository_or_token_is_refused_before_anything_is_created() {
    let cases: [(&str, Change<Rig>); 5] = [
        ("is not a repository", |rig| rig.suite.repository = format!("{URL}/acme").parse().unwrap()),
        ("is public", |rig| rig.github.make_public(REPOSITORY)),
        ("Bad credentials", |rig| rig.github.revoke_token(TOKEN)),
        ("repo and workflow", |rig| rig.github.set_token_scopes(TOKEN, &["repo"])),
        ("Administration", |rig| rig.github.inject(Fault::on(Operation::RegistrationToken, Effect::Status(403)))),
    ];
    for (expected, spoil) in cases {
        let mut rig = Rig::new(&[]);
        spoil(&mut rig);
        let error = rig.suite.run(|_, _| ()).await.err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
        rig.assert_as_found();
    }
}

#[test]
fn the_manual_lists_every_assumption_once() {
    let page = include_str!("../../../docs/checking-github.md");
    let listed: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` | ")).collect();
    let listed: Vec<_> = listed.into_iter().filter(|(id, _)| !id.starts_with('-')).collect();
    assert_eq!(listed.iter().map(|(id, _)| *id).collect::<Vec<_>>(), all().map(|it| it.id).collect::<Vec<_>>());
    assert_eq!(all().map(|it| it.id).collect::<BTreeSet<_>>().len(), listed.len());
    for (assumption, (_, row)) in all().zip(listed) {
        assert_eq!(row, format!("{} | {} |", assumption.statement, if assumption.is_essential { "Yes" } else { "No" }));
    }
}
