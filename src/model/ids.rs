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
id!(SessionId(text));
id!(
    /// A folder under `--credentials`.
    CredentialName(text)
);
id!(
    /// Marks the runners of one pool record, so that a registration without a pod is known as ours.
    PoolId(text)
);
id!(
    /// The name of a runner, its pod and its Secret: `POOL-RECORD-RANDOM`.
    RunnerName(text)
);
id!(
    /// A PersistentVolumeClaim that holds one copy of a cache.
    PvcName(text)
);

/// Container hooks cut longer pod names.
const NAME_LIMIT: usize = 45;
const RECORD_LENGTH: usize = 7;
const RANDOM_LENGTH: usize = 9;
/// Without vowels, so that no name spells a word.
const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

impl PoolId {
    /// The same for the same pool object, and different between installations.
    pub fn for_pool_uid(uid: &str) -> Self {
        let digest = Sha256::digest(uid);
        let letters = digest.iter().take(RECORD_LENGTH).map(|byte| letter(usize::from(*byte)));
        Self(letters.collect::<String>().into())
    }
}

impl RunnerName {
    pub fn fresh(pool: &str, record: &PoolId, rng: &mut fastrand::Rng) -> Self {
        let pool: String = pool.chars().take(NAME_LIMIT - RECORD_LENGTH - RANDOM_LENGTH - 2).collect();
        let random: String = (0..RANDOM_LENGTH).map(|_| letter(rng.usize(..ALPHABET.len()))).collect();
        Self(format!("{}-{record}-{random}", pool.trim_end_matches(['-', '.'])).into())
    }

    /// The record that this name points to, if it has the form of ours.
    pub fn record(&self) -> Option<PoolId> {
        let mut parts = self.0.rsplitn(3, '-');
        let (random, record, _pool) = (parts.next()?, parts.next()?, parts.next()?);
        (random.len() == RANDOM_LENGTH && record.len() == RECORD_LENGTH).then(|| record.into())
    }
}

impl PvcName {
    /// Unique, because it ends as the name of its first borrower does.
    pub fn for_first_user(runner: &RunnerName, pool: &str, cache: &str) -> Self {
        Self(format!("{pool}-{cache}-{}", runner.rsplit('-').next().unwrap_or_default()).into())
    }
}

fn letter(index: usize) -> char {
    char::from(ALPHABET[index % ALPHABET.len()])
}

/// A RunnerPool's place in the cluster.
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
    fn a_name_fits_the_hooks_limit_and_leads_back_to_its_record() {
        let mut rng = fastrand::Rng::with_seed(1);
        let record = PoolId::for_pool_uid("0b5f2c1e");
        for length in 1..=63 {
            let pool: String = "ab-".chars().cycle().take(length).collect();
            let name = RunnerName::fresh(&pool, &record, &mut rng);
            assert!(name.len() <= 45 && !name.contains("--"), "{name}");
            assert_eq!(name.record().as_ref(), Some(&record));
        }
    }

    #[test]
    fn other_controllers_names_lead_to_no_record() {
        for name in ["linux-8x7fq-runner-abcde", "build-01", ""] {
            assert_eq!(RunnerName::from(name).record(), None);
        }
    }
}
