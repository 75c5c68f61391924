//! Finds what is left, and says of each thing whether it may go. It only reads.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};

use super::{BUSY, Group, Leases, Search, Survey, Thing, Unrecorded};
use crate::{
    cluster::{ListedCheckpoint, PoolCheckpoint, StoredCheckpoint},
    github::{self, ScopeClient},
    model::{Diagnostic, HookResource, ListedRunner, PodFacts, PodStage, PoolId, RunnerName},
};

const POOLS_AT_ONCE: usize = 8;

/// Fails if a controller is running, or the cluster cannot be read. Trouble with GitHub becomes an obstacle.
pub async fn survey(search: &Search) -> Result<Survey, Diagnostic> {
    let Search { cluster, namespace, served, .. } = search;
    let namespaces: BTreeSet<_> = served.iter().chain([namespace]).collect();
    let mut controllers = BTreeSet::from([namespace.clone()]);
    for namespace in &namespaces {
        controllers
            .extend(list_checkpoints(search, namespace).await?.into_iter().filter_map(|record| record.controller));
    }
    let leases = Leases::abandoned(cluster, controllers.iter().map(String::as_str)).await?;

    // Only now is it certain that nothing changes the records.
    let (mut groups, mut recorded) = (Vec::new(), Vec::new());
    for namespace in namespaces {
        let records = list_checkpoints(search, namespace).await?;
        recorded.extend(records.iter().filter_map(|listed| Some(listed.stored.as_ref().ok()?.record.clone())));
        groups.extend(pools(search, namespace, records).await?);
    }

    let mut doubtful = Vec::new();
    if let Some(place) = &search.unrecorded {
        let mut group = Group::new(namespace, format!("at {}", place.scope));
        if let Err(diagnostic) = unrecorded(search, place, &recorded, &mut group, &mut doubtful).await {
            group.add(Thing::Unseen("whatever is there".into()), Some(diagnostic.to_string()));
        }
        groups.push(group);
    }
    if leases.get(namespace).is_some() {
        let mut controller = Group::new(namespace, format!("the controller in {namespace}"));
        controller.add(Thing::Lease, None);
        groups.push(controller);
    }
    Ok(Survey { groups, doubtful, leases })
}

async fn list_checkpoints(search: &Search, namespace: &str) -> Result<Vec<ListedCheckpoint>, Diagnostic> {
    search.cluster.list_checkpoints(namespace).await.map_err(|error| error.for_user("list pool records"))
}

async fn pools(search: &Search, namespace: &str, records: Vec<ListedCheckpoint>) -> Result<Vec<Group>, Diagnostic> {
    let cluster = &search.cluster;
    let mut pods = BTreeMap::<PoolId, Vec<PodFacts>>::new();
    for pod in cluster.list_runner_pods(namespace).await.map_err(|error| error.for_user("list runner pods"))? {
        pods.entry(pod.record).or_default().push(pod.facts);
    }
    let offspring =
        cluster.list_all_hook_resources(namespace).await.map_err(|error| error.for_user("list job pods"))?;
    let all_readable = records.iter().all(|listed| listed.stored.is_ok());

    let pools = records.into_iter().map(|listed| {
        let own = listed.stored.as_ref().ok().and_then(|stored| pods.remove(&stored.record.id));
        pool(search, listed, own.unwrap_or_default(), &offspring)
    });
    let mut groups: Vec<_> = stream::iter(pools).buffered(POOLS_AT_ONCE).collect().await;

    let mut strays = Group::new(namespace, format!("pods in {namespace} whose record is gone or cannot be read"));
    for pod in pods.into_values().flatten().filter(|pod| pod.deletion_deadline.is_none()) {
        let obstacle =
            (!all_readable || !has_exited(&pod)).then(|| "without the record, GitHub cannot be asked about it".into());
        strays.add(Thing::Runner { name: pod.name.clone(), registration: None, pod: Some(pod.into()) }, obstacle);
    }
    groups.push(strays);
    Ok(groups)
}

async fn pool(search: &Search, listed: ListedCheckpoint, pods: Vec<PodFacts>, offspring: &[HookResource]) -> Group {
    let StoredCheckpoint { key, uid, record } = match listed.stored {
        Ok(stored) => stored,
        Err(diagnostic) => {
            let mut group = Group::new(&listed.key.namespace, format!("the record {}", listed.key));
            group.add(Thing::Unseen("it and all that it owns".into()), Some(diagnostic.to_string()));
            return group;
        }
    };
    let mut group = Group::new(&key.namespace, format!("pool {}/{} at {}", key.namespace, record.pool, record.url));
    // A pool that never held its session has made nothing at GitHub.
    let seen = match record.scale_set_id.is_some() || !pods.is_empty() {
        true => at_github(search, &key.namespace, &record).await.map(Some),
        false => Ok(None),
    };
    match seen {
        Ok(None) => {}
        Ok(Some((client, registrations, scale_set))) => {
            group.github = Some(client);
            add_runners(&mut group, pods, registrations);
            scale_set.into_iter().for_each(|scale_set| group.add(scale_set, None));
        }
        Err(diagnostic) => {
            add_runners(&mut group, pods, Vec::new());
            let what = format!("scale set {} and registrations named *-{}-*", record.scale_set_name, record.id);
            group.add(Thing::Unseen(what), Some(diagnostic.to_string()));
        }
    }
    for object in offspring.iter().filter(|object| object.runner.record().as_ref() == Some(&record.id)) {
        group.add(Thing::HookResource(object.clone()), None);
    }
    group.add(Thing::PoolCheckpoint { key, uid, version: listed.version }, None);
    group
}

