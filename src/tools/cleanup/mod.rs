//! What an uninstall left, in the cluster and at GitHub: [`survey`] lists it and changes nothing, and
//! [`Survey::remove`] removes it.
//!
//! A record is the proof that something is ours, so it goes last. A run that could not finish can be repeated.

mod liveness;
mod remove;
mod survey;

use std::{collections::BTreeSet, fmt};

use self::liveness::Leases;
pub use self::survey::survey;
use crate::{
    cluster::{CheckpointKey, Cluster},
    github::{Credentials, GitHub, ScopeClient},
    model::{Diagnostic, HookResource, PodFacts, RunnerId, RunnerName, ScaleSetId, Scope, SessionId, text::plain},
};

pub struct Search {
    pub cluster: Cluster,
    pub namespace: String,
    /// Other namespaces that a controller in `namespace` served.
    pub served: BTreeSet<String>,
    /// Or why GitHub cannot be asked.
    pub github: Result<(GitHub, Credentials), Diagnostic>,
    pub unrecorded: Option<Unrecorded>,
}

/// Where to look at GitHub when the records have gone with their namespace.
pub struct Unrecorded {
    pub scope: Scope,
    pub runner_group: String,
    /// The scale sets that the user says were this installation's.
    pub scale_sets: Vec<String>,
}

pub struct Survey {
    groups: Vec<Group>,
    /// Things that may or may not be ours. They are only shown.
    doubtful: Vec<String>,
    leases: Leases,
}

/// What is left of one pool. Its runners come first, and nothing after them goes while something before it stays.
struct Group {
    title: String,
    namespace: String,
    github: Option<ScopeClient>,
    leftovers: Vec<Leftover>,
}

struct Leftover {
    thing: Thing,
    /// Why it stays.
    obstacle: Option<String>,
}

enum Thing {
    Runner {
        name: RunnerName,
        registration: Option<RunnerId>,
        pod: Option<Box<PodFacts>>,
    },
    /// What container hooks made for a runner. Nothing owns most of it.
    HookResource(HookResource),
    ScaleSet {
        name: String,
        id: ScaleSetId,
        session: Option<SessionId>,
    },
    PoolCheckpoint {
        key: CheckpointKey,
        uid: String,
        version: Option<String>,
    },
    Lease,
    /// Something that could not be looked at, so it always has an obstacle.
    Unseen(String),
}

impl Survey {
    /// Whether nothing of ours is known to be left.
    pub fn is_empty(&self) -> bool {
        self.leftovers().next().is_none()
    }

    pub fn removable(&self) -> usize {
        self.leftovers().filter(|leftover| leftover.obstacle.is_none()).count()
    }

    fn leftovers(&self) -> impl Iterator<Item = &Leftover> {
        self.groups.iter().flat_map(|group| &group.leftovers)
    }
}

impl Group {
    fn new(namespace: &str, title: String) -> Self {
        Self { title, namespace: namespace.into(), github: None, leftovers: Vec::new() }
    }

    fn add(&mut self, thing: Thing, obstacle: Option<String>) {
        let waits = !matches!(thing, Thing::Runner { .. }) && self.has_obstacle();
        self.leftovers.push(Leftover { thing, obstacle: obstacle.or_else(|| waits.then(|| WAITS.into())) });
    }

    fn has_obstacle(&self) -> bool {
        self.leftovers.iter().any(|leftover| leftover.obstacle.is_some())
    }
}

const WAITS: &str = "it goes after the above";
const BUSY: &str = "it is running a job";

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for group in self.groups.iter().filter(|group| !group.leftovers.is_empty()) {
            writeln!(f, "{}", plain(&group.title, 400))?;
            for Leftover { thing, obstacle } in &group.leftovers {
                let thing = plain(&thing.to_string(), 400);
                match obstacle {
                    None => writeln!(f, "  remove  {thing}")?,
                    Some(why) => writeln!(f, "  keep    {thing}: {}", plain(why, 2000))?,
                }
            }
        }
        if !self.doubtful.is_empty() {
            writeln!(
                f,
                "no record says whose these are; name a scale set with --scale-set to remove it and its runners"
            )?;
        }
        self.doubtful.iter().try_for_each(|thing| writeln!(f, "  keep    {}", plain(thing, 2000)))
    }
}

impl fmt::Display for Thing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Runner { name, pod: None, .. } => write!(f, "registration {name}"),
            Self::Runner { name, registration: None, .. } => write!(f, "pod {name}"),
            Self::Runner { name, .. } => write!(f, "pod and registration {name}"),
            Self::HookResource(object) => write!(f, "{} {} of the runner {}", object.kind, object.name, object.runner),
            Self::ScaleSet { name, .. } => write!(f, "scale set {name}"),
            Self::PoolCheckpoint { key, .. } => {
                write!(f, "ConfigMap {}, the record, with any cache volumes and accounts that it owns", key.name)
            }
            Self::Lease => f.write_str("Lease"),
            Self::Unseen(what) => f.write_str(what),
        }
    }
}
