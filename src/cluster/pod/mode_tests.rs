//! Tests of what container modes, caches, the proxy and the CA bundle add to a pod.

use serde_json::{Value, json};

use super::*;
use crate::crd::{
    Pool,
    testing::{example, pool},
};

fn pod_of(pool: &Pool, pvcs: &CachePvcs) -> Value {
    let owner = Owner { name: "record".into(), uid: "record-uid".into(), id: "b7kq2xd".into(), pool: None };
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
fn a_privileged_pod_avoids_controllers_beside_its_own_rules_unless_its_anti_affinity_is_empty() {
    let preferences = |own: Value| {
        let template = json!({ "spec": { "affinity": { "podAntiAffinity": own } } });
        let spec = spec_with(json!({ "containerMode": { "type": "dind" }, "template": template }));
        spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"].as_array().map(Vec::len)
    };
    let spread = json!({ "weight": 1, "podAffinityTerm": { "topologyKey": "zone" } });
    assert_eq!(preferences(json!({ "preferredDuringSchedulingIgnoredDuringExecution": [spread] })), Some(2));
    assert_eq!(preferences(json!({})), None);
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
fn only_dockers_own_image_is_started_through_the_script_that_finds_the_mtu() {
    for (mode, is_wrapped) in [
        (json!({}), true),
        (json!({ "image": "docker:28-dind@sha256:00" }), true),
        (json!({ "image": "mirror.example.com:5000/hub/library/docker:dind" }), true),
        (json!({ "mtu": 1500 }), false),
        (json!({ "image": "registry.example.com/docker:dind" }), false),
        (json!({ "image": "harbor.example.com/library/docker:28-dind-ours" }), false),
    ] {
        let mut pool = json!({ "containerMode": mode });
        pool["containerMode"]["type"] = json!("dind");
        assert_eq!(spec_with(pool)["initContainers"][1]["command"].is_array(), is_wrapped, "{mode}");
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

#[test]
fn the_init_container_of_dind_runs_as_the_runners_user() {
    let own = json!([{ "name": "runner", "image": "mine", "securityContext": { "runAsUser": 7 } }]);
    for (containers, uid) in [(json!([]), 1001), (own, 7)] {
        let template = json!({ "spec": { "securityContext": { "runAsNonRoot": true }, "containers": containers } });
        let spec = spec_with(json!({ "containerMode": { "type": "dind" }, "template": template }));
        assert_eq!(spec["initContainers"][0]["securityContext"]["runAsUser"], uid);
    }
}

const API_SERVER: &str = "$(KUBERNETES_SERVICE_HOST),kubernetes.default.svc";

fn runner_behind_proxy(mode: Option<&str>, no_proxy: &[&str], written: &Value) -> Value {
    let mut spec = json!({ "template": { "spec": written } });
    spec["proxy"] = json!({ "http": { "url": "http://proxy" }, "noProxy": no_proxy });
    if let Some(mode) = mode {
        spec["containerMode"] = json!({ "type": mode });
    }
    spec_with(spec)["containers"][0].take()
}

#[test]
fn the_hooks_call_the_api_server_by_a_name_that_bypasses_the_proxy() {
    for mode in ["kubernetes", "kubernetes-novolume"] {
        let runner = runner_behind_proxy(Some(mode), &["10.0.0.0/8"], &json!({}));
        assert_eq!(values(&runner, "no_proxy"), [&format!("10.0.0.0/8,{API_SERVER}")]);
        assert_eq!(values(&runner, "KUBERNETES_SERVICE_HOST"), ["kubernetes.default.svc"]);
        // In this order `no_proxy` expands to the address, which job pods use.
        let position = |name| runner["env"].as_array().unwrap().iter().position(|variable| variable["name"] == name);
        assert!(position("no_proxy") < position("KUBERNETES_SERVICE_HOST"));
    }
}

#[test]
fn the_hooks_keep_the_address_where_the_name_would_not_resolve_or_not_bypass_the_proxy() {
    let list = json!({ "name": "NO_PROXY", "valueFrom": { "configMapKeyRef": { "name": "proxy", "key": "list" } } });
    for (written, is_by_name) in [
        (json!({ "hostNetwork": true }), false),
        (json!({ "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet" }), true),
        (json!({ "dnsPolicy": "Default" }), false),
        (json!({ "containers": [{ "name": "runner", "env": [list] }] }), false),
    ] {
        let runner = runner_behind_proxy(Some("kubernetes"), &[], &written);
        assert_eq!(!values(&runner, "KUBERNETES_SERVICE_HOST").is_empty(), is_by_name, "{written}");
    }
}

#[test]
fn the_api_server_joins_no_proxy_in_every_pod_that_has_a_token() {
    let own = json!([{ "name": "runner", "env": [{ "name": "NO_PROXY", "value": ".mine" }] }]);
    let account = json!({ "serviceAccountName": "ci" });
    for (no_proxy, written, expected) in [
        (&[][..], &account, API_SERVER),
        (&[], &json!({ "automountServiceAccountToken": true, "containers": own }), &format!(".mine,{API_SERVER}")),
        (&["*"], &account, "*"),
        (&[".svc"], &json!({}), ".svc"),
    ] {
        for mode in [None, Some("dind")] {
            let runner = runner_behind_proxy(mode, no_proxy, written);
            assert_eq!(values(&runner, "no_proxy"), [expected]);
            assert!(values(&runner, "KUBERNETES_SERVICE_HOST").is_empty());
        }
    }
}

fn mount_paths(container: &Value) -> Vec<&Value> {
    container["volumeMounts"].as_array().unwrap().iter().map(|mount| &mount["mountPath"]).collect()
}

#[test]
fn a_ca_bundle_is_trusted_whatever_its_key_and_directory() {
    let (installed, trusted) =
        ("/usr/local/share/ca-certificates/root.pem.crt", "/etc/ssl/certs/startline-ca-bundle.pem");
    let bundle = json!({ "configMap": "ca", "key": "root.pem", "directory": "/ca" });
    let runner = &spec_with(json!({ "caBundle": bundle }))["containers"][0];
    assert_eq!(mount_paths(runner), ["/ca/root.pem", installed, trusted]);
    assert_eq!(values(runner, "NODE_EXTRA_CA_CERTS"), ["/ca/root.pem"]);

    let own = json!([{ "name": "runner", "volumeMounts": [{ "name": "roots", "mountPath": "/etc/ssl/certs/" }] }]);
    let spec = spec_with(json!({ "caBundle": bundle, "template": { "spec": { "containers": own } } }));
    assert_eq!(mount_paths(&spec["containers"][0]), ["/etc/ssl/certs/", "/ca/root.pem", installed]);
}

#[test]
fn without_sudo_openssl_gets_one_file_with_the_images_cas_and_the_pools() {
    let context = json!({ "allowPrivilegeEscalation": false, "runAsNonRoot": true });
    let with_env = |env: Value| {
        let containers = json!([{ "name": "runner", "securityContext": context, "env": env }]);
        spec_with(json!({ "caBundle": { "configMap": "ca" }, "template": { "spec": { "containers": containers } } }))
    };
    let spec = with_env(json!([]));
    let (init, runner) = (&spec["initContainers"][0], &spec["containers"][0]);
    assert_eq!(init["securityContext"], runner["securityContext"]);
    assert_eq!(mount_paths(init), ["/etc/ssl/certs/startline-ca-bundle.pem", "/etc/startline-ca"]);
    assert_eq!(mount_paths(runner).last(), mount_paths(init).last());

    // Run the init container's script, with a directory in place of its file system.
    let root = tempfile::tempdir().unwrap();
    let moved = |text: &Value| text.as_str().unwrap().replace("/etc/", &format!("{}/", root.path().display()));
    for directory in ["ssl/certs", "startline-ca"] {
        std::fs::create_dir_all(root.path().join(directory)).unwrap();
    }
    std::fs::write(root.path().join("ssl/certs/ca-certificates.crt"), "public\n").unwrap();
    std::fs::write(moved(mount_paths(init)[0]), "private").unwrap();
    let mut shell = std::process::Command::new("sh");
    assert!(shell.env_remove("SSL_CERT_FILE").args(["-c", &moved(&init["command"][2])]).status().unwrap().success());
    assert_eq!(std::fs::read_to_string(moved(values(runner, "SSL_CERT_FILE")[0])).unwrap(), "public\nprivate");

    assert_eq!(with_env(json!([{ "name": "SSL_CERT_FILE", "value": "/mine" }])).get("initContainers"), None);
}
