//! The PVCs of a pool's caches. Each write is conditional on the `resourceVersion` just read, so two writers cannot
//! both assign the same PVC.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    Cluster,
    call::{Error, call, optional},
    pod::{Owner, POOL_ID_LABEL, POOL_LABEL},
    quota::create,
};
use crate::{
    crd::{Cache, parse_duration},
    model::{PoolId, PoolKey, PvcFacts, PvcName, PvcRelease, Quarantine, RunnerName, text::plain},
};

const CACHE_LABEL: &str = "startline.dev/cache";
// These annotation keys are stored on existing PVCs, so they must not change.
const REVISION: &str = "startline.dev/revision";
const KEEP_FOR: &str = "startline.dev/keep-for";
const ASSIGNED_TO: &str = "startline.dev/borrower";
const ASSIGNED_AT: &str = "startline.dev/lent-at";
const USED_AT: &str = "startline.dev/used-at";
const QUARANTINED_AT: &str = "startline.dev/set-aside-at";
const QUARANTINE_REASON: &str = "startline.dev/set-aside-because";

const VOLUME_FAILURE_REASONS: &[&str] = &["FailedAttachVolume", "FailedMount", "FailedMapVolume"];
/// The kubelet emits these Events only once every volume is mounted.
const VOLUMES_MOUNTED_REASONS: &[&str] = &["Pulling", "Pulled", "Created", "Started"];

/// Each write returns the PVC as it is afterwards, or `None` if it is gone.
type WriteResult = Result<Option<PvcFacts>, Error>;

impl Cluster {
    pub async fn list_pvcs(&self, namespace: &str, pool_id: &PoolId) -> Result<Vec<PvcFacts>, Error> {
        let params = ListParams::default().labels(&format!("{POOL_ID_LABEL}={pool_id},{CACHE_LABEL}"));
        let api = self.pvcs(namespace);
        Ok(call(|| api.list(&params)).await?.iter().filter_map(facts).collect())
    }

