//! The chart refuses pools that the controller would stop as unsafe, and its notes name the other risks.

use serde_json::{Value, json};

use super::{Helm, in_mode, of_kind, values, with};

fn plain(changes: Value) -> Value {
    json!({"spec": with(json!({"github": {"url": "https://github.com/acme"}}), changes)})
}

/// A Kubernetes-mode pool in the namespace `own`, which the chart creates.
fn apart(changes: Value) -> Value {
    json!({"namespace": "own", "createNamespace": true, "spec": with(in_mode("kubernetes"), changes)})
}

#[track_caller]
fn assert_refused(helm: &Helm, more: Value, expected: &[&str]) {
    let output = helm.run(&["template", "startline"], &values(more.clone())).expect_err(&more.to_string());
    assert!(expected.iter().all(|words| output.contains(words)), "{more}\n{output}");
}

#[test]
fn a_kubernetes_mode_pool_needs_a_namespace_of_its_own_or_must_accept_the_risk() {
    let Some(helm) = Helm::new() else { return };
    let step = [
        "set pools.jobs.namespace: startline-jobs and pools.jobs.createNamespace: true",
        "add SharedNamespace to pools.jobs.spec.acceptRisks",
    ];
    let unplaced = json!({"spec": in_mode("kubernetes-novolume")});
    let named = with(unplaced.clone(), json!({"namespace": "startline-runners"}));
    assert_refused(&helm, json!({"pools": {"jobs": unplaced}}), &step);
    assert_refused(&helm, json!({"pools": {"jobs": named}}), &[step[0], "baseline to runnerNamespace.labels"]);
    let to_stay = [step[0], "baseline yourself, and set pools.jobs.namespace: startline-runners"];
    assert_refused(&helm, json!({"pools": {"jobs": unplaced}, "runnerNamespace": {"create": false}}), &to_stay);
    assert_refused(&helm, json!({"pools": {"a": unplaced, "b": unplaced}}), &["pools.a is in", "pools.b is in"]);

    let open = json!([{"name": "own", "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}]);
    assert_refused(&helm, json!({"pools": {"jobs": apart(json!({}))}, "extraNamespaces": open}), &["lets own admit"]);

    let accepting = with(unplaced.clone(), json!({"spec": {"acceptRisks": ["SharedNamespace"]}}));
    let moved = with(unplaced.clone(), json!({"namespace": "startline-jobs", "createNamespace": true}));
    let baseline = json!({"labels": {"pod-security.kubernetes.io/enforce": "baseline"}});
    for (more, namespace) in [
        (json!({"pools": {"jobs": moved, "other": plain(json!({}))}}), "startline-jobs"),
        (json!({"pools": {"jobs": accepting, "other": plain(json!({}))}}), "startline-runners"),
        (json!({"pools": {"jobs": unplaced}, "runnerNamespace": baseline}), "startline-runners"),
        (json!({"pools": {"jobs": named}, "runnerNamespace": {"create": false}}), "startline-runners"),
    ] {
        let objects = helm.objects(&values(more));
        assert_eq!(of_kind(&objects, "RunnerPool")[0]["metadata"]["namespace"], namespace);
    }
}

#[test]
fn a_namespace_is_a_pools_own_only_if_its_neighbours_are_trusted_alike() {
    let Some(helm) = Helm::new() else { return };
    for (changes, field) in [
        (json!({"containerMode": null}), "containerMode"),
        (json!({"containerMode": {"type": "kubernetes-novolume"}}), "containerMode"),
        (json!({"github": {"url": "https://github.com/acme/shop"}}), "github.url"),
        (json!({"github": {"runnerGroup": "deploy"}}), "github.runnerGroup"),
        (json!({"allow": {"refs": ["refs/heads/main"]}}), "allow"),
    ] {
        let expected = format!("shares the namespace own with pools.deploy, whose {field} differs");
        let pools = json!({"jobs": apart(json!({})), "deploy": apart(changes)});
        assert_refused(&helm, json!({"pools": pools}), &[&expected]);
    }
    for changes in [
        json!({"github": {"url": "https://www.GitHub.com/Acme/", "runnerGroup": "default"}, "maxRunners": 3}),
        json!({"containerMode": null, "acceptRisks": ["SharedNamespace"]}),
    ] {
        let objects = helm.objects(&values(json!({"pools": {"jobs": apart(json!({})), "other": apart(changes)}})));
        assert_eq!(of_kind(&objects, "Namespace").len(), 2);
    }
}

#[test]
fn a_pool_may_not_borrow_the_name_of_a_pool_in_another_namespace_unless_that_one_accepts() {
    let Some(helm) = Helm::new() else { return };
    let pair = |named: Value, url: &str, label: &str| {
        let borrower = apart(json!({"github": {"url": url}, "labels": [label], "acceptRisks": ["SharedLabels"]}));
        json!({"cluster": "east", "pools": {"deploy": plain(named), "jobs": borrower}})
    };
    let step = ["remove that label from pools.jobs", "add SharedLabels to pools.deploy.spec.acceptRisks"];
    for (named, url, label) in [
        (json!({}), "https://github.com/acme", "Deploy"),
        (json!({}), "https://github.com/acme/shop", "deploy-east"),
        (json!({"github": {"scaleSetName": "Ship"}}), "https://github.com/enterprises/big", "ship"),
    ] {
        assert_refused(&helm, pair(named, url, label), &step);
    }
    for (named, url) in [
        (json!({"acceptRisks": ["SharedLabels"]}), "https://github.com/acme"),
        (json!({}), "https://github.com/acme-data"),
        (json!({}), "https://github.example.com/enterprises/big"),
    ] {
        assert_eq!(of_kind(&helm.objects(&values(pair(named, url, "deploy"))), "RunnerPool").len(), 2);
    }
}

#[test]
fn the_notes_name_each_risk_with_the_safer_set_up_and_the_word() {
    let Some(helm) = Helm::new() else { return };
    let cached = |changes| plain(with(json!({"caches": [{"name": "go"}]}), changes));
    let credentials = json!({"default": {"namespaces": ["startline-runners", "team", "own"]}});
    let notes = helm.notes(&values(json!({"credentials": credentials, "extraNamespaces": ["more"],
        "rbac": {"aggregatedRoles": "edit"}, "pools": {
        "builds": cached(json!({"labels": ["docker"]})),
        "pattern": cached(json!({"allow": {"repositories": ["acme/*"]}})),
        "common": cached(json!({"acceptRisks": ["SharedCache", "SharedLabels"]})),
        "forks": cached(json!({"github": {"url": "https://github.com/acme/oss"}, "acceptRisks": ["ForkPullRequests"]})),
        "docker": {"spec": in_mode("dind")},
        "mixed": {"spec": with(in_mode("kubernetes"), json!({"acceptRisks": ["SharedNamespace"]}))},
        "theirs": {"namespace": "team", "spec": in_mode("kubernetes")},
        "safe-by-url": cached(json!({"github": {"url": "https://github.com/acme/shop"}})),
        "by-allow": cached(json!({"allow": {"workflows": ["acme/shop/a.yml", "Acme/Shop/*"]}})),
        "safe-apart": apart(json!({})),
    }})));
    for (start, ending) in [
        ("builds gives its jobs empty directories", "add SharedCache to pools.builds.spec.acceptRisks"),
        ("pattern gives its jobs empty directories", "name one repository in pools.pattern.spec.allow.repositories"),
        ("forks gives its jobs empty directories", "run forks in a pool that has no caches"),
        ("builds has the label \"docker\"", "add SharedLabels to pools.docker.spec.acceptRisks"),
        ("by-allow sets allow", "add ForkPullRequests to pools.by-allow.spec.acceptRisks"),
        ("common accepts SharedCache", "Safer: name one repository"),
        ("common accepts SharedLabels", "Safer: give it a name"),
        ("forks accepts ForkPullRequests", "Safer: run forks' pull requests on GitHub-hosted runners"),
        ("mixed accepts SharedNamespace", "Safer: set pools.mixed.namespace: startline-mixed"),
        ("theirs takes no job while team admits privileged pods", "add SharedNamespace to pools.theirs.spec"),
        ("docker is privileged", "Safer: give it nodes of its own"),
        ("Jobs can reach the cloud's metadata service", "networkPolicy.blockMetadata: true"),
        ("Whoever has the role edit in more, team can", "rbac.aggregatedRoles: view"),
    ] {
        assert!(notes.split(" - ").any(|note| note.starts_with(start) && note.contains(ending)), "{start}\n{notes}");
    }
    assert!(!notes.contains("safe-") && !notes.contains("by-allow gives"), "{notes}");
}

/// `helm upgrade --reuse-values` gives the templates the older chart's defaults, without the keys that were added since.
#[test]
fn values_that_lack_the_newer_keys_still_render_and_the_notes_say_that_the_policies_are_off() {
    let Some(helm) = Helm::new() else { return };
    let reused = values(json!({
        "rbac": {"aggregatedRoles": null},
        "poolDefaults": null, "poolBases": null, "commonAnnotations": null, "extraObjects": null, "extraVolumes": null,
        "extraVolumeMounts": null, "dnsPolicy": null, "dnsConfig": null, "pools": {"plain": plain(json!({}))},
        "alerts": {"enabled": true, "rules": null, "ruleLabels": null},
        "ingress": {"enabled": true, "host": "ci.example.com", "path": null, "pathType": null},
        "networkPolicy": {"enabled": false, "runnersFrom": null, "blockMetadata": null},
    }));
    assert!(of_kind(&helm.objects(&reused), "NetworkPolicy").is_empty());
    assert!(helm.notes(&reused).contains("networkPolicy.enabled is false, so runners can reach"));
}
