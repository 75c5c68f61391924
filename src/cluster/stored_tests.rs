//! What each release stored must open whole. `fixtures/stored` has what those builds wrote, and is never edited.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod};
use kube::api::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{CheckpointKey, ListedCheckpoint, pod, pvc};
use crate::{
    crd::{Pool, testing},
    model::{JobRef, LossCause, PodStage, Repository, RunId, RunnerId},
    scaling::{Forecaster, losses::LossLog},
};

fn read(file: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/stored/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn stored<K: DeserializeOwned>(release: &str, kind: &str) -> Vec<K> {
    let text = read(&format!("{release}/objects.jsonl"));
    let objects = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    objects.filter(|object| object["kind"] == kind).map(|object| serde_json::from_value(object).unwrap()).collect()
}

fn pools(release: &str) -> Vec<Pool> {
    stored::<DynamicObject>(release, "RunnerPool").iter().map(|object| Pool::read(object).unwrap()).collect()
}

/// Every value of `old` is still there. `new` may have more fields.
#[track_caller]
fn assert_keeps(new: &Value, old: &Value) {
    match old.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| assert_keeps(&new[key], value)),
        None => assert_eq!(new, old),
    }
}

#[test]
fn every_pool_finds_its_state_config_map_and_reads_all_of_it() {
    for (release, count) in [("0.1.0", 3), ("0.2.0", 1)] {
        let mut config_maps = stored::<ConfigMap>(release, "ConfigMap");
        config_maps.retain(|own| own.data.as_ref().unwrap().contains_key("record"));
        let listed = Vec::from_iter(config_maps.iter().cloned().map(ListedCheckpoint::read));
        assert_eq!((pools(release).len(), listed.len()), (count, count));
        for ((pool, own), config_map) in pools(release).iter().zip(&listed).zip(config_maps) {
            assert_eq!(CheckpointKey::find((&pool.key, &pool.uid), &pool.github, None, listed.iter()), own.key);
            let own = own.stored.as_ref().unwrap();
            assert!(!own.is_copy());
            assert_keeps(&json!(own.checkpoint), &serde_json::from_str(&config_map.data.unwrap()["record"]).unwrap());
        }
    }
}

#[test]
fn the_example_pools_of_the_first_release_are_valid() {
    let examples: Vec<DynamicObject> = serde_saphyr::from_multiple(&read("0.1.0/pools.yaml")).unwrap();
    assert_eq!(Vec::from_iter(examples.iter().map(|example| Pool::read(example).unwrap())).len(), 9);
}

#[test]
fn runners_keep_their_revision_their_job_and_their_protection() {
    let pods = stored::<Pod>("0.1.0", "Pod");
    let [(_, idle), _, (pool_id, busy)] = [0, 1, 2].map(|index| pod::facts(&pods[index]).unwrap());
    assert_eq!((&*pool_id, &idle.revision), ("z2bgr6r", &pools("0.1.0")[0].revision));
    assert_eq!(
        (idle.stage, idle.marked_busy, idle.pvcs),
        (PodStage::Running, false, vec!["org-tools-hbmcgfrdv".into()])
    );
    assert_eq!((busy.marked_busy, busy.protected, busy.runner_id), (true, true, Some(RunnerId(110))));
    let job = JobRef {
        repository: Repository::parse("acme/shop"),
        workflow: Some("acme/shop/.github/workflows/ci.yml@refs/heads/main".into()),
        name: Some("test (stable)".into()),
        run: Some(RunId(17_000_000_007)),
        id: None,
    };
    assert_eq!(busy.usage.job, job);
}

#[test]
fn caches_keep_their_revision_their_runner_and_their_times() {
    let claims = stored::<PersistentVolumeClaim>("0.1.0", "PersistentVolumeClaim");
    let [free, assigned] = [0, 3].map(|index| pvc::facts(&claims[index]).unwrap());
    assert_eq!((&*free.cache, &free.revision), ("tools", &pools("0.1.0")[0].caches[0].revision));
    assert_eq!((free.assigned_to, free.keep_for), (None, Duration::from_hours(7 * 24)));
    assert_eq!(free.used_at.unwrap().to_string(), "2027-01-01T04:47:18.869621561Z");
    assert_eq!(assigned.assigned_to, Some("org-z2bgr6r-8vnttnsds".into()));
    assert_eq!(assigned.assigned_at.to_string(), "2027-01-01T04:47:21.079752378Z");
}

#[test]
fn the_forecast_the_lost_jobs_and_the_last_good_spec_open_whole() {
    let config_maps = stored::<ConfigMap>("0.2.0", "ConfigMap");
    let text = |key: &str| config_maps.iter().find_map(|own| own.data.as_ref()?.get(key)).unwrap();
    let parse = |text: &str| serde_json::from_str::<Value>(text.lines().last().unwrap()).unwrap();

    assert_keeps(&parse(&Forecaster::load(text("model")).unwrap().save()), &parse(text("model")));
    let log = LossLog::load(text("log"), &"8wtr4sx".into()).unwrap();
    assert_eq!((log.jobs()[0].loss.cause, log.jobs()[0].is_open()), (LossCause::Preempted, true));
    assert_keeps(&parse(&log.save())["jobs"][0], &parse(text("log"))["jobs"][0]);
    assert_eq!(&*testing::pool(parse(text("spec"))).written_revision, "87f0463c44");
}
