//! The cluster's version and the definition, and the order of all that is asked of the API server.

use serde_json::Value;

use super::{
    check::{Check, DEFINITION, KUBERNETES, POOL, RIGHTS},
    each,
    pools::{self, Declared},
    rights,
};
use crate::{
    cluster::{Cluster, Error, Who},
    crd,
};

const OLDEST_KUBERNETES: (u32, u32) = (1, 33);
const APPLY_DEFINITION: &str = "run `startline crd | kubectl apply -f -`, with the controller's version of startline";

/// Where a controller works, and as whom.
pub(super) struct Workplace<'a> {
    pub who: Who,
    /// Where its Lease is.
    pub home: &'a str,
    pub namespaces: &'a [String],
    pub cluster_name: Option<&'a str>,
}

pub(super) async fn version(cluster: &Cluster) -> Check {
    match cluster.version().await {
        Ok(version) => judge_version(&version),
        Err(error) => KUBERNETES.unanswered("ask the Kubernetes cluster for its version", &error),
    }
}

pub(super) async fn definition(cluster: &Cluster) -> Check {
    match cluster.served_definition().await {
        Ok(served) => judge_definition(served.as_ref()),
        Err(error) => DEFINITION.unanswered("read the cluster's OpenAPI document", &error),
    }
}

/// The definition, the rights and the pools. Gives the valid pools too, or `None` if some could not be listed.
pub(super) async fn workplace(cluster: &Cluster, place: &Workplace<'_>) -> (Vec<Check>, Option<Vec<Declared>>) {
    let mut checks = vec![definition(cluster).await];
    let listed = each(place.namespaces.iter().map(|namespace| cluster.list_pools(namespace)).collect()).await;
    let is_whole = listed.iter().all(|listed| matches!(listed, Ok(Some(_))));
    let is_empty = listed.iter().flatten().flatten().all(Vec::is_empty);

    let mut visits = Vec::new();
    for (name, listed) in place.namespaces.iter().zip(listed) {
        visits.push(namespace(cluster, place, name, listed));
    }
    let mut declared = Vec::new();
    for (found, pools) in each(visits).await {
        checks.extend(found);
        declared.extend(pools);
    }
    if !place.namespaces.iter().any(|namespace| namespace == place.home) {
        checks.push(rights::check(cluster, &place.who, place.home, rights::needed(None, true)).await);
    }
    if is_whole && is_empty {
        let message = format!("there is no pool in {}, so no job runs yet", place.namespaces.join(", "));
        checks.push(POOL.warn(message, "add one under `pools` in the chart's values, or apply a RunnerPool there"));
    }
    (checks, (is_whole || !declared.is_empty()).then_some(declared))
}

async fn namespace(
    cluster: &Cluster,
    place: &Workplace<'_>,
    namespace: &str,
    listed: Result<Option<Vec<kube::api::DynamicObject>>, Error>,
) -> (Vec<Check>, Vec<Declared>) {
    let (valid, mut checks) = pools::read(listed.iter().flatten().flatten(), place.home);
    let rights =
        rights::check(cluster, &place.who, namespace, rights::needed(Some(&valid), namespace == place.home)).await;
    let may_try = !rights.failed();
    checks.push(rights);
    if let (Err(error), true) = (&listed, may_try) {
        checks.push(POOL.unanswered(&format!("list the pools in {namespace}"), error));
    }
    let mut declared = Vec::new();
    let trials = valid.into_iter().map(|pool| pools::try_out(cluster, place, pool, may_try));
    for (found, pool) in each(trials.collect()).await {
        checks.extend(found);
        declared.extend(pool);
    }
    (checks, declared)
}

pub(super) fn lacks_rights(checks: &[Check], namespace: &str) -> bool {
    checks.iter().any(|check| check.is(RIGHTS) && check.failed() && check.subject.as_deref() == Some(namespace))
}

pub(super) fn judge_version(version: &str) -> Check {
    let mut numbers =
        version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    let (major, minor) = OLDEST_KUBERNETES;
    match numbers.next().flatten().zip(numbers.next().flatten()) {
        Some(found) if found >= OLDEST_KUBERNETES => KUBERNETES.pass(format!("Kubernetes {version} answers")),
        Some(_) => KUBERNETES.fail(
            format!("Kubernetes {version} is older than {major}.{minor}"),
            format!("upgrade the cluster to {major}.{minor} or later"),
        ),
        None => KUBERNETES.warn(
            format!("the cluster gives its version as {version:?}"),
            format!("make sure that it is Kubernetes {major}.{minor} or later"),
        ),
    }
}

/// A definition is older if it lacks a field or a choice that ours has, for the API server would refuse or drop those.
pub(super) fn judge_definition(document: Option<&Value>) -> Check {
    let schemas = document.and_then(|document| document["components"]["schemas"].as_object());
    let Some((_, served)) = schemas.into_iter().flatten().find(|(name, _)| name.ends_with(".RunnerPool")) else {
        return DEFINITION.fail("the RunnerPool definition is not installed", APPLY_DEFINITION);
    };
    let ours: Value = serde_saphyr::from_str(&crd::definition_yaml()).unwrap_or_default();
    let lacking = crd::schema_additions(&ours["spec"]["versions"][0]["schema"]["openAPIV3Schema"], served);
    if lacking.is_empty() {
        return DEFINITION.pass("the RunnerPool definition has every field that this version reads");
    }
    let lacking = Vec::from_iter(lacking).join(", ");
    DEFINITION
        .fail(format!("the RunnerPool definition is older than this version: it lacks {lacking}"), APPLY_DEFINITION)
}