async fn at_github(
    search: &Search,
    namespace: &str,
    record: &PoolCheckpoint,
) -> Result<(ScopeClient, Vec<ListedRunner>, Option<Thing>), Diagnostic> {
    let (github, credentials) = search.github.as_ref().map_err(Clone::clone)?;
    credentials.permit(&record.credentials, &record.url, namespace, false)?;
    let client = github.scope(&record.credentials, &record.url);
    let look = async {
        let mut runners = client.list_runners().await?;
        runners.retain(|runner| runner.name.record().as_ref() == Some(&record.id));
        let found = match client.find_runner_group(&record.runner_group).await? {
            Some(group) => client.find_scale_set(group, &record.scale_set_name).await?,
            None => None,
        };
        // One that has been made again under the same name is someone else's.
        let ours = found.filter(|found| Some(found.id) == record.scale_set_id);
        Ok((
            runners,
            ours.map(|ours| Thing::ScaleSet { name: ours.name, id: ours.id, session: record.session_id.clone() }),
        ))
    };
    let (runners, scale_set) = look.await.map_err(|error: github::Error| error.diagnostic())?;
    Ok((client, runners, scale_set))
}

fn add_runners(group: &mut Group, pods: Vec<PodFacts>, registrations: Vec<ListedRunner>) {
    let mut runners = BTreeMap::<RunnerName, (Option<PodFacts>, Option<ListedRunner>)>::new();
    for pod in pods {
        let name = pod.name.clone();
        runners.entry(name).or_default().0 = Some(pod);
    }
    for listed in registrations {
        let name = listed.name.clone();
        runners.entry(name).or_default().1 = Some(listed);
    }
    for (name, (pod, listed)) in runners {
        let live = pod.as_ref().filter(|pod| !has_exited(pod));
        let obstacle = match (live, &listed) {
            (_, Some(listed)) if listed.busy => Some(BUSY),
            // Its registration ends with its job, and a wrapper script may still be at work.
            (Some(pod), None) if pod.marked_busy && pod.deletion_deadline.is_none() => Some(BUSY),
            (Some(_), _) if group.github.is_none() => Some("only GitHub can say that it has no job"),
            _ => None,
        };
        let (registration, pod) = (listed.map(|listed| listed.id), pod.map(Box::new));
        group.add(Thing::Runner { name, registration, pod }, obstacle.map(Into::into));
    }
}

/// A scale set carries no mark of who made it, and another cluster's runners are named as ours are.
async fn unrecorded(
    search: &Search,
    place: &Unrecorded,
    recorded: &[PoolCheckpoint],
    group: &mut Group,
    doubtful: &mut Vec<String>,
) -> Result<(), Diagnostic> {
    let (github, credentials) = search.github.as_ref().map_err(Clone::clone)?;
    let client = group.github.insert(github.scope(&credentials.name_for(&place.scope)?, &place.scope)).clone();
    let look = async {
        let runner_group = client.runner_group(&place.runner_group).await?;
        let mut known: Vec<_> = recorded
            .iter()
            .filter(|record| record.url == place.scope)
            .filter_map(|record| record.scale_set_id)
            .collect();
        for name in &place.scale_sets {
            if let Some(found) =
                client.find_scale_set(runner_group, name).await?.filter(|found| !known.contains(&found.id))
            {
                known.push(found.id);
                group.add(Thing::ScaleSet { name: found.name, id: found.id, session: None }, None);
            }
        }
        match client.list_scale_sets(runner_group).await {
            Ok(all) => doubtful
                .extend(all.iter().filter(|set| !known.contains(&set.id)).map(|set| format!("scale set {}", set.name))),
            Err(error) => doubtful.push(format!("other scale sets: {error}")),
        }
        for runner in client.list_runners().await?.iter().filter(|runner| !runner.online) {
            if runner.name.record().is_some_and(|id| recorded.iter().all(|record| record.id != id)) {
                doubtful.push(format!("offline registration {}", runner.name));
            }
        }
        Ok(())
    };
    look.await.map_err(|error: github::Error| error.diagnostic())
}

fn has_exited(pod: &PodFacts) -> bool {
    matches!(pod.stage, PodStage::Exited(_))
}
