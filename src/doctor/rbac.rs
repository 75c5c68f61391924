//! Whether the controller's ServiceAccount has the RBAC permissions that its pools need.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    check::{Check, RBAC},
    run_concurrently,
};
use crate::{
    cluster::{Cluster, Permission, Principal},
    crd::Pool,
};

const METRICS_GROUP: &str = "metrics.k8s.io";

/// What a permission is needed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Feature {
    Pools,
    /// Reading the output of a runner that failed to start. Jobs run without it.
    FailedStarts,
    /// Sharing the room under ResourceQuotas without being refused first. Jobs run without it.
    Quotas,
    /// Sampling what jobs use, for history. Jobs run without it.
    Usage,
    Caches,
    /// Deleting what the container hooks of a killed runner left behind.
    HookCleanup,
    /// Creating the container hooks' ServiceAccount, for a pool that names none.
    HookServiceAccount,
    LeaderElection,
    /// Finding the replicas' nodes, for the warning `NodeShared`.
    ReplicaNodes,
}

/// The feature, API group, resource and verbs of each rule. A test keeps them the same as `fixtures/role.yaml`.
pub(super) const RULES: &[(Feature, &str, &str, &[&str])] = &[
    (Feature::Pools, "startline.dev", "runnerpools", &["get", "list", "watch"]),
    (Feature::Pools, "startline.dev", "runnerpools/status", &["patch"]),
    (Feature::Pools, "", "pods", &["get", "list", "watch", "create", "patch", "delete"]),
    (Feature::Pools, "", "limitranges", &["list"]),
    (Feature::Pools, "", "secrets", &["get", "create"]),
    (Feature::Pools, "", "configmaps", &["get", "list", "watch", "create", "patch", "delete"]),
    (Feature::Pools, "policy", "poddisruptionbudgets", &["get", "create", "patch", "delete"]),
    (Feature::Pools, "", "events", &["create", "patch"]),
    (Feature::FailedStarts, "", "pods/log", &["get"]),
    (Feature::Quotas, "", "resourcequotas", &["list", "watch"]),
    (Feature::Usage, METRICS_GROUP, "pods", &["list"]),
    (Feature::Caches, "", "persistentvolumeclaims", &["get", "list", "create", "patch", "delete"]),
    (Feature::Caches, "", "events", &["list"]),
    (Feature::HookCleanup, "", "secrets", &["list", "delete"]),
    (Feature::HookCleanup, "batch", "jobs", &["list", "delete"]),
    (Feature::HookServiceAccount, "batch", "jobs", &["get", "create"]),
    (Feature::HookServiceAccount, "", "serviceaccounts", &["get", "create", "patch", "delete"]),
    (Feature::HookServiceAccount, "rbac.authorization.k8s.io", "roles", &["get", "create", "patch", "delete"]),
    (Feature::HookServiceAccount, "rbac.authorization.k8s.io", "rolebindings", &["get", "create", "patch", "delete"]),
    (Feature::HookServiceAccount, "", "pods/exec", &["get", "create"]),
    (Feature::HookServiceAccount, "", "pods/log", &["get", "list", "watch"]),
    (Feature::LeaderElection, "coordination.k8s.io", "leases", &["get", "list", "watch", "create", "update"]),
    (Feature::ReplicaNodes, "", "pods", &["list"]),
];

/// The permissions needed in one namespace. `pools` is `None` if the controller does not watch it.
pub(super) fn needed(pools: Option<&[Pool]>, holds_lease: bool) -> Vec<(Feature, Permission)> {
    let any = |test: fn(&Pool) -> bool| pools.into_iter().flatten().any(test);
    let grants_hooks = any(|pool| pool.hooks().is_some() && !pool.template.names_service_account());
    let rules = RULES.iter().filter(|(feature, ..)| match feature {
        Feature::Pools | Feature::Quotas | Feature::Usage => pools.is_some(),
        Feature::Caches => any(|pool| !pool.caches.is_empty()),
        Feature::HookCleanup => any(|pool| pool.hooks().is_some()),
        Feature::HookServiceAccount => grants_hooks,
        // The hooks' rules include it.
        Feature::FailedStarts => pools.is_some() && !grants_hooks,
        Feature::LeaderElection => holds_lease,
        // In a watched namespace, the rules for pools include it.
        Feature::ReplicaNodes => holds_lease && pools.is_none(),
    });
    rules
        .flat_map(|&(feature, group, resource, verbs)| {
            verbs.iter().map(move |verb| (feature, Permission { group, resource, verb }))
        })
        .collect()
}

