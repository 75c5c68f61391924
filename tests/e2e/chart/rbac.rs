//! Compares the chart's RBAC permissions with `fixtures/role.yaml`, which the other tests use.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Helm, in_mode, of_kind, values};
use crate::test_env::controller_rules;

/// Expands RBAC rules to one `VERB GROUP/RESOURCE` for each permission.
fn permissions_in(rules: &Value) -> BTreeSet<String> {
    let mut permissions = BTreeSet::new();
    for rule in rules.as_array().unwrap() {
        let each = |list: &str| rule[list].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        for (group, resource) in each("apiGroups").flat_map(|group| each("resources").map(move |it| (group, it))) {
            permissions.extend(each("verbs").map(|verb| format!("{verb} {group}/{resource}")));
        }
    }
    permissions
}

fn granted(objects: &[Value], namespace: &str) -> BTreeSet<String> {
    let here = |kind| of_kind(objects, kind).into_iter().filter(|it| it["metadata"]["namespace"] == namespace);
    let controller = json!([{"kind": "ServiceAccount", "name": "startline", "namespace": "startline"}]);
    let is_bound = |role: &&Value| {
        here("RoleBinding").any(|it| it["roleRef"]["name"] == role["metadata"]["name"] && it["subjects"] == controller)
    };
    here("Role").filter(is_bound).flat_map(|role| permissions_in(&role["rules"])).collect()
}

#[test]
fn the_controller_gets_leases_in_its_own_namespace_and_hook_permissions_only_where_needed() {
    let Some(helm) = Helm::new() else { return };
    let spec = in_mode("kubernetes");
    let objects = helm
        .objects(&values(json!({"extraNamespaces": ["team"], "pools": {"a": {"namespace": "team", "spec": spec}}})));

    let (mut own, rest): (BTreeSet<_>, BTreeSet<_>) =
        permissions_in(&controller_rules()).into_iter().partition(|it| it.ends_with("/leases"));
    own.insert("list /pods".into());
    assert_eq!(granted(&objects, "startline"), own);
    assert_eq!(granted(&objects, "team"), rest);
    let plain = granted(&objects, "startline-runners");
    assert!(plain.is_subset(&rest) && plain.contains("create /pods"));
    for permission in ["list /secrets", "create /pods/exec", "create rbac.authorization.k8s.io/rolebindings"] {
        assert!(rest.contains(permission) && !plain.contains(permission), "{permission}");
    }
}

#[test]
fn the_only_bound_cluster_role_is_for_the_crd_job_and_is_limited_to_our_crd() {
    let Some(helm) = Helm::new() else { return };
    let objects = helm.objects(&values(json!({"rbac": {"kubernetesModes": true, "aggregatedRoles": "none"}})));
    let ([role], [binding]) = (&of_kind(&objects, "ClusterRole")[..], &of_kind(&objects, "ClusterRoleBinding")[..])
    else {
        panic!("there should be one ClusterRole, bound once");
    };
    let named: Vec<_> = role["rules"].as_array().unwrap().iter().map(|rule| &rule["resourceNames"]).collect();
    assert_eq!(named, [&json!(["runnerpools.startline.dev"])]);
    assert_eq!(
        binding["subjects"],
        json!([{"kind": "ServiceAccount", "name": "startline-definition", "namespace": "startline"}])
    );

    let without = helm.objects(&values(json!({"definition": {"upgrade": false}})));
    assert!(of_kind(&without, "ClusterRole").is_empty() && of_kind(&without, "Job").is_empty());
}

#[test]
fn the_aggregated_roles_can_be_chosen_and_are_named_after_the_release() {
    let Some(helm) = Helm::new() else { return };
    let (view, edit) = ("startline:startline-view", "startline:startline-edit");
    for (more, expected) in [
        (json!({}), vec![view]),
        (json!({"fullnameOverride": "second"}), vec!["startline:second-view"]),
        (json!({"rbac": {"aggregatedRoles": "none"}}), vec![]),
        (json!({"rbac": {"create": false}}), vec![]),
        (json!({"rbac": {"aggregatedRoles": "edit"}, "definition": {"upgrade": false}}), vec![view, edit]),
    ] {
        let objects = helm.objects_with(&["--no-hooks"], &values(more));
        let names = of_kind(&objects, "ClusterRole").into_iter().map(|role| &role["metadata"]["name"]);
        assert_eq!(names.collect::<Vec<_>>(), expected);
    }
}
