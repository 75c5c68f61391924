//! What the scale-set service has for each pool: its runner group and its labels.

use crate::{
    doctor::{
        check::{Check, LABELS, RUNNER_GROUP, RUNNER_SERVICE},
        each,
        pools::Declared,
    },
    github::{ScaleSet, ScopeClient, probe::GroupAccess},
    model::{Labels, text::count},
};

pub async fn examine(client: &ScopeClient, pools: &[&Declared]) -> Vec<Check> {
    // It is on hosts of its own, which a firewall may not know. Whether a scale set has this name does not matter.
    let greeting = async { client.find_scale_set(client.runner_group("default").await?, "startline-doctor").await };
    if let Err(error) = greeting.await {
        return vec![RUNNER_SERVICE.troubled(&error.diagnostic()).of(client.scope())];
    }
    let found = each(pools.iter().map(|declared| examine_pool(client, declared)).collect()).await;
    let answers = RUNNER_SERVICE.pass("GitHub's scale-set service answers").of(client.scope());
    [answers].into_iter().chain(found.into_iter().flatten()).collect()
}

async fn examine_pool(client: &ScopeClient, declared: &Declared) -> Vec<Check> {
    let (key, name) = (&declared.pool.key, &declared.pool.github.runner_group);
    let group = match client.runner_group(name).await {
        Ok(group) => group,
        Err(error) => return vec![RUNNER_GROUP.troubled(&error.diagnostic()).of(key)],
    };
    // Not every credential may read more of a group than that it exists.
    let access = client.group_access(name).await.ok().flatten();
    let labels = match client.find_scale_set(group, &declared.scale_set_name).await {
        Ok(found) => judge_labels(declared, found.as_ref()),
        Err(error) => LABELS.troubled(&error.diagnostic()),
    };
    vec![judge_group(name, access).of(key), labels.of(key)]
}

fn judge_group(name: &str, access: Option<GroupAccess>) -> Check {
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

fn judge_labels(Declared { pool, scale_set_name }: &Declared, found: Option<&ScaleSet>) -> Check {
    let Some(scale_set) = found else {
        let message = format!("not checked: GitHub has no scale set {scale_set_name} yet");
        return LABELS.warn(message, "wait a few seconds; the controller creates it once the pool is ready");
    };
    let wanted: Labels =
        [scale_set_name.as_str(), &pool.key.name].into_iter().chain(pool.labels.iter().map(String::as_str)).collect();
    let kept = Labels::from_iter(&scale_set.labels);
    let dropped: Vec<_> = wanted.iter().filter(|label| !kept.contains(label)).collect();
    if dropped.is_empty() {
        return LABELS.pass(format!("GitHub lists its labels: {}", Vec::from_iter(wanted.iter()).join(", ")));
    }
    LABELS.fail(
        format!(
            "the scale set lacks {} at GitHub, so jobs that ask for them wait: {}",
            count(dropped.len(), "label"),
            dropped.join(", ")
        ),
        "on GHES 3.18 to 3.20, ask an administrator to turn on DistributedTask.AllowRunnerScaleSetCustomLabels; \
         otherwise drain the pool, delete it and apply it again, or remove these labels",
    )
}