    /// Creates a PVC that is already assigned to a runner. It is deleted with the pool.
    pub async fn create_pvc(
        &self,
        (pool, owner): (&PoolKey, &Owner),
        cache: &Cache,
        name: &PvcName,
        assigned_to: &RunnerName,
        now: Timestamp,
    ) -> WriteResult {
        let mut annotations = assignment_annotations(cache, assigned_to, now);
        annotations[REVISION] = json!(cache.revision);
        let pvc = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {
                "name": name,
                "labels": { POOL_LABEL: pool.name, POOL_ID_LABEL: owner.id, CACHE_LABEL: cache.name },
                "annotations": annotations,
                "ownerReferences": owner.references(),
            },
            "spec": cache.claim,
        });
        // Sent as raw JSON, because users may write a size as a number.
        let requests = kube::core::Request::new(self.pvcs(&pool.namespace).resource_url());
        let created = create(|| async {
            let request = requests.create(&PostParams::default(), pvc.to_string().into_bytes());
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await
        });
        Ok(facts(&created.await?))
    }

    /// Leaves the PVC unchanged if it is already assigned.
    pub async fn assign_pvc(
        &self,
        namespace: &str,
        cache: &Cache,
        name: &PvcName,
        assigned_to: &RunnerName,
        now: Timestamp,
    ) -> WriteResult {
        let mut annotations = assignment_annotations(cache, assigned_to, now);
        (annotations[QUARANTINED_AT], annotations[QUARANTINE_REASON]) = (Value::Null, Value::Null);
        self.annotate_if_assigned_to(namespace, name, None, annotations).await
    }

    pub async fn release_pvc(&self, namespace: &str, name: &PvcName, release: &PvcRelease) -> WriteResult {
        let mut annotations = json!({ ASSIGNED_TO: null });
        if let Some(used_at) = release.used_at {
            annotations[USED_AT] = json!(used_at);
        }
        if let Some(Quarantine { at, why }) = &release.quarantine {
            (annotations[QUARANTINED_AT], annotations[QUARANTINE_REASON]) = (json!(at), json!(why));
        }
        self.annotate_if_assigned_to(namespace, name, Some(&release.assigned_to), annotations).await
    }

    /// Keeps the PVC if it has been assigned or used since `expired` was read.
    pub async fn delete_pvc(&self, namespace: &str, expired: &PvcFacts) -> WriteResult {
        let Some((pvc, version)) = self.read_pvc(namespace, &expired.name).await? else { return Ok(None) };
        if pvc != *expired {
            return Ok(Some(pvc));
        }
        let preconditions = Some(Preconditions { resource_version: version, uid: None });
        let (api, params) = (self.pvcs(namespace), DeleteParams { preconditions, ..DeleteParams::default() });
        optional(call(|| api.delete(&expired.name, &params)).await).map(|_| None)
    }

    /// The messages of Events about volumes that keep this pod from starting.
    pub async fn volume_failures(&self, namespace: &str, pod: &RunnerName) -> Result<Vec<Arc<str>>, Error> {
        let params = ListParams::default().fields(&format!("involvedObject.name={pod}")).limit(200);
        let api = self.api::<Event>(namespace);
        let events = call(|| api.list(&params)).await?;
        let has_reason =
            |event: &Event, reasons: &[&str]| reasons.contains(&event.reason.as_deref().unwrap_or_default());
        if events.iter().any(|event| has_reason(event, VOLUMES_MOUNTED_REASONS)) {
            return Ok(Vec::new());
        }
        let failures = events.iter().filter(|event| has_reason(event, VOLUME_FAILURE_REASONS));
        Ok(failures.filter_map(|event| Some(plain(event.message.as_deref()?, 500).into())).collect())
    }

    async fn annotate_if_assigned_to(
        &self,
        namespace: &str,
        name: &PvcName,
        assigned_to: Option<&RunnerName>,
        annotations: Value,
    ) -> WriteResult {
        let Some((pvc, version)) = self.read_pvc(namespace, name).await? else { return Ok(None) };
        if pvc.assigned_to.as_ref() != assigned_to {
            return Ok(Some(pvc));
        }
        let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": version, "annotations": annotations } }));
        let (api, params) = (self.pvcs(namespace), PatchParams::default());
        Ok(optional(call(|| api.patch(name, &params, &patch)).await)?.as_ref().and_then(facts))
    }

    async fn read_pvc(&self, namespace: &str, name: &str) -> Result<Option<(PvcFacts, Option<String>)>, Error> {
        let api = self.pvcs(namespace);
        Ok(optional(call(|| api.get(name)).await)?.and_then(|pvc| Some((facts(&pvc)?, pvc.resource_version()))))
    }

    fn pvcs(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        self.api(namespace)
    }
}

fn assignment_annotations(cache: &Cache, assigned_to: &RunnerName, now: Timestamp) -> Value {
    json!({ ASSIGNED_TO: assigned_to, ASSIGNED_AT: now, KEEP_FOR: format!("{}s", cache.keep_for.as_secs()) })
}

pub(super) fn facts(pvc: &PersistentVolumeClaim) -> Option<PvcFacts> {
    if pvc.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let text = |key: &str| pvc.annotations().get(key).map(String::as_str);
    let time = |key: &str| text(key)?.parse::<Timestamp>().ok();
    let why = || plain(text(QUARANTINE_REASON).unwrap_or_default(), 500).into();
    Some(PvcFacts {
        name: pvc.metadata.name.as_deref()?.into(),
        cache: pvc.labels().get(CACHE_LABEL)?.as_str().into(),
        revision: text(REVISION).unwrap_or_default().into(),
        keep_for: text(KEEP_FOR).and_then(|text| parse_duration(text).ok()).unwrap_or(Duration::MAX),
        volume: pvc
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_name.as_deref())
            .filter(|name| !name.is_empty())
            .map(Into::into),
        assigned_to: text(ASSIGNED_TO).map(Into::into),
        assigned_at: time(ASSIGNED_AT).or(pvc.creation_timestamp().map(|created| created.0))?,
        used_at: time(USED_AT),
        quarantine: time(QUARANTINED_AT).map(|at| Quarantine { at, why: why() }),
    })
}
