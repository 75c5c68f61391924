//! Watches.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, WatchEvent, WatchParams};
use serde_json::json;

use super::test_cluster::{Kind, TestCluster, pod};

on_both! {
    an_object_enters_and_leaves_a_watch_with_its_label,
    a_watch_from_no_version_begins_with_what_exists_and_ends_on_time,
    a_pod_gets_a_deletion_timestamp_first_even_with_no_grace_period,
}

/// The first `count` events after `version`, each as its type and object.
async fn events<K: Kind>(
    cluster: &TestCluster<'_>,
    params: WatchParams,
    version: &str,
    count: usize,
) -> Vec<(&'static str, K)> {
    let stream = cluster.api::<K>().watch(&params.disable_bookmarks(), version).await.unwrap();
    let stream = stream.take(count).map_ok(|event| match event {
        WatchEvent::Added(object) => ("added", object),
        WatchEvent::Modified(object) => ("modified", object),
        WatchEvent::Deleted(object) => ("deleted", object),
        other => panic!("unexpected {other:?}"),
    });
    stream.try_collect().await.unwrap()
}

async fn current_version<K: Kind>(cluster: &TestCluster<'_>) -> String {
    cluster.api::<K>().list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap()
}

async fn an_object_enters_and_leaves_a_watch_with_its_label(cluster: TestCluster<'_>) {
    let start = current_version::<ConfigMap>(&cluster).await;
    cluster.create::<ConfigMap>(json!({"metadata": {"name": "a"}})).await.unwrap();
    let mut versions = Vec::new();
    for label in [Some("1"), Some("2"), None, Some("3")] {
        let patched = cluster.patch::<ConfigMap>("a", json!({"metadata": {"labels": {"pool": label}}})).await;
        versions.push(patched.unwrap().resource_version().unwrap());
    }
    cluster.api::<ConfigMap>().delete("a", &DeleteParams::default()).await.unwrap();

    let labelled = || WatchParams::default().labels("pool").timeout(60);
    let seen = events::<ConfigMap>(&cluster, labelled(), &start, 5).await;
    let history: Vec<_> = seen.iter().map(|(kind, map)| format!("{kind} {}", map.labels()["pool"])).collect();
    assert_eq!(history, ["added 1", "modified 2", "deleted 2", "added 3", "deleted 3"]);
    assert_eq!(seen[..4].iter().map(|(_, map)| map.resource_version().unwrap()).collect::<Vec<_>>(), versions);
    assert_eq!(events::<ConfigMap>(&cluster, labelled(), &versions[2], 2).await, seen[3..], "resumed");
}

async fn a_watch_from_no_version_begins_with_what_exists_and_ends_on_time(cluster: TestCluster<'_>) {
    cluster.create::<ConfigMap>(json!({"metadata": {"name": "a", "labels": {"pool": "1"}}})).await.unwrap();
    let seen = events::<ConfigMap>(&cluster, WatchParams::default().labels("pool").timeout(2), "0", usize::MAX).await;
    assert_eq!(seen.iter().map(|(kind, map)| format!("{kind} {}", map.name_any())).collect::<Vec<_>>(), ["added a"]);
}

async fn a_pod_gets_a_deletion_timestamp_first_even_with_no_grace_period(cluster: TestCluster<'_>) {
    // Bound from the start, so that the scheduler leaves it alone.
    let mut bound = pod("a");
    bound["spec"]["nodeName"] = "elsewhere".into();
    let created: Pod = cluster.create(bound).await.unwrap();
    for grace in [None, Some(60), Some(0)] {
        let params = DeleteParams { grace_period_seconds: grace, ..DeleteParams::default() };
        cluster.api::<Pod>().delete("a", &params).await.unwrap();
    }
    let seen =
        events::<Pod>(&cluster, WatchParams::default().timeout(60), &created.resource_version().unwrap(), 3).await;
    let graces: Vec<_> = seen.iter().map(|(kind, pod)| (*kind, pod.metadata.deletion_grace_period_seconds)).collect();
    assert_eq!(graces, [("modified", Some(30)), ("modified", Some(0)), ("deleted", Some(0))]);
}
