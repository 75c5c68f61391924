//! One log line for each pod that ends, which outlives it for cost reports.

use jiff::Timestamp;

use super::PoolLoop;
use crate::{
    model::{PodStage, elapsed},
    scaling::plan::Departed,
};

impl PoolLoop {
    /// With `all`, it does not wait to hear of a job, because this loop is about to end.
    pub(super) fn log_usage(&mut self, all: bool, now: Timestamp) {
        self.seen.take_departed(all, now).for_each(log);
    }
}

fn log(Departed { pod, job, at }: Departed) {
    let usage = &pod.usage;
    let request = |resource: &str| usage.requests.get(resource).map(|thousandths| *thousandths as f64 / 1000.0);
    let others = usage.requests.iter().filter(|(resource, _)| !matches!(resource.as_str(), "cpu" | "memory"));
    let others: Vec<_> = others.map(|(resource, thousandths)| format!("{resource}={}", thousandths / 1000)).collect();
    let exit = if let PodStage::Exited(exit) = &pod.stage { Some(exit) } else { None };
    tracing::info!(
        runner = %pod.name,
        had_job = job.is_some(),
        repository = job.and_then(|job| job.repository.as_ref()).map(display),
        workflow = job.and_then(|job| job.workflow.as_deref()),
        job = job.and_then(|job| job.name.as_deref()),
        run_id = job.and_then(|job| job.run).map(|run| run.0),
        job_id = job.and_then(|job| job.id).map(|id| id.0),
        node = usage.node.as_deref(),
        cpu = request("cpu"),
        memory_bytes = usage.requests.get("memory").map(|thousandths| thousandths / 1000),
        other_requests = (!others.is_empty()).then(|| display(others.join(","))),
        created = %pod.created,
        started = usage.started.map(display),
        finished = usage.finished.map(display),
        seconds = elapsed(pod.created, usage.finished.unwrap_or(at)).as_secs(),
        exit_code = exit.and_then(|exit| exit.code),
        ending = exit.map(|exit| &*exit.detail),
        "a runner's pod ended"
    );
}
