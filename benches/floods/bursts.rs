//! Sends signed deliveries as fast as they are answered, alternately to Startline and to the baseline server.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::baseline::Baseline;
use crate::client::{Endpoint, JobDeliveries, USUAL_SIZE, on_own_thread};
use crate::controller::{Controller, Usage};
use crate::report::{Report, min_median_max};

const DELIVERIES: usize = 10_000;
/// No job ever leaves the queue, and this many rounds exactly reach the controller's limit on waiting jobs.
const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
pub struct Senders {
    pub count: usize,
    pub keep_connections: bool,
}

/// How a reverse proxy would connect.
pub const KEEP_ALIVE: Senders = Senders { count: 64, keep_connections: true };
const SENDER_MODES: [(&str, Senders); 3] = [
    ("64 keep-alive connections", KEEP_ALIVE),
    ("A connection each, 256 at once", Senders { count: 256, keep_connections: false }),
    ("A connection each, all at once", Senders { count: DELIVERIES, keep_connections: false }),
];

/// Counts of responses by status and body. Status 0 means no response, and the text is then the error.
#[derive(Default)]
pub struct Responses(BTreeMap<(u16, String), usize>);

struct Round {
    per_second: u64,
    cpu_each: Duration,
}

pub async fn measure(binary: &Path, report: &mut Report) {
    report.table(
        &format!("Bursts of {DELIVERIES} deliveries: the median of {ROUNDS} rounds, and their range"),
        &[
            "Senders",
            "Over",
            "Per second",
            "Baseline",
            "Ratio",
            "CPU each, baseline",
            "Responses",
            "Lost",
            "Peak memory",
        ],
    );
    for https in [false, true] {
        for (name, senders) in SENDER_MODES {
            let controller = Controller::start(binary, https).await;
            let baseline = Baseline::start(&controller.env, https).await;
            let (mut responses, mut ours, mut theirs) = (Responses::default(), Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                theirs.push(round(&baseline.port, &baseline.usage, senders, &mut Responses::default()).await);
                ours.push(round(&controller.port, &controller.usage, senders, &mut responses).await);
            }
            let lost = responses.with(202).saturating_sub(controller.waiting(responses.with(202)).await);
            let (peak, within_memory_target) = controller.usage.take_peak_mib();
            let [rate, their_rate] =
                [&ours, &theirs].map(|rounds| min_median_max(rounds.iter().map(|one| one.per_second)));
            let [cpu, their_cpu] =
                [&ours, &theirs].map(|rounds| min_median_max(rounds.iter().map(|one| one.cpu_each))[1]);
            let ranged = |[min, median, max]: [u64; 3]| format!("{median} ({min} to {max})");
            let cells = [
                name.into(),
                controller.port.name().into(),
                ranged(rate),
                ranged(their_rate),
                format!("{:.2}", rate[1] as f64 / their_rate[1] as f64),
                format!("{} µs, {} µs", cpu.as_micros(), their_cpu.as_micros()),
                responses.to_string(),
                lost.to_string(),
                format!("{peak} MiB"),
            ];
            report.row(
                &cells,
                responses.with(202) + responses.with(503) == ROUNDS * DELIVERIES && lost == 0 && within_memory_target,
            );
        }
    }
}

async fn round(port: &Endpoint, usage: &Usage, senders: Senders, responses: &mut Responses) -> Round {
    let jobs = JobDeliveries::like(json!({}), USUAL_SIZE);
    let requests: Vec<_> = (0..DELIVERIES).map(|_| jobs.next()).collect();
    let (started, cpu_before, accepted_before) = (Instant::now(), usage.cpu_time(), responses.with(202));
    send_all(port, senders, requests.into_iter(), responses).await;
    Round {
        per_second: ((responses.with(202) - accepted_before) as f64 / started.elapsed().as_secs_f64()) as u64,
        cpu_each: (usage.cpu_time() - cpu_before) / DELIVERIES as u32,
    }
}

pub async fn send_all(
    port: &Endpoint,
    senders: Senders,
    requests: impl Iterator<Item = Vec<u8>> + Send + 'static,
    responses: &mut Responses,
) {
    let (port, requests) = (port.clone(), Arc::new(Mutex::new(requests)));
    let sender = move |_| {
        let (port, requests) = (port.clone(), requests.clone());
        async move {
            let (mut connection, mut received) = (None, Vec::new());
            for request in std::iter::from_fn(|| requests.lock().unwrap().next()) {
                let response = port.request(&mut connection, &request).await;
                received.push(
                    response.map_or_else(|error| (0, error.to_string()), |response| (response.status, response.text)),
                );
                connection.take_if(|_| !senders.keep_connections);
            }
            received
        }
    };
    let received =
        on_own_thread(async move { JoinSet::from_iter((0..senders.count).map(sender)).join_all().await }).await;
    received.into_iter().flatten().for_each(|response| *responses.0.entry(response).or_default() += 1);
}

impl Responses {
    pub fn with(&self, status: u16) -> usize {
        self.0.iter().filter(|((own, _), _)| *own == status).map(|(_, count)| count).sum()
    }
}

impl std::fmt::Display for Responses {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let each = self.0.iter().map(|((status, text), count)| match status {
            0 => format!("{count} unanswered ({text})"),
            202 => format!("{count} × 202"),
            _ => format!("{count} × {status} ({text})"),
        });
        f.write_str(&each.collect::<Vec<_>>().join(", "))
    }
}
