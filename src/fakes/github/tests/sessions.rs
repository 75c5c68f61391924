use super::*;

#[tokio::test(start_paused = true)]
async fn jobs_are_assigned_only_during_a_poll_and_up_to_its_capacity() {
    let github = github();
    let mut listener = Listener::new(&github, "linux").await;
    let (first, second) = (github.queue(job()), github.queue(job()));
    let began = Instant::now();
    assert_eq!((listener.poll(0).await.status, began.elapsed()), (202, secs(50)));
    assert_eq!(github.job(first).unwrap().reported_at(), None);

    let reply = listener.poll(1).await;
    assert_eq!((reply.kinds(), reply.assigned()), (vec!["JobAssigned".into()], 1));
    assert!(github.job(first).unwrap().reported_by_scale_set.is_some());
    assert_eq!(github.job(second).unwrap().state, JobState::Queued);

    assert_eq!(listener.poll(9).await.assigned(), 2);
    assert_eq!(github.job(github.queue(job())).unwrap().state, JobState::Queued, "there is room, but no poll");
}

#[tokio::test(start_paused = true)]
async fn a_job_goes_only_where_scope_group_and_labels_all_fit() {
    let github = github();
    github.set_group(Group::named("Default").only(&["acme/web", "acme/site", "other/web"]));
    github.make_public("acme/site");
    let mut listener = Listener::new(&github, "linux").await;
    for repository in ["other/web", "acme/api", "acme/site"] {
        github.queue(Job::new(repository, &["linux"]));
    }
    for unmatched in
        [Job::new("acme/web", &["linux", "gpu"]), Job::new("acme/web", &[]), job().in_group("big"), job().gated()]
    {
        github.queue(unmatched);
    }
    let fits = github.queue(Job::new("Acme/Web", &["LINUX"]));
    assert_eq!(listener.poll(9).await.assigned(), 1);
    assert_eq!(github.job(fits).unwrap().state, JobState::Assigned);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_poll_is_assigned_jobs_only_if_polls_linger() {
    for (linger, state) in [(false, JobState::Queued), (true, JobState::Assigned)] {
        let github = github();
        github.configure(|settings| settings.abandoned_polls_linger = linger);
        Listener::new(&github, "linux").await.hold_poll(5).await.abort();
        settle().await;
        assert_eq!(github.job(github.queue(job())).unwrap().state, state);
        sleep(secs(50)).await;
        assert_eq!(github.job(github.queue(job())).unwrap().state, JobState::Queued);
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_scale_sets_offered_a_job_only_one_acquires_it() {
    let github = github();
    github.configure(|settings| settings.back_end = BackEnd::Acquire);
    let (east, west) = (Listener::new(&github, "east").await, Listener::new(&github, "west").await);
    let polls = [east.hold_poll(1).await, west.hold_poll(1).await];
    let id = github.queue(job());
    for ((listener, poll), won) in [west, east].into_iter().zip(polls).zip([1, 0]) {
        let request = json!([poll.await.unwrap().items()[0]["runnerRequestId"]]);
        let path = format!("runtime/runnerscalesets/{}/acquirejobs", listener.set);
        assert_eq!(listener.service("POST", &path, &listener.admin, request.clone()).await.status, 401);
        assert_eq!(listener.service("POST", &path, &listener.queue_token(), request).await.json["count"], won);
    }
    assert_eq!(github.job(id).unwrap().scale_set.unwrap(), "west");
}

#[tokio::test(start_paused = true)]
async fn an_unserved_assignment_is_cancelled_and_made_again() {
    let github = github();
    github.configure(|settings| settings.after_last_assignment = AfterLastAssignment::Stranded);
    let mut listener = Listener::new(&github, "linux").await;
    let id = github.queue(job());
    let (began, mut received) = (Instant::now(), Vec::new());
    while began.elapsed() < secs(1300) {
        let reply = listener.poll(1).await;
        if reply.status == 200 {
            received.extend(reply.items().iter().map(|item| item["result"].as_str().unwrap_or("assigned").to_owned()));
        }
    }
    assert_eq!(received, ["assigned", "canceled"].repeat(3));
    assert_eq!(github.job(id).unwrap().state, JobState::Queued);
}

#[tokio::test(start_paused = true)]
async fn an_orphaned_session_blocks_for_ninety_seconds_and_its_messages_come_again() {
    let github = github();
    let mut first = Listener::new(&github, "linux").await;
    github.queue(job());
    let message = first.poll(1).await.json["messageId"].clone();

    let mut second = first.clone();
    sleep(secs(89)).await;
    second.open().await.assert_exception(409, "RunnerScaleSetSessionConflictException");
    sleep(secs(2)).await;
    assert_eq!(second.open().await.assigned(), 1);
    assert_eq!(second.poll(1).await.json["messageId"], message);
    assert_eq!((second.acknowledge().await, second.acknowledge().await), (204, 404));

    first.poll(1).await.assert_exception(400, "RunnerScaleSetSessionExpiredException");
    github.configure(|settings| settings.session_loss = SessionLoss::Dropped);
    assert_eq!(first.poll(1).await.status, 401);
    first.on_session("PATCH").await.assert_exception(404, "RunnerAdminException");
}

#[tokio::test(start_paused = true)]
async fn a_successor_deletes_the_session_only_if_allowed() {
    let github = github();
    let mut listener = Listener::new(&github, "linux").await;
    listener.sign_in().await;
    for (allowed, status, open) in [(false, 403, 1), (true, 204, 0)] {
        github.configure(|settings| settings.successor_may_delete_session = allowed);
        assert_eq!((listener.on_session("DELETE").await.status, github.stats().open_sessions), (status, open));
    }
}

#[tokio::test(start_paused = true)]
async fn each_token_works_only_on_its_own_endpoints_and_expires() {
    let github = github();
    github.configure(|settings| (settings.queue_token_ttl, settings.admin_token_ttl) = (secs(20), secs(40)));
    let mut listener = Listener::new(&github, "linux").await;
    for wrong in [TOKEN, &listener.queue_token()] {
        assert_eq!(listener.service("GET", "runtime/runnerscalesets", wrong, Value::Null).await.status, 401);
    }
    assert_eq!(rest(&github, "GET", "orgs/acme/actions/runners", &listener.admin).await.status, 401);
    sleep(secs(21)).await;
    assert_eq!((listener.poll(1).await.status, listener.on_session("PATCH").await.status), (401, 200));
    sleep(secs(20)).await;
    listener.on_session("PATCH").await.assert_exception(401, "InvalidTokenException");
}

#[tokio::test(start_paused = true)]
async fn messages_wait_while_held_back_and_come_in_batches_of_fifty() {
    let github = github();
    github.configure(|settings| settings.hold_messages = true);
    let poll = Listener::new(&github, "linux").await.hold_poll(100).await;
    (0..60).for_each(|_| _ = github.queue(job()));
    sleep(secs(10)).await;
    assert!(!poll.is_finished());
    github.configure(|settings| settings.hold_messages = false);
    let reply = poll.await.unwrap();
    assert_eq!((reply.items().len(), reply.assigned()), (50, 60));
}

#[tokio::test(start_paused = true)]
async fn a_late_message_does_not_count_later_jobs() {
    let github = github();
    github.configure(|settings| settings.message_delay = Delay::of(secs(30)));
    let poll = Listener::new(&github, "linux").await.hold_poll(9).await;
    let began = Instant::now();
    github.queue(job());
    sleep(secs(10)).await;
    github.queue(job());
    assert_eq!((poll.await.unwrap().assigned(), began.elapsed()), (1, secs(30)));
}

#[tokio::test(start_paused = true)]
async fn the_count_can_be_wrong_in_both_directions() {
    let github = github();
    let mut listener = Listener::new(&github, "linux").await;
    github.configure(|settings| settings.assigned_overcount = 3);
    github.queue(job());
    let reply = listener.poll(3).await;
    assert_eq!((reply.assigned(), reply.string("body")), (3, String::new()), "the overcount fills the capacity");

    github.configure(|settings| settings.zero_beside_assignment = 1.0);
    let reply = listener.poll(4).await;
    assert_eq!((reply.assigned(), reply.items().len()), (0, 1));

    github.configure(|settings| settings.unannounced_assignments = 1.0);
    let silent = github.queue(job());
    assert_eq!((listener.poll(5).await.status, github.job(silent).unwrap().state), (202, JobState::Assigned));
    assert_eq!(listener.on_set("GET", "", Value::Null).await.assigned(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_corrupted_message_reports_nothing_and_is_redelivered() {
    for effect in [Effect::AnswerLost, Effect::Malformed, Effect::Truncated, Effect::Empty] {
        let github = github();
        let mut listener = Listener::new(&github, "linux").await;
        github.inject(Fault::on(Operation::Poll, effect).times(1));
        let id = github.queue(job());
        assert!(listener.poll(1).await.json.is_null());
        assert_eq!(github.job(id).unwrap().reported_at(), None);
        assert_eq!(listener.poll(1).await.kinds(), ["JobAssigned"]);
    }
}

#[tokio::test(start_paused = true)]
async fn deleting_a_scale_set_ends_its_poll_and_frees_its_jobs() {
    let github = github();
    let mut listener = Listener::new(&github, "linux").await;
    let id = github.queue(job());
    listener.poll(1).await;
    listener.register("offline").await;
    let poll = listener.hold_poll(1).await;
    assert_eq!(listener.on_set("DELETE", "", Value::Null).await.status, 204);
    poll.await.unwrap().assert_exception(404, "RunnerScaleSetNotFoundException");
    assert_eq!((github.job(id).unwrap().state, github.runners()), (JobState::Queued, vec![]));
}

#[tokio::test(start_paused = true)]
async fn an_old_server_drops_labels_and_sends_a_byte_order_mark() {
    let github = github();
    let listener = Listener::new(&github, "linux").await;
    github.configure(|settings| (settings.drop_extra_labels, settings.byte_order_mark) = (true, true));
    let labels = json!([{"type": "System", "name": "linux"}, {"type": "System", "name": "x64"}]);
    let reply = listener.on_set("PATCH", "", json!({"labels": labels})).await;
    assert!(reply.status == 200 && reply.text.starts_with("\u{feff}{"));
    assert_eq!(github.scale_set("linux").unwrap().labels, ["linux"]);
}
