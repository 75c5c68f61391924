//! The checks of GitHub's scale-set service, and of each pool's runner group and labels there.

use crate::{
    doctor::{
        check::{Check, LABELS, RUNNER_GROUP, RUNNER_SERVICE},
        pools::ValidPool,
        run_concurrently,
    },
    github::{ScaleSet, ScopeClient, probe::GroupAccess},
    model::{Labels, text::count},
};

pub async fn check(client: &ScopeClient, pools: &[&ValidPool]) -> Vec<Check> {
    // The service has its own hosts, which a firewall may block. Any response will do, so the name need not exist.
    let test_call = async { client.find_scale_set(client.runner_group("default").await?, "startline-doctor").await };
    if let Err(error) = test_call.await {
        return vec![RUNNER_SERVICE.problem(&error.diagnostic()).about(client.scope())];
    }
    let found = run_concurrently(pools.iter().map(|valid| check_pool(client, valid)).collect()).await;
    let service = RUNNER_SERVICE.pass("GitHub's scale-set service answers").about(client.scope());
    [service].into_iter().chain(found.into_iter().flatten()).collect()
}

async fn check_pool(client: &ScopeClient, valid: &ValidPool) -> Vec<Check> {
    let (key, name) = (&valid.pool.key, &valid.pool.github.runner_group);
    let group = match client.runner_group(name).await {
        Ok(group) => group,
        Err(error) => return vec![RUNNER_GROUP.problem(&error.diagnostic()).about(key)],
    };
    // Some credentials may see that a group exists, but not which repositories it admits.
    let access = client.group_access(name).await.ok().flatten();
    let labels = match client.find_scale_set(group, &valid.scale_set_name).await {
        Ok(found) => evaluate_labels(valid, found.as_ref()),
        Err(error) => LABELS.problem(&error.diagnostic()),
    };
    vec![evaluate_group(name, access).about(key), labels.about(key)]
}

fn evaluate_group(name: &str, access: Option<GroupAccess>) -> Check {
    let group = format!("the runner group {name:?}");
    let Some(access) = access else { return RUNNER_GROUP.pass(format!("{group} exists")) };
    let public = if access.admits_public { "public ones too" } else { "but no public one" };
    match access.selected_repositories {
        Some(0) => RUNNER_GROUP.fail(
            format!("{group} admits no repository, so no job can reach the pool"),
            "add repositories to it under the organisation's Settings, Actions, Runner groups",
        ),
        Some(1) => RUNNER_GROUP.pass(format!("{group} admits one repository")),
        Some(selected) => RUNNER_GROUP.pass(format!("{group} admits {selected} repositories, {public}")),
        None => RUNNER_GROUP.pass(format!("{group} admits all repositories, {public}")),
    }
}

fn evaluate_labels(ValidPool { pool, scale_set_name }: &ValidPool, found: Option<&ScaleSet>) -> Check {
    let Some(scale_set) = found else {
        let message = format!("not checked: GitHub has no scale set {scale_set_name} yet");
        return LABELS.warn(message, "wait a few seconds; the controller creates it once the pool is ready");
    };
    let wanted: Labels =
        [scale_set_name.as_str(), &pool.key.name].into_iter().chain(pool.labels.iter().map(String::as_str)).collect();
    let present = Labels::from_iter(&scale_set.labels);
    let missing: Vec<_> = wanted.iter().filter(|label| !present.contains(label)).collect();
    if missing.is_empty() {
        return LABELS.pass(format!("GitHub lists its labels: {}", Vec::from_iter(wanted.iter()).join(", ")));
    }
    LABELS.fail(
        format!(
            "the scale set lacks {} at GitHub, so jobs that ask for them wait: {}",
            count(missing.len(), "label"),
            missing.join(", ")
        ),
        "on GHES 3.18 to 3.20, ask an administrator to turn on DistributedTask.AllowRunnerScaleSetCustomLabels; \
         otherwise drain the pool, delete it and apply it again, or remove these labels",
    )
}
