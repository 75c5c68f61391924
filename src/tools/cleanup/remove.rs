//! Removes what a survey found. GitHub has the last word: it refuses a busy runner, and a session that is taken.

use futures::{StreamExt, stream};

use super::{BUSY, Group, Leases, Leftover, Search, Survey, Thing, WAITS};
use crate::{
    cluster::Cluster,
    github::ScopeClient,
    model::{Diagnostic, Removal, ScaleSetId, SessionId},
};

const RUNNERS_AT_ONCE: usize = 8;
const SESSION_OWNER: &str = "startline-cleanup";

enum PodBehavior {
    Removed,
    /// Its session is not the recorded one: another installation's, or one that a controller died too soon to record.
    Adopted,
}

impl Survey {
    /// Afterwards the survey holds only what remains. Gives the scale sets that were left to their holders.
    pub async fn remove(&mut self, search: &Search) -> Result<Vec<String>, Diagnostic> {
        self.leases.confirm(&search.cluster).await?;
        self.doubtful.clear();
        let mut adopted = Vec::new();
        for group in &mut self.groups {
            let (namespace, github) = (group.namespace.clone(), group.github.take());
            let remover = Remover { cluster: &search.cluster, namespace, leases: &self.leases, github };
            remover.empty(group, &mut adopted).await;
        }
        Ok(adopted)
    }
}

struct Remover<'a> {
    cluster: &'a Cluster,
    namespace: String,
    leases: &'a Leases,
    github: Option<ScopeClient>,
}

impl Remover<'_> {
    async fn empty(&self, group: &mut Group, adopted: &mut Vec<String>) {
        let (runners, rest): (Vec<_>, Vec<_>) =
            group.leftovers.drain(..).partition(|leftover| matches!(leftover.thing, Thing::Runner { .. }));
        let mut tried = stream::iter(runners).map(|runner| self.try_to_remove(runner)).buffered(RUNNERS_AT_ONCE);
        while let Some(result) = tried.next().await {
            group.leftovers.extend(result.err());
        }
        for mut leftover in rest {
            if group.has_obstacle() {
                leftover.obstacle.get_or_insert_with(|| WAITS.into());
            }
            let name = leftover.thing.to_string();
            match self.try_to_remove(leftover).await {
                Ok(PodBehavior::Removed) => {}
                Ok(PodBehavior::Adopted) => adopted.push(name),
                Err(leftover) => group.leftovers.push(leftover),
            }
        }
    }

    async fn try_to_remove(&self, leftover: Leftover) -> Result<PodBehavior, Leftover> {
        if leftover.obstacle.is_some() {
            return Err(leftover);
        }
        let result = self.remove(&leftover.thing).await;
        result.map_err(|why| Leftover { obstacle: Some(why.to_string()), ..leftover })
    }

    async fn remove(&self, thing: &Thing) -> anyhow::Result<PodBehavior> {
        let Self { cluster, namespace, .. } = self;
        // A controller that has started meanwhile uses these, and its busy pods would go with the record.
        if matches!(thing, Thing::ScaleSet { .. } | Thing::PoolCheckpoint { .. }) {
            self.leases.confirm(cluster).await?;
        }
        match (thing, &self.github) {
            (Thing::Runner { name, registration, pod }, github) => {
                // Without GitHub, the survey has let through only pods whose runner has exited.
                if let Some(github) = github {
                    anyhow::ensure!(github.deregister(name, *registration).await? != Removal::Busy, BUSY);
                }
                if let Some(pod) = pod {
                    cluster.delete_pod(namespace, name, Some(&pod.uid)).await?;
                }
            }
            (Thing::ScaleSet { id, session, .. }, Some(github)) => {
                return scale_set(github, *id, session.as_ref()).await;
            }
            (Thing::HookResource(object), _) => cluster.delete_hook_resource(namespace, object).await?,
            (Thing::PoolCheckpoint { key, uid, version }, _) => {
                cluster.delete_checkpoint(key, uid, version.as_deref()).await?
            }
            (Thing::Lease, _) => {
                if let Some(lease) = self.leases.get(namespace) {
                    cluster.delete_lease(namespace, lease).await?;
                }
            }
            (Thing::ScaleSet { .. } | Thing::Unseen(_), _) => anyhow::bail!("GitHub cannot be asked"),
        }
        Ok(PodBehavior::Removed)
    }
}

/// Only whoever holds a scale set's session may delete it.
async fn scale_set(github: &ScopeClient, id: ScaleSetId, recorded: Option<&SessionId>) -> anyhow::Result<PodBehavior> {
    let ours_is_closed = match recorded {
        Some(session) => github.delete_session(id, session).await.is_ok(),
        None => false,
    };
    let session = match github.open_session(id, SESSION_OWNER).await {
        Err(error) if error.is_session_taken() && ours_is_closed => return Ok(PodBehavior::Adopted),
        Err(error) if error.is_session_taken() => anyhow::bail!(
            "its session is held, by another installation or by a controller that died less than two minutes ago"
        ),
        result => result?,
    };
    if let Err(error) = github.delete_scale_set(id).await {
        // If this fails too, it expires.
        github.delete_session(id, &session.id).await.ok();
        return Err(error.into());
    }
    Ok(PodBehavior::Removed)
}
