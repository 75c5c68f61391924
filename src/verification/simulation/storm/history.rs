//! Compares history with GitHub's own record at the end of an episode.

use std::collections::BTreeMap;

use crate::{
    history::{Query, Runners},
    verification::simulation::World,
};

/// Fails if a job is stored twice or with another's runner. Returns how many jobs ran on our runners, and how many of
/// those are missing, as one can be if a crash or a fault hid it from every source.
pub async fn check(world: &World, jobs: &[u64]) -> (u64, u64) {
    let mut by_runner = BTreeMap::new();
    for test_cluster in &world.test_clusters {
        let mut query = Query { runners: Runners::Pools, ..Query::default() };
        let mut ids = Vec::new();
        loop {
            let page = test_cluster.options.history.jobs(&query, world.clock.wall()).await.unwrap();
            ids.extend(page.jobs.iter().filter_map(|job| job.id));
            by_runner.extend(page.jobs.into_iter().filter_map(|job| Some((job.runner?, job.id))));
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
        ids.sort_unstable();
        assert_eq!(ids.windows(2).find(|pair| pair[0] == pair[1]), None, "history has a job twice");
    }
    let ran = jobs.iter().filter_map(|job| Some((job.cast_signed(), world.github.job(*job)?.runner?)));
    let stored = Vec::from_iter(ran.map(|(job, runner)| (job, by_runner.get(&runner))));
    assert_eq!(stored.iter().find(|(job, id)| id.is_some_and(|id| id.is_some_and(|id| id != *job))), None);
    (stored.len() as u64, stored.iter().filter(|(_, id)| id.is_none()).count() as u64)
}
