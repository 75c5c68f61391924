//! Read-only questions to the board.

use std::collections::BTreeMap;

use super::{
    archive::Archive,
    lane::Lane,
    tracked::{JobKey, Tracked},
};
use crate::model::{JobFilter, JobState, KnownJob, PoolId, Signers};

pub(super) fn select(lanes: &BTreeMap<PoolId, Lane>, archive: &Archive, filter: JobFilter) -> Vec<KnownJob> {
    let counted = lanes.values().flat_map(Lane::jobs);
    let archived = archive.iter().map(|(_, job)| job);
    match filter {
        JobFilter::Id(id) => {
            let from: JobKey = (id, Signers::default());
            let counted = lanes.values().flat_map(|lane| lane.jobs.range(&from..).take_while(|(key, _)| key.0 == id));
            counted.map(|(_, job)| job.as_ref()).chain(archive.with_id(id)).map(known).collect()
        }
        JobFilter::Run(run) => counted.chain(archived).filter(|job| job.job.run == run).map(known).collect(),
        JobFilter::Counted => counted.map(known).collect(),
        JobFilter::Unmatched => archived.filter(|job| job.state == JobState::Queued).map(known).collect(),
    }
}

fn known(job: &Tracked) -> KnownJob {
    KnownJob {
        job: job.job.clone(),
        state: job.state.clone(),
        heard: Some(job.heard),
        released: job.released,
        started: job.started,
        ended: job.ended,
        runner: job.runner.clone(),
        pool: job.pool.clone(),
        set_aside: job.set_aside,
    }
}
