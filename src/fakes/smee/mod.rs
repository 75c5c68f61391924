//! A fake smee.io relay. Like the real one, it stores nothing, authenticates nobody, and re-serialises each body.

mod javascript;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, RawQuery, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::get;
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode, header};
pub use javascript::reserialise;
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at};

use super::Clock;

const MAX_BODY_BYTES: usize = 1 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// A subscriber that falls further behind is dropped.
const MAX_BACKLOG: usize = 4096;

/// Dropping it closes the port and every stream.
pub struct Smee {
    address: SocketAddr,
    subscribers: Subscribers,
    _server: JoinSet<io::Result<()>>,
}

/// Each subscriber's channel name, and its queue of data lines.
#[derive(Clone, Default)]
struct Subscribers(Arc<Mutex<Vec<Subscriber>>>);
type Subscriber = (String, mpsc::Sender<String>);

impl Smee {
    /// Serves on a free loopback port.
    pub async fn serve() -> io::Result<Self> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, subscribers) = (listener.local_addr()?, Subscribers::default());
        let new = move || async move { Redirect::temporary(&format!("http://{address}/{:016x}", fastrand::u64(..))) };
        let router = Router::new().route("/new", get(new)).route("/{channel}", get(subscribe).post(publish));
        let router = router.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(subscribers.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, subscribers, _server: server })
    }

    pub fn url(&self, channel: &str) -> String {
        format!("http://{}/{channel}", self.address)
    }

    pub fn subscribers(&self, channel: &str) -> usize {
        self.subscribers.lock().iter().filter(|(name, queue)| name == channel && !queue.is_closed()).count()
    }

    /// Ends every stream, as a restart of the service does.
    pub fn hang_up(&self) {
        self.subscribers.lock().clear();
    }

    /// Sends a frame with any data at all, as only a faulty relay would.
    pub fn send_raw(&self, channel: &str, data: &str) {
        self.subscribers.send(channel, data);
    }
}

impl Drop for Smee {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Subscribers {
    fn lock(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, channel: &str, data: &str) {
        self.lock().retain(|(name, queue)| name != channel || queue.try_send(data.into()).is_ok());
    }
}

async fn subscribe(
    State(subscribers): State<Subscribers>,
    Path(channel): Path<String>,
    headers: HeaderMap,
) -> Response {
    if !is_channel(&channel) {
        return StatusCode::BAD_REQUEST.into_response();
    }
    if headers.get(header::ACCEPT).is_none_or(|accept| accept != "text/event-stream") {
        return Html("<!doctype html><title>Webhook deliveries</title>").into_response();
    }
    let (sender, queue) = mpsc::channel(MAX_BACKLOG);
    subscribers.lock().push((channel, sender));
    let pings = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    let later = stream::unfold((queue, pings), |(mut queue, mut pings)| async {
        let frame = tokio::select! {
            biased;
            data = queue.recv() => format!("data: {}", data?),
            _ = pings.tick() => "event: ping\ndata: {}".into(),
        };
        Some((frame, (queue, pings)))
    });
    let frames = stream::iter(["event: ready\ndata: {}".to_owned()]).chain(later).enumerate();
    let frames = frames.map(|(id, frame)| Ok::<_, Infallible>(format!("id: {id}\n{frame}\n\n")));
    ([(header::CONTENT_TYPE, "text/event-stream"), (header::CONNECTION, "close")], Body::from_stream(frames))
        .into_response()
}

async fn publish(
    State(subscribers): State<Subscribers>,
    Path(channel): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: String,
) -> StatusCode {
    let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    if !text("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
        return StatusCode::UNSUPPORTED_MEDIA_TYPE;
    }
    let is_well_formed = is_channel(&channel)
        && text("x-github-delivery").is_none_or(|guid| is_uuid(&guid))
        && text("x-hub-signature-256").is_none_or(|it| it.strip_prefix("sha256=").is_some_and(|hex| is_hex(hex, 64)));
    let Some(body) = reserialise(&body).filter(|body| is_well_formed && body.starts_with('{')) else {
        return StatusCode::BAD_REQUEST;
    };

    let names = headers.keys().map(|name| name.as_str()).filter(|name| !["body", "query", "timestamp"].contains(name));
    let fields: String = names.map(|name| format!("{}:{},", Value::from(name), Value::from(text(name)))).collect();
    let query = query.unwrap_or_default();
    let query = url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| (name.into(), value.into()));
    let (query, now) = (Value::from(Map::from_iter(query)), Clock::system().wall().as_millisecond());
    subscribers.send(&channel, &format!(r#"{{{fields}"body":{body},"query":{query},"timestamp":{now}}}"#));
    StatusCode::OK
}

fn is_channel(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_hex(&text.replace('-', ""), 32)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
