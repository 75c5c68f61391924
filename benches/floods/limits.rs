//! Correctly signed deliveries that exceed a limit on size, depth or number.

use std::path::Path;

use serde_json::json;
use tokio::time::Instant;

use crate::bursts::{KEEP_ALIVE, Responses, send_all};
use crate::client::{JobDeliveries, head, signed};
use crate::controller::Controller;
use crate::report::{Report, millis, min_median_max};

const DISTINCT_IDS: usize = 200_000;
const TRIES: usize = 5;

pub async fn measure(binary: &Path, report: &mut Report) {
    oversized(binary, report).await;
    endless_ids(binary, report).await;
}

async fn oversized(binary: &Path, report: &mut Report) {
    report.table("One delivery beyond a limit", &["Delivery", "Response", "Median time, with sending", "Peak memory"]);
    let controller = Controller::start(binary, false).await;
    let nested = |depth| signed(format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)).as_bytes());
    let labelled = |count| JobDeliveries::like(json!({"labels": vec!["a"; count]}), 0).next();
    for (name, request, expected) in [
        ("Nested 65 deep", nested(64), 400),
        ("Nested 12 million deep (24 MB)", nested(12_000_000), 400),
        ("101 labels", labelled(101), 400),
        ("6 million labels (24 MB)", labelled(6_000_000), 400),
        ("Declares 26 MiB", head(26 << 20, &[], ""), 413),
        ("100 KB of headers", head(0, &[], &format!("X-Filler: {}\r\n", "a".repeat(100_000))), 431),
    ] {
        let mut tries = Vec::new();
        for _ in 0..TRIES {
            let started = Instant::now();
            tries.push((controller.port.request(&mut None, &request).await.unwrap(), started.elapsed()));
        }
        let ([_, median, _], (response, _)) = (min_median_max(tries.iter().map(|(_, took)| *took)), &tries[0]);
        let (peak, within_memory_target) = controller.usage.take_peak_mib();
        let cells =
            [name.into(), format!("{} {}", response.status, response.text), millis(median), format!("{peak} MiB")];
        report.row(&cells, tries.iter().all(|(response, _)| response.status == expected) && within_memory_target);
    }
}

async fn endless_ids(binary: &Path, report: &mut Report) {
    let columns = ["Jobs", "Responses", "Per second", "Waiting afterwards", "Peak memory: first half, second half"];
    report.table(&format!("{DISTINCT_IDS} distinct jobs that never end"), &columns);
    // Each of these characters takes four bytes in UTF-8.
    let longest = "𝕏".repeat(300);
    let labels: Vec<_> = (0..10).map(|number| format!("{number}{longest}")).collect();
    for (name, fields, matches_pool) in [
        ("For a pool", json!({}), true),
        ("For a pool, with the longest names", json!({"name": longest, "workflow_name": longest}), true),
        ("For no pool, with long labels", json!({"labels": labels}), false),
    ] {
        let (controller, mut responses, started) =
            (&Controller::start(binary, false).await, Responses::default(), Instant::now());
        let mut peaks = Vec::new();
        for _ in 0..2 {
            let jobs = JobDeliveries::like(fields.clone(), 0);
            send_all(&controller.port, KEEP_ALIVE, (0..DISTINCT_IDS / 2).map(move |_| jobs.next()), &mut responses)
                .await;
            peaks.push(controller.usage.take_peak_mib());
        }
        let per_second = DISTINCT_IDS as f64 / started.elapsed().as_secs_f64();
        let expected = if matches_pool { responses.with(202) } else { 0 };
        let waiting = controller.waiting(expected).await;
        let memory = format!("{} MiB, {} MiB", peaks[0].0, peaks[1].0);
        let cells = [name.into(), responses.to_string(), format!("{per_second:.0}"), waiting.to_string(), memory];
        let all_answered = responses.with(202) + responses.with(503) == DISTINCT_IDS;
        report.row(
            &cells,
            all_answered && waiting == expected && peaks.iter().all(|(_, within_memory_target)| *within_memory_target),
        );
    }
}
