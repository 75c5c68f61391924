//! ARC's calls to GitHub's scale-set API, in plain HTTP so that they share no code with Startline's client.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use startline::fakes::github::GitHub;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::test_env::TOKEN;

pub const OWNER: &str = "arc-listener";
/// ARC's listener exits on a 409, and its controller makes a new pod at once.
const RESTART: Duration = Duration::from_millis(300);

/// A client of the scale-set API, signed in as an administrator of `acme`.
#[derive(Clone)]
pub struct Service {
    http: Client,
    url: String,
    token: String,
}

impl Service {
    pub async fn sign_in(github: &GitHub) -> Self {
        let (http, web) =
            (Client::builder().no_proxy().tls_certs_only([]).user_agent("arc").build().unwrap(), github.url());
        let request = http.post(format!("{web}/api/v3/orgs/acme/actions/runners/registration-token"));
        let (_, registration) = send(request.bearer_auth(TOKEN), &Value::Null).await;
        let request = http.post(format!("{web}/api/v3/actions/runner-registration"));
        let request = request.header("authorization", format!("RemoteAuth {}", text(&registration["token"])));
        let (_, admin) = send(request, &json!({"url": format!("{web}/acme"), "runner_event": "register"})).await;
        Self {
            url: text(&admin["url"]).trim_end_matches('/').to_owned(),
            token: text(&admin["token"]).to_owned(),
            http,
        }
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let separator = if path.contains('?') { '&' } else { '?' };
        let url = format!("{}/_apis/{path}{separator}api-version=6.0-preview", self.url);
        send(self.http.request(method, url).bearer_auth(&self.token), &body).await
    }

    async fn on_sets(&self, method: Method, rest: &str, body: Value) -> (u16, Value) {
        self.call(method, &format!("runtime/runnerscalesets{rest}"), body).await
    }

    /// Returns the id of the scale set with this name in the default runner group, creating it if needed.
    pub async fn find_or_create(&self, name: &str) -> u64 {
        let (_, found) = self.on_sets(Method::GET, &format!("?runnerGroupId=1&name={name}"), Value::Null).await;
        if let Some(id) = found["value"][0]["id"].as_u64() {
            return id;
        }
        let new = json!({"name": name, "runnerGroupId": 1, "labels": [{"type": "System", "name": name}]});
        self.on_sets(Method::POST, "", new).await.1["id"].as_u64().unwrap()
    }

    pub async fn delete_scale_set(&self, id: &str) -> bool {
        self.on_sets(Method::DELETE, &format!("/{id}"), Value::Null).await.0 == 204
    }

    /// Returns the runner's id and configuration.
    pub async fn register(&self, scale_set: &str, name: &str) -> Option<(u64, String)> {
        let path = format!("/{scale_set}/generatejitconfig");
        let (_, made) = self.on_sets(Method::POST, &path, json!({"name": name, "workFolder": "_work"})).await;
        Some((made["runner"]["id"].as_u64()?, text(&made["encodedJITConfig"]).to_owned()))
    }

    /// Returns false if GitHub refuses because the runner has a job.
    pub async fn deregister(&self, id: &str) -> bool {
        let path = format!("distributedtask/pools/0/agents/{id}");
        self.call(Method::DELETE, &path, Value::Null).await.0 == 204
    }
}

async fn send(request: RequestBuilder, body: &Value) -> (u16, Value) {
    let answer = request.header("content-type", "application/json").body(body.to_string()).send().await.unwrap();
    (answer.status().as_u16(), serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap_or_default())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// One scale set's listener pod.
pub struct Listener {
    assigned: Arc<Mutex<Option<u64>>>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Listener {
    pub fn start(service: &Service, scale_set: &str, capacity: u64) -> Self {
        let (service, sessions) = (service.clone(), format!("/{scale_set}/sessions"));
        let (assigned, stop) = (Arc::new(Mutex::new(None)), CancellationToken::new());
        let (report, stopped) = (assigned.clone(), stop.clone());
        let task = tokio::spawn(async move {
            while !stopped.is_cancelled() {
                if let (200, session) = service.on_sets(Method::POST, &sessions, json!({"ownerName": OWNER})).await {
                    stopped.run_until_cancelled(poll(&service.http, &session, capacity, &report)).await;
                    *report.lock().unwrap() = None;
                    let own = format!("{sessions}/{}", text(&session["sessionId"]));
                    service.on_sets(Method::DELETE, &own, Value::Null).await;
                }
                stopped.run_until_cancelled(tokio::time::sleep(RESTART)).await;
            }
        });
        Self { assigned, stop, task }
    }

    /// GitHub's count of waiting and running jobs, while the listener holds the session.
    pub fn assigned(&self) -> Option<u64> {
        *self.assigned.lock().unwrap()
    }

    /// Imitates SIGTERM, on which the listener closes its session.
    pub async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }
}

async fn poll(http: &Client, session: &Value, capacity: u64, report: &Mutex<Option<u64>>) {
    let (queue, token) = (text(&session["messageQueueUrl"]), text(&session["messageQueueAccessToken"]));
    let record_statistics =
        |message: &Value| *report.lock().unwrap() = message["statistics"]["totalAssignedJobs"].as_u64();
    record_statistics(session);
    loop {
        let request = http.get(queue).bearer_auth(token).header("accept", "application/json; api-version=6.0-preview");
        match send(request.header("x-scalesetmaxcapacity", capacity), &Value::Null).await {
            (200, message) => {
                record_statistics(&message);
                send(http.delete(format!("{queue}/{}", message["messageId"])).bearer_auth(token), &Value::Null).await;
            }
            (202, _) => {}
            _ => return,
        }
    }
}
