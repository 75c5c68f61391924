//! Reading and writing objects.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, ServiceAccount};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::api::{GroupVersionKind, ObjectList, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::test_cluster::{Backend, Kind, TestCluster, assert_api_error, pod};
use crate::harness::object;

on_both! {
    a_name_is_taken_once_and_a_missing_one_is_not_found,
    a_dry_run_checks_the_pod_and_stores_nothing,
    malformed_pods_are_invalid,
    a_secret_can_be_read_without_its_data,
    label_selectors_pick_the_same_objects,
    later_pages_come_from_the_same_snapshot_as_the_first,
    a_lease_changes_hands_only_by_compare_and_swap,
    a_merge_patch_removes_with_null_and_honours_its_preconditions,
    a_delete_with_a_wrong_precondition_deletes_nothing,
    dependents_are_deleted_with_their_last_owner,
    the_other_kinds_can_be_created_read_and_deleted,
    a_pools_status_and_spec_are_written_separately with [],
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn owned(mut manifest: Value, owners: &[&impl Resource<DynamicType = ()>]) -> Value {
    manifest["metadata"]["ownerReferences"] = owners.iter().map(|owner| json!(owner.owner_ref(&()))).collect();
    manifest
}

/// The names joined together, except for the ConfigMap that a real cluster adds to every namespace.
fn names(list: &ObjectList<ConfigMap>) -> String {
    list.iter().map(ResourceExt::name_any).filter(|name| name != "kube-root-ca.crt").collect()
}

async fn a_name_is_taken_once_and_a_missing_one_is_not_found(cluster: TestCluster<'_>) {
    let first: Pod = cluster.create(pod("a")).await.unwrap();
    assert_eq!(first.namespace().as_deref(), Some(cluster.namespace()));
    assert_eq!(json!(first)["status"]["phase"], "Pending");
    assert!(first.creation_timestamp().is_some());
    assert_eq!(
        assert_api_error(cluster.create::<Pod>(pod("a")).await, 409, "AlreadyExists"),
        r#"pods "a" already exists"#
    );
    let missing = cluster.api::<Lease>().get("b").await;
    assert_eq!(assert_api_error(missing, 404, "NotFound"), r#"leases.coordination.k8s.io "b" not found"#);

    cluster.api::<Pod>().delete("a", &DeleteParams::default()).await.unwrap();
    let second: Pod = cluster.create(pod("a")).await.expect("an unbound pod goes at once");
    assert_ne!(first.uid(), second.uid());
}

async fn a_dry_run_checks_the_pod_and_stores_nothing(cluster: TestCluster<'_>) {
    let dry = PostParams { dry_run: true, ..PostParams::default() };
    cluster.api::<Pod>().create(&dry, &object(pod("a"))).await.unwrap();
    assert!(!cluster.exists::<Pod>("a").await);
    assert_api_error(cluster.api::<Pod>().create(&dry, &object(pod("Not_A_Name"))).await, 422, "Invalid");
}

async fn malformed_pods_are_invalid(cluster: TestCluster<'_>) {
    let mut long_label = pod("a");
    long_label["metadata"]["labels"] = json!({"job": "x".repeat(64)});
    let message = assert_api_error(cluster.create::<Pod>(long_label).await, 422, "Invalid");
    assert!(message.starts_with(r#"Pod "a" is invalid: metadata.labels: Invalid value: "xxx"#), "{message}");

    let mut no_image = pod("a");
    no_image["spec"]["containers"][0]["image"].take();
    let message = assert_api_error(cluster.create::<Pod>(no_image).await, 422, "Invalid");
    assert_eq!(message, r#"Pod "a" is invalid: spec.containers[0].image: Required value"#);

    cluster.create::<Pod>(pod("a")).await.unwrap();
    assert_api_error(cluster.patch::<Pod>("a", json!({"spec": {"hostname": "b"}})).await, 422, "Invalid");
    assert_api_error(cluster.patch::<Pod>("a", json!({"metadata": {"labels": {"job": "a b"}}})).await, 422, "Invalid");
}

async fn a_secret_can_be_read_without_its_data(cluster: TestCluster<'_>) {
    cluster.configure("a", "hush").await;
    let secrets = cluster.api::<Secret>();
    let whole = secrets.get("a").await.unwrap();
    assert_eq!(json!(whole)["data"], json!({"config": "aHVzaA=="}));
    assert_eq!(secrets.list_metadata(&ListParams::default()).await.unwrap().items[0].uid(), whole.uid());

    let request = kube::core::Request::new(secrets.resource_url()).get_metadata("a", &Default::default()).unwrap();
    let partial: Value = cluster.client.request(request).await.unwrap();
    assert_eq!((&partial["kind"], &partial["data"]), (&json!("PartialObjectMetadata"), &Value::Null));
}

async fn label_selectors_pick_the_same_objects(cluster: TestCluster<'_>) {
    for (name, labels) in [("a", json!({"x.dev/k": "1"})), ("b", json!({"x.dev/k": "2", "j": ""})), ("c", json!({}))] {
        cluster.create::<ConfigMap>(json!({"metadata": {"name": name, "labels": labels}})).await.unwrap();
    }
    let list = async |params: ListParams| cluster.api::<ConfigMap>().list(&params).await;
    for (selector, expected) in [
        ("x.dev/k", "ab"),
        ("!x.dev/k", "c"),
        ("x.dev/k=1", "a"),
        ("x.dev/k==2", "b"),
        ("x.dev/k!=1", "bc"),
        ("x.dev/k in (1, 2),!j", "a"),
        ("x.dev/k notin (1,3)", "bc"),
    ] {
        assert_eq!(names(&list(ListParams::default().labels(selector)).await.unwrap()), expected, "{selector}");
    }
    assert_eq!(names(&list(ListParams::default().fields("metadata.name=b")).await.unwrap()), "b");
    assert_api_error(list(ListParams::default().labels("a b")).await, 400, "BadRequest");
}

async fn later_pages_come_from_the_same_snapshot_as_the_first(cluster: TestCluster<'_>) {
    let maps = cluster.api::<ConfigMap>();
    for name in ["a", "b", "c"] {
        cluster.create::<ConfigMap>(named(name)).await.unwrap();
    }
    let first = maps.list(&ListParams::default().limit(2)).await.unwrap();
    assert_eq!(names(&first), "ab");

    maps.delete("c", &DeleteParams::default()).await.unwrap();
    cluster.create::<ConfigMap>(named("d")).await.unwrap();
    let next = ListParams::default().limit(2).continue_token(first.metadata.continue_.as_ref().unwrap());
    let second = maps.list(&next).await.unwrap();
    assert_eq!(names(&second), "c");
    assert_eq!(second.metadata.resource_version, first.metadata.resource_version);
    assert_eq!(second.metadata.continue_.unwrap_or_default(), "");
}

async fn a_lease_changes_hands_only_by_compare_and_swap(cluster: TestCluster<'_>) {
    let leases = cluster.api::<Lease>();
    let read: Lease = cluster.create(named("leader")).await.unwrap();
    let acquire = async |holder: &str, from: &Lease| {
        let updated = Lease { spec: object(json!({"holderIdentity": holder})), ..from.clone() };
        leases.replace("leader", &PostParams::default(), &updated).await
    };
    let won = acquire("a", &read).await.unwrap();
    assert_eq!(
        assert_api_error(acquire("b", &read).await, 409, "Conflict"),
        "Operation cannot be fulfilled on leases.coordination.k8s.io \"leader\": the object has been modified; \
         please apply your changes to the latest version and try again"
    );
    assert_api_error(acquire("b", &object(named("leader"))).await, 422, "Invalid");

    leases.delete("leader", &DeleteParams::default()).await.unwrap();
    assert_api_error(acquire("a", &won).await, 409, "Conflict");
    acquire("b", &object(named("leader"))).await.expect("an update may create a lease");
}

async fn a_merge_patch_removes_with_null_and_honours_its_preconditions(cluster: TestCluster<'_>) {
    let patch = async |patch| cluster.patch::<ConfigMap>("a", patch).await;
    let first: ConfigMap =
        cluster.create(json!({"metadata": {"name": "a"}, "data": {"x": "1", "y": "2"}})).await.unwrap();
    let change = json!({"metadata": {"uid": first.uid()}, "data": {"x": null, "z": "3"}});
    let second = patch(change.clone()).await.unwrap();
    assert_eq!(json!(second.data), json!({"y": "2", "z": "3"}));
    assert_ne!(second.resource_version(), first.resource_version());
    assert_eq!(patch(change).await.unwrap().resource_version(), second.resource_version(), "nothing changed");

    assert_api_error(patch(json!({"metadata": {"resourceVersion": first.resource_version()}})).await, 409, "Conflict");
    assert_api_error(patch(json!({"metadata": {"uid": "another"}})).await, 422, "Invalid");
    assert_api_error(cluster.patch::<ConfigMap>("b", json!({})).await, 404, "NotFound");
}

async fn a_delete_with_a_wrong_precondition_deletes_nothing(cluster: TestCluster<'_>) {
    let made: Secret = cluster.create(named("a")).await.unwrap();
    let delete = async |uid, resource_version| {
        let params = DeleteParams::default().preconditions(Preconditions { uid, resource_version });
        cluster.api::<Secret>().delete("a", &params).await
    };
    assert_api_error(delete(Some("another".into()), None).await, 409, "Conflict");
    assert_api_error(delete(None, Some("1".into())).await, 409, "Conflict");
    assert!(delete(made.uid(), made.resource_version()).await.unwrap().right().unwrap().is_success());
    assert_api_error(delete(None, None).await, 404, "NotFound");
}

async fn dependents_are_deleted_with_their_last_owner(cluster: TestCluster<'_>) {
    let owner_map: ConfigMap = cluster.create(named("owner")).await.unwrap();
    let other: ConfigMap = cluster.create(named("other")).await.unwrap();
    let runner: Pod = cluster.create(owned(pod("runner"), &[&owner_map])).await.unwrap();
    cluster.create::<Secret>(owned(named("config"), &[&runner])).await.unwrap();
    cluster.create::<Secret>(owned(named("shared"), &[&owner_map, &other])).await.unwrap();

    cluster.api::<ConfigMap>().delete("owner", &DeleteParams::default()).await.unwrap();
    cluster.until_gone::<Pod>("runner").await;
    cluster.until_gone::<Secret>("config").await;
    cluster.create::<Secret>(owned(named("late"), &[&runner])).await.unwrap();
    cluster.until_gone::<Secret>("late").await;
    assert!(cluster.exists::<Secret>("shared").await);

    cluster.api::<ConfigMap>().delete("other", &DeleteParams::default()).await.unwrap();
    cluster.until_gone::<Secret>("shared").await;
}

async fn the_other_kinds_can_be_created_read_and_deleted(cluster: TestCluster<'_>) {
    async fn round_trip<K: Kind>(cluster: &TestCluster<'_>, mut manifest: Value) {
        manifest["metadata"] = json!({"generateName": "a-"});
        let made: K = cluster.create(manifest).await.unwrap();
        assert_eq!(cluster.api::<K>().get(&made.name_any()).await.unwrap().uid(), made.uid());
        cluster.api::<K>().delete(&made.name_any(), &DeleteParams::default()).await.unwrap();
        cluster.until_gone::<K>(&made.name_any()).await;
    }
    round_trip::<ServiceAccount>(&cluster, json!({})).await;
    round_trip::<Role>(&cluster, json!({})).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "a"});
    round_trip::<RoleBinding>(&cluster, json!({"roleRef": role})).await;
    let pvc = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    round_trip::<PersistentVolumeClaim>(&cluster, json!({"spec": pvc})).await;
    let event = json!({
        "eventTime": "2026-01-01T00:00:00.000000Z", "type": "Normal", "reason": "Ready", "action": "Test",
        "reportingController": "startline", "reportingInstance": "a", "regarding": {"namespace": cluster.namespace()},
    });
    round_trip::<Event>(&cluster, event).await;
}

/// This needs a private control plane, because it installs a minimal CRD without the product's schema.
async fn a_pools_status_and_spec_are_written_separately(cluster: TestCluster<'_>) {
    if let Backend::Real(plane, _) = cluster.backend {
        let version = json!({
            "name": "v1alpha1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        let names = json!({"kind": "RunnerPool", "plural": "runnerpools"});
        let spec = json!({"group": "startline.dev", "scope": "Namespaced", "names": names, "versions": [version]});
        plane.install(&object(json!({"metadata": {"name": "runnerpools.startline.dev"}, "spec": spec}))).await;
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("startline.dev", "v1alpha1", "RunnerPool"));
    let pools = Api::<DynamicObject>::default_namespaced_with(cluster.client.clone(), &resource);
    let both = |number: u8| json!({"spec": {"maxRunners": number}, "status": {"idle": number}});
    let seen = |pool: DynamicObject| {
        json!([pool.data["spec"]["maxRunners"], pool.data["status"]["idle"], pool.metadata.generation])
    };
    let params = PatchParams::default();

    let created = pools.create(&PostParams::default(), &DynamicObject::new("linux", &resource).data(both(1))).await;
    assert_eq!(seen(created.unwrap()), json!([1, null, 1]));
    assert_eq!(seen(pools.patch_status("linux", &params, &Patch::Merge(both(2))).await.unwrap()), json!([1, 2, 1]));
    assert_eq!(seen(pools.patch("linux", &params, &Patch::Merge(both(3))).await.unwrap()), json!([3, 2, 2]));
    let drain = Patch::Merge(json!({"metadata": {"annotations": {"startline.dev/drain": "true"}}}));
    assert_eq!(seen(pools.patch("linux", &params, &drain).await.unwrap()), json!([3, 2, 2]));
    assert_api_error(pools.patch("linux", &params, &Patch::Strategic(both(4))).await, 415, "UnsupportedMediaType");
}
