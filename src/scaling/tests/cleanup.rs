//! What is removed after a runner or a pool has gone.

use super::*;

#[test]
fn a_deleted_pool_removes_its_scale_set_after_its_last_runner_and_then_its_checkpoint() {
    let mut pool = Pool::new();
    let runner = pool.launch_busy(1);
    pool.settings.mode = Mode::Deleted;
    let next = |pool: &mut Pool| Some(pool.plan()).map(|plan| (plan.session, plan.delete_checkpoint)).unwrap();
    assert_eq!(next(&mut pool), (SessionAction::Poll { capacity: 0 }, false));
    assert_eq!(next(pool.pod_gone(&runner)), (SessionAction::DeleteScaleSet, false));
    assert_eq!(next(pool.apply(Event::ScaleSetReleased)), (SessionAction::Close, true));
}

#[test]
fn a_deleted_pool_leaves_a_scale_set_that_is_not_its_own() {
    let plan = Pool::with(|settings| (settings.mode, settings.owns_scale_set) = (Mode::Deleted, false)).plan();
    assert_eq!((plan.session, plan.delete_checkpoint), (SessionAction::Close, true));
}

#[test]
fn a_job_pod_is_protected_while_its_runner_lives_and_deleted_afterwards() {
    let mut pool = Pool::new();
    let runner = pool.launch_busy(1);
    let (name, uid) = ("workflow".into(), "job".into());
    let job_pod =
        HookResource { kind: HookResourceKind::Pod, name, uid, runner: runner.clone(), unmarked: true, usage: None };
    pool.apply(Event::Hook(HookEvent::JobPods(vec![job_pod.clone()])));
    assert!(matches!(pool.plan().hook_actions[..], [HookAction::Protect { .. }, HookAction::List { .. }]));
    assert_eq!(pool.plan().hook_actions, [], "each call is made once");
    assert_eq!(pool.pod(&runner, exited()).plan().hook_actions, [HookAction::Delete(job_pod)]);
}

#[test]
fn a_registration_with_no_pod_is_deregistered() {
    let plan = Pool::new().list(&[&"linux-bcdfghj-bbbbbbbbb".into()], false).plan();
    assert_eq!(plan.retirements(), [RetireReason::Broken(Fault::Orphan)]);
}

#[test]
fn a_registration_with_no_pod_that_github_calls_busy_does_not_count_as_a_runner() {
    let (mut pool, orphan) = (Pool::new(), "linux-bcdfghj-bbbbbbbbb".into());
    pool.list(&[&orphan], false).plan();
    let plan = pool.done(&orphan, Outcome::Deregistered(Some(Removal::Busy))).queue([1]).plan();
    assert_eq!((plan.launches.len(), plan.retirements()), (1, vec![]));
    assert_eq!(pool.after(120).plan().retirements(), [RetireReason::Broken(Fault::Orphan)]);
}

#[test]
fn a_pod_that_appears_for_an_orphan_registration_is_not_deleted_without_githubs_agreement() {
    let (mut pool, orphan) = (Pool::new(), "linux-bcdfghj-bbbbbbbbb".into());
    pool.list(&[&orphan], false).plan();
    assert_eq!(pool.pod(&orphan, PodStage::Running).plan().actions(), []);
    let plan = pool.done(&orphan, Outcome::Deregistered(Some(Removal::Busy))).plan();
    assert!(matches!(plan.actions()[..], [RunnerAction::MarkBusy { .. }]));
}

#[test]
fn a_job_pod_of_an_unknown_runner_is_deleted_only_after_asking_the_api_server() {
    let (name, uid, runner) = ("workflow".into(), "job".into(), "linux-bcdfghj-bbbbbbbbb".into());
    let job_pod = HookResource { kind: HookResourceKind::Pod, name, uid, runner, unmarked: true, usage: None };
    let plan = Pool::new().apply(Event::Hook(HookEvent::JobPods(vec![job_pod.clone()]))).plan();
    assert_eq!(plan.hook_actions[0], HookAction::DeleteIfRunnerIsGone(job_pod));
}
