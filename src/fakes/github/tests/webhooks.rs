use bytes::Bytes;
use http::StatusCode;

use super::*;
use crate::fakes::github::hooks::signature;

struct Inbox(std::sync::mpsc::Receiver<Request<Bytes>>);

impl Inbox {
    fn answering(github: &GitHub, status: StatusCode) -> Self {
        let (sender, deliveries) = std::sync::mpsc::channel();
        github.add_hook(Hook::function("secret", move |request| {
            _ = sender.send(request);
            async move { status }
        }));
        Self(deliveries)
    }

    async fn take(&self) -> Vec<Request<Bytes>> {
        settle().await;
        self.0.try_iter().collect()
    }

    /// Each delivery as `action/status`.
    async fn events(&self) -> Vec<String> {
        let describe = |request: &Request<Bytes>| {
            let payload: Value = serde_json::from_slice(request.body()).unwrap();
            format!("{}/{}", payload["action"], payload["workflow_job"]["status"]).replace('"', "")
        };
        self.take().await.iter().map(describe).collect()
    }
}

#[test]
fn the_signature_matches_githubs_published_example() {
    assert_eq!(
        signature("It's a Secret to Everybody", b"Hello, World!").unwrap(),
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    );
}

#[tokio::test(start_paused = true)]
async fn a_gated_job_is_queued_twice_and_reported_by_the_second() {
    let github = github();
    let inbox = Inbox::answering(&github, StatusCode::ACCEPTED);
    let id = github.queue(job().gated().hosted());
    assert_eq!(inbox.events().await, ["queued/waiting", "waiting/waiting"]);
    assert_eq!(github.job(id).unwrap().reported_at(), None);
    github.approve(id);
    sleep(secs(1)).await;
    assert_eq!(inbox.events().await, ["queued/queued", "in_progress/in_progress", "completed/completed"]);
    assert!(github.job(id).unwrap().reported_by_webhook.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_refused_delivery_reports_nothing_and_is_not_retried() {
    let github = github();
    let inbox = Inbox::answering(&github, StatusCode::SERVICE_UNAVAILABLE);
    let id = github.queue(job());
    sleep(secs(3600)).await;
    assert_eq!((inbox.take().await.len(), github.stats().deliveries_failed), (1, 1));
    assert_eq!(github.job(id).unwrap().reported_at(), None);
}

#[tokio::test(start_paused = true)]
async fn a_duplicate_keeps_its_guid_and_a_form_is_signed_as_sent() {
    let github = github();
    let inbox = Inbox::answering(&github, StatusCode::ACCEPTED);
    github.configure(|settings| (settings.webhook_duplicates, settings.form_encoding) = (1.0, true));
    github.queue(job());
    let [first, second] = &inbox.take().await[..] else { panic!("there should be two deliveries") };
    assert_eq!(first.headers()["x-github-delivery"], second.headers()["x-github-delivery"]);
    assert!(first.body().starts_with(b"payload=%7B"));
    assert_eq!(first.headers()["x-hub-signature-256"], signature("secret", first.body()).unwrap());

    github.configure(|settings| settings.webhook_loss = 1.0);
    github.queue(job());
    assert_eq!((inbox.take().await.len(), github.stats().deliveries_dropped), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_partial_rerun_sends_new_completed_events_for_the_other_jobs() {
    let github = github();
    let ids = [(); 3].map(|()| github.queue(job().in_run(9)));
    assert!(ids.iter().all(|id| github.cancel(*id)));
    let inbox = Inbox::answering(&github, StatusCode::ACCEPTED);
    let again = github.rerun(ids[0]).unwrap();
    assert_eq!(inbox.events().await, ["completed/completed", "completed/completed", "queued/queued"]);
    let jobs = rest(&github, "GET", "repos/acme/web/actions/runs/9/jobs", TOKEN).await.json;
    assert_eq!([&jobs["total_count"], &jobs["jobs"][2]["id"], &jobs["jobs"][2]["run_attempt"]], [3, again, 2]);
}

#[tokio::test]
async fn a_hook_with_a_url_is_posted_to() {
    let (sender, mut events) = tokio::sync::mpsc::channel(1);
    let receive = async move |headers: HeaderMap| sender.send(headers["x-github-event"].clone()).await.unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/hook", axum::routing::post(receive))).into_future());

    let github = github();
    github.ping(github.add_hook(Hook::url(&url, "secret", None).unwrap()));
    assert_eq!(tokio::time::timeout(secs(60), events.recv()).await.unwrap().unwrap(), "ping");
}
