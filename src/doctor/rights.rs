//! Whether the controller's account may do what its pools need.

use std::collections::BTreeMap;

use super::{
    check::{Check, RIGHTS},
    each,
};
use crate::{
    cluster::{Cluster, Right, Who},
    crd::Pool,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Pools,
    Caches,
    /// Removing what a killed runner's container hooks leave.
    HookLeftovers,
    /// Making the hooks' account, for a pool that names none.
    HookAccount,
    Leading,
}

/// A test keeps this the same as `fixtures/role.yaml`.
pub(super) const RULES: &[(Purpose, &str, &str, &[&str])] = &[
    (Purpose::Pools, "startline.dev", "runnerpools", &["get", "list", "watch"]),
    (Purpose::Pools, "startline.dev", "runnerpools/status", &["patch"]),
    (Purpose::Pools, "", "pods", &["get", "list", "watch", "create", "patch", "delete"]),
    (Purpose::Pools, "", "secrets", &["get", "create"]),
    (Purpose::Pools, "", "configmaps", &["get", "list", "watch", "create", "patch", "delete"]),
    (Purpose::Pools, "policy", "poddisruptionbudgets", &["get", "create", "patch", "delete"]),
    (Purpose::Pools, "", "events", &["create", "patch"]),
    (Purpose::Caches, "", "persistentvolumeclaims", &["get", "list", "create", "patch", "delete"]),
    (Purpose::Caches, "", "events", &["list"]),
    (Purpose::HookLeftovers, "", "secrets", &["list", "delete"]),
    (Purpose::HookLeftovers, "batch", "jobs", &["list", "delete"]),
    (Purpose::HookAccount, "batch", "jobs", &["get", "create"]),
    (Purpose::HookAccount, "", "serviceaccounts", &["get", "create"]),
    (Purpose::HookAccount, "rbac.authorization.k8s.io", "roles", &["get", "create"]),
    (Purpose::HookAccount, "rbac.authorization.k8s.io", "rolebindings", &["get", "create"]),
    (Purpose::HookAccount, "", "pods/exec", &["get", "create"]),
    (Purpose::HookAccount, "", "pods/log", &["get", "list", "watch"]),
    (Purpose::Leading, "coordination.k8s.io", "leases", &["get", "list", "watch", "create", "update"]),
];

/// In one namespace. `pools` is `None` if it is not watched.
pub(super) fn needed(pools: Option<&[Pool]>, holds_lease: bool) -> Vec<(Purpose, Right)> {
    let any = |test: fn(&Pool) -> bool| pools.into_iter().flatten().any(test);
    let rules = RULES.iter().filter(|(purpose, ..)| match purpose {
        Purpose::Pools => pools.is_some(),
        Purpose::Caches => any(|pool| !pool.caches.is_empty()),
        Purpose::HookLeftovers => any(|pool| pool.hooks().is_some()),
        Purpose::HookAccount => any(|pool| pool.hooks().is_some() && !pool.template.names_service_account()),
        Purpose::Leading => holds_lease,
    });
    rules
        .flat_map(|&(purpose, group, resource, verbs)| {
            verbs.iter().map(move |verb| (purpose, Right { group, resource, verb }))
        })
        .collect()
}

pub(super) async fn check(cluster: &Cluster, who: &Who, namespace: &str, needed: Vec<(Purpose, Right)>) -> Check {
    let answers = each(needed.iter().map(|(_, right)| cluster.allows(who, namespace, *right)).collect()).await;
    let check = match answers.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(answers) => judge(who, &needed.into_iter().zip(answers).collect::<Vec<_>>()),
        Err(error) => RIGHTS.unanswered("review the controller's rights", &error),
    };
    check.of(namespace)
}

fn judge(who: &Who, answers: &[((Purpose, Right), bool)]) -> Check {
    let account = match who {
        Who::Myself => "the controller's account".to_owned(),
        Who::Account { namespace, name } => format!("the controller's account {namespace}/{name}"),
    };
    let denied: Vec<_> = answers.iter().filter(|(_, is_allowed)| !is_allowed).map(|(right, _)| *right).collect();
    if denied.is_empty() {
        return RIGHTS.pass(format!("{account} has all {} rights that it needs here", answers.len()));
    }
    if denied.len() == answers.len() {
        let fix = "check that the namespace exists, and upgrade the release to restore its Role and RoleBinding; \
                   without the chart, bind fixtures/role.yaml there";
        return RIGHTS.fail(format!("{account} has none of the rights that it needs here"), fix);
    }
    let mut verbs = BTreeMap::<_, Vec<_>>::new();
    denied.iter().for_each(|(_, right)| verbs.entry(right.resource).or_default().push(right.verb));
    let lacking: Vec<_> = verbs.iter().map(|(resource, verbs)| format!("{} {resource}", verbs.join(", "))).collect();
    let lacking = lacking.join("; ");
    if denied.iter().all(|(purpose, _)| matches!(purpose, Purpose::HookLeftovers | Purpose::HookAccount)) {
        let fix = "set rbac.kubernetesModes=true in the chart's values; without the chart, add these to its Role";
        return RIGHTS.fail(format!("a pool here is in a Kubernetes mode, and {account} may not {lacking}"), fix);
    }
    RIGHTS.fail(
        format!("{account} may not {lacking}"),
        "add these to its Role here, or upgrade the release to restore it",
    )
}
