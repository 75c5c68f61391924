//! Unauthenticated clients flood the webhook port while valid deliveries keep arriving.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, interval, sleep, timeout};

use crate::client::{Endpoint, JobDeliveries, USUAL_SIZE, head, on_own_thread};
use crate::controller::Controller;
use crate::report::{Report, millis, min_median_max};
use crate::test_env::job;

/// Longer than the receiver waits for a request's headers.
const FLOOD_TIME: Duration = Duration::from_secs(12);
const RECOVERY_TIME: Duration = Duration::from_secs(2);
const DELIVERY_INTERVAL: Duration = Duration::from_millis(100);
const TARGET: Duration = Duration::from_secs(2);
/// When clients far outnumber the receiver's 1,024 connection slots, valid deliveries queue behind them. The target is
/// then GitHub's own timeout.
const TARGET_WHEN_QUEUED: Duration = Duration::from_secs(10);
const WRONG_SIGNATURE: &[u8] = &[0; 32];

static LARGE_BODY: LazyLock<Vec<u8>> = LazyLock::new(|| vec![b' '; 25_000_000]);

#[derive(Clone, Copy)]
enum BadClient {
    Large,
    Silent,
    TricklesHeaders,
    TricklesBody,
    /// Sends as many header and body bytes as the receiver buffers for one connection, then stalls.
    FillsBuffers,
}

type ClientMix = &'static [(usize, BadClient)];

const CLIENT_MIXES: [(&str, ClientMix); 4] = {
    use BadClient::*;
    [
        ("200 wrongly signed 25 MB bodies", &[(200, Large)]),
        (
            "1,000 that trickle or stall",
            &[(250, Silent), (250, TricklesHeaders), (250, TricklesBody), (250, FillsBuffers)],
        ),
        ("1,000 that fill buffers, and 200 large bodies", &[(1000, FillsBuffers), (200, Large)]),
        (
            "4,000 that trickle or stall",
            &[(1000, Silent), (1000, TricklesHeaders), (1000, TricklesBody), (1000, FillsBuffers)],
        ),
    ]
};

pub async fn measure(binary: &Path, report: &mut Report) {
    report.table(
        "Floods by bad clients, one after another on one process",
        &[
            "Bad clients",
            "Over",
            "Bad requests answered or dropped",
            "Good deliveries accepted",
            "During: median, slowest",
            "After: slowest",
            "A job ran meanwhile",
            "Memory: peak, after",
        ],
    );
    for https in [false, true] {
        let controller = Controller::start(binary, https).await;
        controller.env.deliver_to(&controller.serve);
        controller.add_pool("working", json!({})).await;
        for (name, clients) in CLIENT_MIXES {
            measure_mix(&controller, name, clients, report).await;
        }
    }
}

async fn measure_mix(controller: &Controller, name: &str, clients: ClientMix, report: &mut Report) {
    let Controller { port, usage, env, .. } = controller;
    let flood = on_own_thread(run_bad_clients(port.clone(), clients));
    let during = on_own_thread(deliver_for(port.clone(), FLOOD_TIME));
    sleep(FLOOD_TIME / 4).await;
    let job_ran = timeout(FLOOD_TIME * 3 / 4, env.until_succeeded(&env.queue(1, job("working")))).await.is_ok();
    let bad_requests = flood.await;
    let after = on_own_thread(deliver_for(port.clone(), RECOVERY_TIME));
    let (during, after) = (during.await, after.await);

    let sent = during.len() + after.len();
    let accepted = during.iter().chain(&after).filter(|(accepted, _)| *accepted).count();
    let [[_, median, slowest], [.., slowest_after]] =
        [during, after].map(|all| min_median_max(all.iter().map(|one| one.1)));
    let (peak, within_memory_target) = usage.take_peak_mib();
    let cells = [
        name.into(),
        port.name().into(),
        bad_requests.to_string(),
        format!("{accepted} of {sent}"),
        format!("{}, {}", millis(median), millis(slowest)),
        millis(slowest_after),
        if job_ran { "yes" } else { "no" }.into(),
        format!("{peak} MiB, {} MiB", usage.resident_mib()),
    ];
    let target = if clients.iter().map(|(count, _)| count).sum::<usize>() > 2048 { TARGET_WHEN_QUEUED } else { TARGET };
    report.row(
        &cells,
        accepted == sent && slowest <= target && slowest_after <= TARGET && job_ran && within_memory_target,
    );
}

/// Sends valid deliveries at a fixed rate, each on a new connection.
/// Returns whether each was accepted, and its latency.
async fn deliver_for(port: Endpoint, time: Duration) -> Vec<(bool, Duration)> {
    let (jobs, mut ticks, mut sent) = (JobDeliveries::like(json!({}), USUAL_SIZE), interval(DELIVERY_INTERVAL), vec![]);
    for _ in 0..time.div_duration_f32(DELIVERY_INTERVAL) as usize {
        let (port, request, due) = (port.clone(), jobs.next(), ticks.tick().await);
        sent.push(tokio::spawn(async move {
            (port.request(&mut None, &request).await.is_ok_and(|response| response.status == 202), due.elapsed())
        }));
    }
    join_all(sent).await.into_iter().map(Result::unwrap).collect()
}

/// Each client reconnects as soon as it is answered or dropped. Returns how many times that happened.
async fn run_bad_clients(port: Endpoint, clients: ClientMix) -> usize {
    let (end, attempts) = (Instant::now() + FLOOD_TIME, Arc::new(AtomicUsize::new(0)));
    for client in clients.iter().flat_map(|(count, client)| std::iter::repeat_n(*client, *count)) {
        let (port, attempts) = (port.clone(), attempts.clone());
        tokio::spawn(async move {
            loop {
                client.send_request(&port).await.ok();
                attempts.fetch_add(1, Ordering::Relaxed);
                tokio::task::yield_now().await;
            }
        });
    }
    tokio::time::sleep_until(end).await;
    attempts.load(Ordering::Relaxed)
}

impl BadClient {
    async fn send_request(self, port: &Endpoint) -> io::Result<()> {
        let declared = LARGE_BODY.len();
        let (opening, body) = match self {
            Self::Silent => return port.dial().await?.read_u8().await.map(drop),
            Self::TricklesHeaders => return trickle(port, b"POST /webhook HTTP/1.1\r\nX-Filler: ").await,
            Self::TricklesBody => return trickle(port, &head(declared, WRONG_SIGNATURE, "")).await,
            Self::Large => (head(declared, WRONG_SIGNATURE, ""), &LARGE_BODY[..]),
            Self::FillsBuffers => (
                head(declared, WRONG_SIGNATURE, &format!("X-Filler: {}\r\n", "a".repeat(15_500))),
                &LARGE_BODY[..48 << 10],
            ),
        };
        let mut connection = port.connect().await?;
        connection.send(&opening).await?;
        connection.send(body).await?;
        connection.read_response().await.map(drop)
    }
}

async fn trickle(port: &Endpoint, opening: &[u8]) -> io::Result<()> {
    let mut connection = port.connect().await?;
    connection.send(opening).await?;
    while timeout(Duration::from_millis(500), connection.read_response()).await.is_err() {
        connection.send(b"a").await?;
    }
    Ok(())
}
