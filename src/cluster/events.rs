//! Events on a RunnerPool, which `kubectl describe` shows.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;

use super::{
    Cluster,
    call::{Error, call, optional},
};
use crate::{
    crd,
    model::{PoolKey, RunnerName, text::plain},
};

/// These Events are also served through `events.k8s.io`, which limits a message to 1,024 bytes.
const MAX_MESSAGE_BYTES: usize = 1000;

pub struct PoolEvent {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    /// How often it has happened since `first`.
    pub count: u64,
    pub first: Timestamp,
    /// Tells apart Events that have the same reason and time.
    pub runner: Option<RunnerName>,
}

impl Cluster {
    /// Events with the same pool, reason and `first` are one object, whose count is updated.
    pub async fn write_event(&self, pool: &PoolKey, uid: &str, event: &PoolEvent, now: Timestamp) -> Result<(), Error> {
        let api = self.api::<Event>(&pool.namespace);
        let subject = event.runner.as_deref().unwrap_or(&pool.name);
        let name = format!("{subject}.{}.{:x}", event.reason.to_lowercase(), event.first.as_millisecond());
        let count = i32::try_from(event.count).unwrap_or(i32::MAX);
        let mut message = plain(&event.message, MAX_MESSAGE_BYTES);
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));

        if event.first != now {
            let patch = Patch::Merge(json!({ "count": count, "message": message, "lastTimestamp": Time(now) }));
            let params = PatchParams::default();
            // The API server deletes an Event after an hour, and it must then be created again.
            if optional(call(|| api.patch(&name, &params, &patch)).await)?.is_some() {
                return Ok(());
            }
        }
        let resource = crd::api_resource();
        let object = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(resource.api_version),
                kind: Some(resource.kind),
                namespace: Some(pool.namespace.to_string()),
                name: Some(pool.name.to_string()),
                uid: Some(uid.into()),
                ..ObjectReference::default()
            },
            type_: Some(if event.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.clone()),
            message: Some(message),
            count: Some(count),
            first_timestamp: Some(Time(event.first)),
            last_timestamp: Some(Time(now)),
            source: Some(EventSource { component: Some("startline".into()), host: None }),
            reporting_component: Some("startline".into()),
            ..Event::default()
        };
        let params = PostParams::default();
        match call(|| api.create(&params, &object)).await {
            Err(already_exists) if already_exists.code() == Some(409) => Ok(()),
            result => result.map(drop),
        }
    }
}
