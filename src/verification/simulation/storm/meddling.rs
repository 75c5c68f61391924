//! The faults in which someone edits Startline's own objects, in the cluster or at GitHub.

use fastrand::Rng;
use serde_json::json;

use super::config::{SECOND_GROUP, pick};
use crate::{
    cluster::pod::{BUSY_LABEL, POOL_ID_LABEL},
    fakes::cluster::Resource,
    verification::simulation::{
        TestCluster, World,
        edits::{PDB, PINNING, name_of},
        test_cluster::NAMESPACE,
    },
};

const COPY: &str = "a-copy";
const RENAMED_GROUP: &str = "Renamed";

pub async fn in_cluster(world: &World, test_cluster: &TestCluster, pool: &str, rng: &mut Rng) {
    let Some(map) = test_cluster.config_map(pool) else { return };
    // If no controller sees the ConfigMap go, what only it holds is lost. The manual says so.
    let stored = test_cluster.checkpoint(pool);
    let can_be_rebuilt = stored["replaced"].is_null()
        && stored["mayHaveUncountedJobs"].is_null()
        && stored["location"]["groupId"] == 1
        && test_cluster.pods_have_both_owners(pool);
    let note = match rng.u8(..6) {
        0 if can_be_rebuilt => {
            test_cluster.delete_config_map(name_of(&map)).await;
            "the state ConfigMap is deleted"
        }
        1 if can_be_rebuilt => {
            test_cluster.edit_config_map(name_of(&map), json!({ "data": { "record": "{" } })).await;
            "the state ConfigMap is damaged"
        }
        2 => {
            test_cluster.create_config_map_from(&map, COPY).await;
            "the state ConfigMap is copied"
        }
        3 => {
            test_cluster.pdbs().delete(PDB, &Default::default()).await.ok();
            "the PDB is deleted"
        }
        _ => {
            let (field, key) =
                pick(rng, &[("labels", BUSY_LABEL), ("labels", POOL_ID_LABEL), ("annotations", PINNING.0)]);
            for pod in test_cluster.pods(pool).into_iter().filter(|_| rng.bool()).collect::<Vec<_>>() {
                test_cluster.remove_from_pod(&pod, field, key).await;
            }
            key
        }
    };
    world.trace.note("test", format!("meddling with {pool}: {note}"));
}

pub async fn with_scale_set(world: &World, test_cluster: &TestCluster, (pool, scale_set): (&str, &str), rng: &mut Rng) {
    let group = pick(rng, &["Default", SECOND_GROUP]);
    match rng.u8(..6) {
        0..=2 => {
            let object = test_cluster.cluster.get(Resource::RunnerPools, NAMESPACE, pool).unwrap();
            let mut labels = object["spec"]["labels"].as_array().unwrap().clone();
            labels.retain(|label| !label.as_str().unwrap().starts_with("edit-"));
            labels.push(format!("edit-{}", rng.u8(..3)).into());
            test_cluster.edit_pool(pool, json!({ "spec": { "labels": labels } })).await;
        }
        3 => test_cluster.edit_pool(pool, json!({ "spec": { "github": { "runnerGroup": group } } })).await,
        4 => {
            let moved = world.github.scale_set(scale_set).map(|set| world.github.move_scale_set(set.id, group));
            world.trace.note("test", format!("{scale_set} is moved to {group}: {moved:?}"));
        }
        _ => _ = world.github.rename_runner_group("acme", SECOND_GROUP, RENAMED_GROUP),
    }
}

pub async fn clear(world: &World) {
    world.github.rename_runner_group("acme", RENAMED_GROUP, SECOND_GROUP);
    for test_cluster in &world.test_clusters {
        test_cluster.delete_config_map(COPY).await;
    }
}
