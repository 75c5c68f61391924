//! Tests of what container modes, caches, the proxy and the CA bundle add to a pod.

use serde_json::{Value, json};

use super::*;
use crate::crd::{
    Pool,
    testing::{example, pool},
};

fn pod_of(pool: &Pool, pvcs: &CachePvcs) -> Value {
    let owner = Owner { name: "record".into(), uid: "record-uid".into(), id: "b7kq2xd".into() };
    let mut pod = build(pool, &"linux-b7kq2xd-m4zt9wc5h".into(), &owner, pvcs);
    pod.sort_all_objects();
    pod
}

fn spec_with(spec: Value) -> Value {
    pod_of(&pool(spec), &CachePvcs::new())["spec"].take()
}

fn values<'a>(container: &'a Value, name: &str) -> Vec<&'a Value> {
    let variables = container["env"].as_array().unwrap().iter();
    variables.filter(|it| it["name"].as_str().unwrap().eq_ignore_ascii_case(name)).map(|it| &it["value"]).collect()
}

#[test]
fn each_modes_pod_matches_its_snapshot() {
    for name in ["docker", "kubernetes", "kubernetes-novolume", "proxy"] {
        let pool = Pool::read(&example(name)).unwrap();
        let pvcs = pool.caches.iter().map(|cache| (cache.name.clone(), "borrowed".into())).collect();
        insta::assert_snapshot!(name, serde_saphyr::to_string(&pod_of(&pool, &pvcs)).unwrap());
    }
}

#[test]
fn the_users_own_env_service_account_and_work_volume_win_over_a_modes() {
    let own = ["ACTIONS_RUNNER_REQUIRE_JOB_CONTAINER", "ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE", "HTTP_PROXY"];
    let runner = json!({ "name": "runner", "env": own.map(|name| json!({ "name": name, "value": "mine" })) });
    let volumes = json!([{ "name": "work", "persistentVolumeClaim": { "claimName": "shared" } }]);
    let written =
        json!({ "serviceAccountName": "ci", "securityContext": {}, "volumes": volumes, "containers": [runner] });
    let spec = spec_with(json!({
        "containerMode": { "type": "kubernetes" },
        "proxy": { "http": { "url": "http://proxy" } },
        "template": { "spec": written },
    }));
    for key in ["serviceAccountName", "securityContext", "volumes"] {
        assert_eq!(spec[key], written[key]);
    }
    for name in own {
        assert_eq!(values(&spec["containers"][0], name), ["mine"]);
    }
    assert_eq!(values(&spec["containers"][0], "ACTIONS_RUNNER_CLAIM_NAME"), ["shared"]);
}

#[test]
fn the_daemon_starts_before_the_users_init_containers_and_gets_the_proxy_and_the_ca() {
    let spec = spec_with(json!({
        "containerMode": { "type": "dind" },
        "caches": [{ "name": "work" }],
        "proxy": { "https": { "url": "http://proxy" } },
        "caBundle": { "configMap": "ca" },
        "template": { "spec": { "initContainers": [{ "name": "pull" }] } },
    }));
    let names = |list: &Value| json!(list.as_array().unwrap().iter().map(|item| &item["name"]).collect::<Vec<_>>());
    assert_eq!(names(&spec["initContainers"]), json!(["init-dind-externals", "dind", "pull"]));
    assert_eq!(names(&spec["volumes"]), json!(["ca-bundle", "dind-sock", "dind-externals", "work"]));
    assert_eq!(spec["volumes"][3], json!({ "name": "work", "emptyDir": {} }));
    assert_eq!(values(&spec["initContainers"][1], "https_proxy"), ["http://proxy"]);
    assert_eq!(spec["initContainers"][1]["volumeMounts"][3]["mountPath"], "/etc/ssl/certs/startline-ca-bundle.pem");
}

#[test]
fn a_pods_requests_are_summed_as_the_scheduler_sums_them() {
    let container = |name: &str, cpu: &str| json!({ "name": name, "resources": { "requests": { "cpu": cpu } } });
    let mut sidecar = container("sidecar", "250m");
    sidecar["restartPolicy"] = json!("Always");
    sidecar["resources"]["limits"] = json!({ "cpu": "9", "memory": "1.5Gi", "ephemeral-storage": "2e3" });
    for (init, cpu) in [("1", 2350), ("3", 3350)] {
        let spec = json!({
            "initContainers": [sidecar, container("setup", init)],
            "containers": [container("runner", "2")],
            "overhead": { "cpu": "100m", "memory": "1M" },
        });
        let requests = usage::usage(&serde_json::from_value(json!({ "spec": spec })).unwrap()).requests;
        assert_eq!(
            json!(requests),
            json!({ "cpu": cpu, "memory": 1_611_612_736_000_u64, "ephemeral-storage": 2_000_000 })
        );
    }
}

#[test]
fn a_security_context_gains_an_fs_group_only_if_it_names_none() {
    let added = json!({ "runAsNonRoot": true, "fsGroup": 1001, "fsGroupChangePolicy": "OnRootMismatch" });
    let own = json!({ "fsGroup": 7 });
    for (written, expected) in [(json!({ "runAsNonRoot": true }), added), (own.clone(), own)] {
        let template = json!({ "spec": { "securityContext": written } });
        let spec = spec_with(json!({ "containerMode": { "type": "kubernetes" }, "template": template }));
        assert_eq!(spec["securityContext"], expected);
    }
}

#[test]
fn the_daemon_runs_as_root_whatever_user_the_pod_sets() {
    let template = json!({ "spec": { "securityContext": { "runAsUser": 1001, "runAsNonRoot": true } } });
    let spec = spec_with(json!({ "containerMode": { "type": "dind" }, "template": template }));
    let root = json!({ "privileged": true, "runAsUser": 0, "runAsNonRoot": false });
    assert_eq!(spec["initContainers"][1]["securityContext"], root);
    assert_eq!(spec["securityContext"]["runAsUser"], 1001);
}
