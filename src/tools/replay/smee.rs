//! Listens to a smee channel: a stream of server-sent events, one for each request that anyone posts to it.

use std::{
    fmt, io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream::BoxStream};
use http::header;
use jiff::Timestamp;
use reqwest::{Client, redirect::Policy};
use sse_stream::{Sse, SseByteStream};
use tokio::time::{sleep, timeout};
use url::Url;

use super::{diagnostic, documents::RawObject, message::Message};
use crate::{
    clock::Clock,
    model::Diagnostic,
    webhook::client::{cause, client_for, redact_url},
};

/// smee takes bodies of up to 1 MiB.
pub(super) const MAX_FRAME_BYTES: usize = 4 << 20;
/// smee sends a keep-alive every 30 s.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
/// The delays are short, because smee does not keep messages for a disconnected client.
pub(super) const RECONNECT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(10))
    .without_max_times();
const EVENT_STREAM: &str = "text/event-stream";

type Frames = BoxStream<'static, Result<Sse, String>>;

#[derive(Debug, PartialEq, Eq)]
pub enum ChannelEvent {
    Connected,
    Disconnected(String),
    Skipped(&'static str),
    Delivery { at: Timestamp, message: Message },
}

pub struct Channel {
    client: Client,
    url: Url,
    clock: Clock,
    frames: Option<Frames>,
    has_connected: bool,
    /// `None` until the first connection attempt, which is not delayed.
    backoff: Option<ExponentialBackoff>,
}

impl Channel {
    pub fn new(url: Url, ca_file: Option<&Path>, clock: Clock) -> Result<Self, Diagnostic> {
        let client = client_for(&url, ca_file, same_origin_redirect)?;
        Ok(Self { client, url, clock, frames: None, has_connected: false, backoff: None })
    }

    /// Returns the next event, reconnecting as needed. Fails only if the URL has never worked and is clearly no
    /// channel.
    pub(super) async fn next(&mut self) -> Result<ChannelEvent, Diagnostic> {
        loop {
            let Some(frames) = &mut self.frames else { return self.connect().await };
            let frame = match frames.next().await.unwrap_or_else(|| Err("the relay hung up".into())) {
                Ok(frame) => frame,
                Err(reason) => {
                    self.frames = None;
                    return Ok(ChannelEvent::Disconnected(reason));
                }
            };
            // `ready` does not reset the backoff, because a broken relay may send it and then disconnect.
            if frame.event.as_deref() != Some("ready") {
                self.backoff = Some(RECONNECT_BACKOFF.build());
            }
            if let (None | Some("message"), Some(data)) = (frame.event.as_deref(), frame.data) {
                return Ok(read_frame(&data, self.clock.wall()));
            }
        }
    }

    async fn connect(&mut self) -> Result<ChannelEvent, Diagnostic> {
        match self.backoff.as_mut().and_then(Iterator::next) {
            Some(delay) => sleep(delay).await,
            None => self.backoff = Some(RECONNECT_BACKOFF.build()),
        }
        let request = self.client.get(self.url.clone()).header(header::ACCEPT, EVENT_STREAM).send();
        let response = match timeout(RESPONSE_TIMEOUT, request).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => return Ok(ChannelEvent::Disconnected(cause(&error))),
            Err(_) => return Ok(ChannelEvent::Disconnected("no answer in time".into())),
        };
        let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
        if !status.is_success() || !kind.is_some_and(|kind| kind.as_bytes().starts_with(EVENT_STREAM.as_bytes())) {
            let reason = format!("it answered {status} without an event stream");
            if self.has_connected || matches!(status.as_u16(), 408 | 429 | 500..) {
                return Ok(ChannelEvent::Disconnected(reason));
            }
            let fix = "give --smee the channel's whole URL, such as https://smee.io/AbCd1234";
            return Err(diagnostic(format!("{self} is not a smee channel: {reason}"), fix));
        }
        // `/new` redirects to a different channel each time, so reconnect to the one that it gave us.
        self.url.set_path(response.url().path());
        self.has_connected = true;
        self.frames = Some(frames(response.bytes_stream().map(|chunk| chunk.map_err(|error| cause(&error)))));
        Ok(ChannelEvent::Connected)
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&redact_url(&self.url))
    }
}

fn same_origin_redirect() -> Policy {
    Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    })
}

/// Parses server-sent events. The parser has no limits, so this adds a maximum frame size and an idle timeout.
pub(super) fn frames(chunks: impl Stream<Item = Result<Bytes, String>> + Send + 'static) -> Frames {
    let since_last_frame = Arc::new(AtomicUsize::new(0));
    let bounded =
        futures::stream::unfold((chunks.boxed(), since_last_frame.clone()), |(mut chunks, pending_bytes)| async {
            let chunk = if pending_bytes.load(Ordering::Relaxed) > MAX_FRAME_BYTES {
                Err("a message is larger than 4 MiB".into())
            } else {
                let timed_out = |_| Some(Err(format!("no data for {} s", IDLE_TIMEOUT.as_secs())));
                timeout(IDLE_TIMEOUT, chunks.next()).await.unwrap_or_else(timed_out)?
            };
            pending_bytes.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Ordering::Relaxed);
            Some((chunk.map_err(io::Error::other), (chunks, pending_bytes)))
        });
    let frames = SseByteStream::new(bounded).map(move |frame| {
        since_last_frame.store(0, Ordering::Relaxed);
        frame.map_err(|error| match error {
            sse_stream::Error::Body(cause) => cause.to_string(),
            other => other.to_string(),
        })
    });
    frames.boxed()
}

/// `data` is a JSON object with the request's headers, plus `body` and `timestamp`.
pub fn read_frame(data: &str, now: Timestamp) -> ChannelEvent {
    let Some(fields) = RawObject::parse(data) else { return ChannelEvent::Skipped("it is not a JSON object") };
    if fields.value("content-type").is_some_and(|kind: String| kind.contains("x-www-form-urlencoded")) {
        return ChannelEvent::Skipped("a form's signature does not survive smee; set the hook's content type to JSON");
    }
    // Keep the raw text. Parsing and serialising it again could change the bytes that GitHub signed.
    let Some(body) = fields.raw("body").filter(|body| body.starts_with('{')) else {
        return ChannelEvent::Skipped("its body is missing or is not a JSON object");
    };
    let at = fields.value("timestamp").and_then(|at| Timestamp::from_millisecond(at).ok()).unwrap_or(now);
    ChannelEvent::Delivery { at, message: Message::new(fields.strings(), body.into()) }
}