pub(super) async fn check(
    cluster: &Cluster,
    who: &Principal,
    namespace: &str,
    needed: Vec<(Feature, Permission)>,
) -> Check {
    let answers =
        run_concurrently(needed.iter().map(|(_, permission)| cluster.allows(who, namespace, *permission)).collect())
            .await;
    let check = match answers.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(answers) => evaluate(who, &needed.into_iter().zip(answers).collect::<Vec<_>>()),
        Err(error) => RBAC.api_error("review the controller's permissions", &error),
    };
    check.about(namespace)
}

fn evaluate(who: &Principal, answers: &[((Feature, Permission), bool)]) -> Check {
    let subject = match who {
        Principal::Myself => "the controller's ServiceAccount".to_owned(),
        Principal::ServiceAccount { namespace, name } => format!("the controller's ServiceAccount {namespace}/{name}"),
    };
    let denied: Vec<_> =
        answers.iter().filter(|(_, is_allowed)| !is_allowed).map(|(permission, _)| *permission).collect();
    if denied.is_empty() {
        return RBAC.pass(format!("{subject} has all {} RBAC permissions that it needs here", answers.len()));
    }
    if denied.len() == answers.len() {
        let fix = "check that the namespace exists, and upgrade the release to restore its Role and RoleBinding; \
                   without the chart, bind fixtures/role.yaml there";
        return RBAC.fail(format!("{subject} has none of the RBAC permissions that it needs here"), fix);
    }
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    for (_, Permission { group, resource, verb }) in &denied {
        verbs.entry(if *group == METRICS_GROUP { "pods.metrics.k8s.io" } else { resource }).or_default().push(*verb);
    }
    let missing: Vec<_> = verbs.iter().map(|(resource, verbs)| format!("{} {resource}", verbs.join(", "))).collect();
    let missing = missing.join("; ");
    if denied.iter().all(|(feature, _)| matches!(feature, Feature::HookCleanup | Feature::HookServiceAccount)) {
        let fix = "set rbac.kubernetesModes=true in the chart's values; without the chart, add these to its Role";
        return RBAC.fail(format!("a pool here is in a Kubernetes mode, and {subject} may not {missing}"), fix);
    }
    let fix = "add these to its Role here, or upgrade the release to restore it";
    let loss = |(feature, _): &(Feature, _)| match feature {
        Feature::FailedStarts => Some("cannot show why a runner failed to start"),
        Feature::Quotas => Some("finds a ResourceQuota only by being refused"),
        Feature::Usage => Some("cannot record what jobs use"),
        _ => None,
    };
    match denied.iter().map(loss).collect::<Option<BTreeSet<_>>>() {
        Some(losses) => {
            RBAC.warn(format!("{subject} may not {missing}, so it {}", Vec::from_iter(losses).join(", and ")), fix)
        }
        None => RBAC.fail(format!("{subject} may not {missing}"), fix),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::tests::{assert_fails, assert_warns};

    #[test]
    fn without_the_permission_for_logs_or_quotas_jobs_still_run_so_it_is_a_warning() {
        let without = |denied: &[&str]| {
            let answers = needed(Some(&[]), false).into_iter().map(|it| (it, !denied.contains(&it.1.resource)));
            [evaluate(&Principal::Myself, &Vec::from_iter(answers))]
        };
        assert_warns(&without(&["pods/log"]), "rights", &["may not get pods/log", "failed to start"]);
        assert_warns(&without(&["resourcequotas"]), "rights", &["list, watch resourcequotas", "being refused"]);
        assert_fails(&without(&["pods/log", "limitranges"]), "rights", &["list limitranges; get pods/log"]);
    }
}
