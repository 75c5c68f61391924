//! Counts each ServiceAccount's writes, from the API server's audit log.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

/// The annotation that Startline patches onto a pod to make the kubelet retry it.
const WAKE_ANNOTATION: &str = "startline.dev/registered";
pub const WAKE: &str = "wake pods";
/// Longer than any pause between two writes of a controller that still has work to do.
const QUIET_PERIOD: Duration = Duration::from_millis(2200);

pub struct AuditLog(TempDir);

/// A byte offset in the log.
#[derive(Clone, Copy)]
pub struct LogOffset(u64);

/// Write counts by verb and resource, such as `patch runnerpools/status`. Rejected writes count too.
pub type Writes = BTreeMap<String, usize>;

impl AuditLog {
    pub fn new() -> Self {
        let (accounts, writes) =
            (["system:serviceaccounts"], ["create", "update", "patch", "delete", "deletecollection"]);
        let pods = json!([{"group": "", "resources": ["pods"]}]);
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "Request", "userGroups": accounts, "verbs": ["patch"], "resources": pods},
                {"level": "Metadata", "userGroups": accounts, "verbs": writes},
            ],
        });
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("policy.json"), policy.to_string()).unwrap();
        Self(dir)
    }

    pub fn server_flags(&self) -> String {
        let (policy, log) = (self.0.path().join("policy.json"), self.log());
        // By default the log would be rotated at 100 MB.
        format!(
            "--audit-policy-file={} --audit-log-path={} --audit-log-maxsize=100000",
            policy.display(),
            log.display()
        )
    }

    pub fn offset(&self) -> LogOffset {
        LogOffset(self.log().metadata().unwrap().len())
    }

    /// Waits until the namespace's writes stop. Lease renewals never stop, so they are ignored.
    pub async fn until_no_writes(&self, namespace: &str) {
        loop {
            let last = self.offset();
            tokio::time::sleep(QUIET_PERIOD).await;
            if self.writes(namespace, last).keys().all(|kind| kind.ends_with("leases")) {
                return;
            }
        }
    }

    pub fn writes(&self, namespace: &str, since: LogOffset) -> Writes {
        let mut writes = Writes::new();
        for entry in self.entries(namespace, since) {
            let (verb, object) = (entry["verb"].as_str().unwrap(), &entry["objectRef"]);
            let path: Vec<_> = ["resource", "subresource"].iter().filter_map(|part| object[part].as_str()).collect();
            let wakes = !entry["requestObject"]["metadata"]["annotations"][WAKE_ANNOTATION].is_null();
            *writes.entry(if wakes { WAKE.into() } else { format!("{verb} {}", path.join("/")) }).or_default() += 1;
        }
        writes
    }

    /// When the API server answered the first create of a Secret for that pool.
    pub fn first_secret(&self, namespace: &str, pool: &str, since: LogOffset) -> Timestamp {
        let mut creates = self.entries(namespace, since).filter(|entry| entry["responseStatus"]["code"] == 201);
        let entry = creates.find(|entry| {
            let object = &entry["objectRef"];
            object["resource"] == "secrets" && object["name"].as_str().unwrap().starts_with(pool)
        });
        entry.unwrap()["stageTimestamp"].as_str().unwrap().parse().unwrap()
    }

    fn entries(&self, namespace: &str, LogOffset(offset): LogOffset) -> impl Iterator<Item = Value> {
        let mut log = File::open(self.log()).unwrap();
        log.seek(SeekFrom::Start(offset)).unwrap();
        let entries = BufReader::new(log).lines().filter_map(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        entries.filter(move |entry| entry["objectRef"]["namespace"] == namespace)
    }

    fn log(&self) -> PathBuf {
        self.0.path().join("audit.log")
    }
}
