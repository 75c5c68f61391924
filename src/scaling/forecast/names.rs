//! Recognises a job from one run to the next, although its name holds hashes, branch names and numbers.

use serde::{Deserialize, Serialize};

use crate::model::JobRef;

/// More of a name than this is not read.
const MAX_NAME: usize = 256;

/// A job that recurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Kind {
    /// Its repository, with or without its workflow.
    pub scope: u64,
    pub name: u64,
}

impl Kind {
    /// The job in its own workflow, and then in any workflow of its repository.
    ///
    /// The second serves for a workflow that has not been seen, as when each run is named after its pull request.
    pub fn of(job: &JobRef) -> [Self; 2] {
        let parts = job.repository.iter().flat_map(|repository| [&*repository.owner, "/", &*repository.name]);
        let repository = hash(parts.flat_map(str::bytes).map(|byte| byte.to_ascii_lowercase()));
        let workflow = normalize(job.workflow.as_deref().unwrap_or_default());
        let name = hash(normalize(job.name.as_deref().unwrap_or_default()).bytes());
        [hash(repository.to_le_bytes().into_iter().chain(workflow.bytes())), repository]
            .map(|scope| Self { scope, name })
    }
}

/// It is stored as text, because it is a key in JSON.
impl From<Kind> for String {
    fn from(kind: Kind) -> Self {
        format!("{:016x}{:016x}", kind.scope, kind.name)
    }
}

impl TryFrom<String> for Kind {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(|both| Self { scope: (both >> 64) as u64, name: both as u64 })
    }
}

/// FNV-1a. The standard library's hash may change between releases, and these are stored.
pub fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

/// The words of a name in lower case, with `#` for each number or hash and `@` for each branch.
pub fn normalize(name: &str) -> String {
    let name = name[..name.floor_char_boundary(MAX_NAME)].to_lowercase();
    let mut words: Vec<&str> = Vec::new();
    for phrase in name.split(|character: char| character.is_whitespace() || "()[],".contains(character)) {
        // The scale set names a workflow `OWNER/REPO/PATH@REF`.
        let phrase = phrase.split('@').next().unwrap_or_default();
        if is_branch(phrase) {
            words.push("@");
        } else {
            let parts = phrase.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
            words.extend(parts.map(|word| if is_number_or_hash(word) { "#" } else { word }));
        }
    }
    // Versions and dates differ in how many numbers they have.
    words.dedup_by(|word, previous| *word == "#" && *previous == "#");
    words.join(" ")
}

fn is_branch(phrase: &str) -> bool {
    match phrase.split_once('/') {
        // Platforms such as `linux/arm64` take very different times to build.
        Some(("" | "linux" | "windows" | "darwin", _)) => false,
        Some(_) => !phrase.ends_with(".yml") && !phrase.ends_with(".yaml"),
        None => matches!(phrase, "main" | "master" | "develop" | "trunk"),
    }
}

fn is_number_or_hash(word: &str) -> bool {
    let digits = word.strip_prefix('v').filter(|rest| !rest.is_empty()).unwrap_or(word);
    digits.bytes().all(|byte| byte.is_ascii_digit())
        || (word.len() >= 7 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
