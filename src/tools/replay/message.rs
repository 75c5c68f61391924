//! A webhook delivery: GitHub's headers, and the exact body that the signature covers.

use std::{collections::BTreeMap, fmt};

use secrecy::SecretString;

use crate::{
    model::{JobEvent, JobState, text::plain},
    webhook::{payload, sign},
};

pub const EVENT_HEADER: &str = "x-github-event";
const GUID_HEADER: &str = "x-github-delivery";
const SIGNATURE_HEADER: &str = "x-hub-signature-256";
const SHA1_SIGNATURE_HEADER: &str = "x-hub-signature";
/// Other headers come from a proxy or an unknown sender, and could mislead a proxy in front of the receiver.
const GITHUB_HEADERS: [&str; 10] = [
    EVENT_HEADER,
    GUID_HEADER,
    SIGNATURE_HEADER,
    SHA1_SIGNATURE_HEADER,
    "user-agent",
    "x-github-enterprise-host",
    "x-github-enterprise-version",
    "x-github-hook-id",
    "x-github-hook-installation-target-id",
    "x-github-hook-installation-target-type",
];
const MAX_HEADER_LENGTH: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    headers: BTreeMap<&'static str, String>,
    pub body: String,
}

impl Message {
    /// Keeps only the headers that GitHub could have sent.
    pub fn new(headers: impl IntoIterator<Item = (String, String)>, body: String) -> Self {
        let headers = headers.into_iter().filter_map(|(name, value)| {
            let name = GITHUB_HEADERS.into_iter().find(|known| known.eq_ignore_ascii_case(&name))?;
            let is_valid = value.len() <= MAX_HEADER_LENGTH && value.bytes().all(|byte| matches!(byte, b' '..=b'~'));
            is_valid.then_some((name, value))
        });
        Self { headers: headers.collect(), body }
    }

    pub fn headers(&self) -> &BTreeMap<&'static str, String> {
        &self.headers
    }

    /// Parses the body as the receiver will.
    pub fn parse(&self) -> Result<Option<JobEvent>, payload::Unreadable> {
        payload::read(self.headers.get(EVENT_HEADER).map(String::as_str), self.body.as_bytes())
    }

    /// Sets a new delivery GUID, because a receiver drops duplicates. The signature does not cover the GUID.
    pub fn renew_guid(&mut self) {
        let bits = |count: u32| fastrand::u64(..1 << count);
        let uuid = format!("{:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}", bits(32), bits(16), bits(12), bits(12), bits(48));
        self.headers.insert(GUID_HEADER, uuid);
    }

    pub fn sign(&mut self, secret: &SecretString) {
        self.headers.remove(SHA1_SIGNATURE_HEADER);
        self.headers.extend(sign(secret, self.body.as_bytes()).map(|signature| (SIGNATURE_HEADER, signature)));
    }
}

/// One short line that is safe in a terminal.
impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Ok(Some(JobEvent { job, state, .. })) = self.parse() else {
            return f
                .write_str(&self.headers.get(EVENT_HEADER).map_or_else(|| "no event".into(), |name| plain(name, 40)));
        };
        let state = match state {
            JobState::Queued => "queued",
            JobState::Gated => "waiting",
            JobState::Running => "in progress",
            JobState::Completed { .. } => "completed",
        };
        write!(f, "job {} {state} ({})", job.id.0, plain(&format!("{}: {}", job.repository, job.name), 80))
    }
}
