use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident(number)) => {
        id!($(#[$doc])* #[derive(Copy)] $name: u64);
    };
    ($(#[$doc:meta])* $name:ident(text)) => {
        id!($(#[$doc])* $name: Arc<str>);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }
    };
    ($(#[$doc:meta])* $name:ident: $inner:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(
    /// A job's id in webhooks and the REST API. The scale set does not know it.
    JobId(number)
);
id!(RunId(number));
id!(RunnerId(number));
id!(ScaleSetId(number));
id!(GroupId(number));
id!(SessionId(text));
id!(
    /// A directory under `--credentials`.
    CredentialName(text)
);
id!(
    /// Identifies a pool in its runners' names and in the label `startline.dev/record`. It is stored in the pool's
    /// checkpoint, and shows that a registration without a pod is ours.
    PoolId(text)
);
id!(
    /// The name of a runner, its pod and its Secret: `POOL-POOLID-RANDOM`.
    RunnerName(text)
);
id!(
    /// A PersistentVolumeClaim that holds one copy of a cache.
    PvcName(text)
);

/// The container hooks add a suffix to a runner's name, and truncate longer names.
const NAME_LIMIT: usize = 45;
const POOL_ID_LENGTH: usize = 7;
const RANDOM_LENGTH: usize = 9;
/// Without vowels, so that no name spells a word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

impl PoolId {
    /// The same for the same pool object, and different between installations.
    pub fn for_pool_uid(uid: &str) -> Self {
        let digest = Sha256::digest(uid);
        let letters = digest.iter().take(POOL_ID_LENGTH).map(|byte| letter(usize::from(*byte)));
        Self(letters.collect::<String>().into())
    }
}

impl RunnerName {
    pub fn fresh(pool: &str, id: &PoolId, rng: &mut fastrand::Rng) -> Self {
        let pool: String = pool.chars().take(NAME_LIMIT - POOL_ID_LENGTH - RANDOM_LENGTH - 2).collect();
        let random: String = (0..RANDOM_LENGTH).map(|_| letter(rng.usize(..ALPHABET.len()))).collect();
        Self(format!("{}-{id}-{random}", pool.trim_end_matches(['-', '.'])).into())
    }

    /// The id of the runner's pool, if the name has the form that we give.
    pub fn pool_id(&self) -> Option<PoolId> {
        let mut parts = self.0.rsplitn(3, '-');
        let (random, id, _pool) = (parts.next()?, parts.next()?, parts.next()?);
        (random.len() == RANDOM_LENGTH && id.len() == POOL_ID_LENGTH).then(|| id.into())
    }

    /// Whether some installation of Startline chose this name. Such a runner takes only one job.
    pub fn is_generated(&self) -> bool {
        let is_random = |part: &str| part.bytes().all(|byte| ALPHABET.contains(&byte));
        self.pool_id().is_some() && self.0.rsplit('-').take(2).all(is_random)
    }
}

impl PvcName {
    /// Unique, because it ends with the random part of the name of the first runner that uses it.
    pub fn for_first_user(runner: &RunnerName, pool: &str, cache: &str) -> Self {
        Self(format!("{pool}-{cache}-{}", runner.rsplit('-').next().unwrap_or_default()).into())
    }
}

fn letter(index: usize) -> char {
    char::from(ALPHABET[index % ALPHABET.len()])
}

/// A RunnerPool's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PoolKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl PoolKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// What people and metrics call the pool.
    pub fn label(&self, several_namespaces: bool) -> String {
        if several_namespaces { self.to_string() } else { self.name.to_string() }
    }
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_fits_the_hooks_limit_and_leads_back_to_its_pool() {
        let mut rng = fastrand::Rng::with_seed(1);
        let id = PoolId::for_pool_uid("0b5f2c1e");
        for length in 1..=63 {
            let pool: String = "ab-".chars().cycle().take(length).collect();
            let name = RunnerName::fresh(&pool, &id, &mut rng);
            assert!(name.len() <= 45 && !name.contains("--"), "{name}");
            assert_eq!((name.pool_id().as_ref(), name.is_generated()), (Some(&id), true));
        }
    }

    #[test]
    fn other_controllers_names_lead_to_no_pool() {
        for name in ["linux-8x7fq-runner-abcde", "build-01", ""] {
            assert_eq!(RunnerName::from(name).pool_id(), None);
        }
        assert!(!RunnerName::from("gpu-machine-123456789").is_generated());
    }
}
