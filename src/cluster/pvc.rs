//! The claims of a pool's caches. Each change is made to the version just read, so two writers cannot both lend one.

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
    call::{Error, call, found},
    pod::{Owner, POOL_ID_LABEL, POOL_LABEL},
};
use crate::{
    crd::{Cache, parse_duration},
    model::{PoolId, PoolKey, PvcFacts, PvcName, PvcRelease, Quarantine, RunnerName, text::plain},
};

const CACHE_LABEL: &str = "startline.dev/cache";
const REVISION: &str = "startline.dev/revision";
const KEEP_FOR: &str = "startline.dev/keep-for";
const BORROWER: &str = "startline.dev/borrower";
const LENT_AT: &str = "startline.dev/lent-at";
const USED_AT: &str = "startline.dev/used-at";
const SET_ASIDE_AT: &str = "startline.dev/set-aside-at";
const SET_ASIDE_BECAUSE: &str = "startline.dev/set-aside-because";

const VOLUME_FAILURES: &[&str] = &["FailedAttachVolume", "FailedMount", "FailedMapVolume"];
/// The kubelet turns to images and containers only once every volume is mounted.
const PAST_VOLUMES: &[&str] = &["Pulling", "Pulled", "Created", "Started"];

/// Each change gives the claim as it then is, or `None` if it is gone.
type Changed = Result<Option<PvcFacts>, Error>;

impl Cluster {
    pub async fn list_pvcs(&self, namespace: &str, record: &PoolId) -> Result<Vec<PvcFacts>, Error> {
        let params = ListParams::default().labels(&format!("{POOL_ID_LABEL}={record},{CACHE_LABEL}"));
        let api = self.claims(namespace);
        Ok(call(|| api.list(&params)).await?.iter().filter_map(facts).collect())
    }

    /// Makes a claim that is lent from the start. It goes with the pool's record.
    pub async fn create_pvc(
        &self,
        (pool, owner): (&PoolKey, &Owner),
        cache: &Cache,
        name: &PvcName,
        assigned_to: &RunnerName,
        now: Timestamp,
    ) -> Changed {
        let mut annotations = loan(cache, assigned_to, now);
        annotations[REVISION] = json!(cache.revision);
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {
                "name": name,
                "labels": { POOL_LABEL: pool.name, POOL_ID_LABEL: owner.id, CACHE_LABEL: cache.name },
                "annotations": annotations,
                "ownerReferences": [owner.reference()],
            },
            "spec": cache.claim,
        });
        // As JSON, because a size may be written as a number.
        let requests = kube::core::Request::new(self.claims(&pool.namespace).resource_url());
        let created = call(|| async {
            let request = requests.create(&PostParams::default(), claim.to_string().into_bytes());
            self.client.request(request.map_err(kube::Error::BuildRequest)?).await
        });
        Ok(facts(&created.await?))
    }

    /// A claim that someone else has borrowed stays theirs.
    pub async fn assign_pvc(
        &self,
        namespace: &str,
        cache: &Cache,
        name: &PvcName,
        assigned_to: &RunnerName,
        now: Timestamp,
    ) -> Changed {
        let mut annotations = loan(cache, assigned_to, now);
        (annotations[SET_ASIDE_AT], annotations[SET_ASIDE_BECAUSE]) = (Value::Null, Value::Null);
        self.annotate_if_lent_to(namespace, name, None, annotations).await
    }

    pub async fn release_pvc(&self, namespace: &str, name: &PvcName, ended: &PvcRelease) -> Changed {
        let mut annotations = json!({ BORROWER: null });
        if let Some(used_at) = ended.used_at {
            annotations[USED_AT] = json!(used_at);
        }
        if let Some(Quarantine { at, why }) = &ended.quarantine {
            (annotations[SET_ASIDE_AT], annotations[SET_ASIDE_BECAUSE]) = (json!(at), json!(why));
        }
        self.annotate_if_lent_to(namespace, name, Some(&ended.assigned_to), annotations).await
    }

    /// Spares a claim that has been lent or used since it was `expired`.
    pub async fn delete_pvc(&self, namespace: &str, expired: &PvcFacts) -> Changed {
        let Some((claim, version)) = self.read_claim(namespace, &expired.name).await? else { return Ok(None) };
        if claim != *expired {
            return Ok(Some(claim));
        }
        let preconditions = Some(Preconditions { resource_version: version, uid: None });
        let (api, params) = (self.claims(namespace), DeleteParams { preconditions, ..DeleteParams::default() });
        found(call(|| api.delete(&expired.name, &params)).await).map(|_| None)
    }

    /// What the cluster has said about volumes that keep this pod from starting.
    pub async fn volume_failures(&self, namespace: &str, pod: &RunnerName) -> Result<Vec<Arc<str>>, Error> {
        let params = ListParams::default().fields(&format!("involvedObject.name={pod}")).limit(200);
        let api = self.api::<Event>(namespace);
        let events = call(|| api.list(&params)).await?;
        let is_among = |event: &Event, reasons: &[&str]| reasons.contains(&event.reason.as_deref().unwrap_or_default());
        if events.iter().any(|event| is_among(event, PAST_VOLUMES)) {
            return Ok(Vec::new());
        }
        let failures = events.iter().filter(|event| is_among(event, VOLUME_FAILURES));
        Ok(failures.filter_map(|event| Some(plain(event.message.as_deref()?, 500).into())).collect())
    }

    async fn annotate_if_lent_to(
        &self,
        namespace: &str,
        name: &PvcName,
        assigned_to: Option<&RunnerName>,
        annotations: Value,
    ) -> Changed {
        let Some((claim, version)) = self.read_claim(namespace, name).await? else { return Ok(None) };
        if claim.assigned_to.as_ref() != assigned_to {
            return Ok(Some(claim));
        }
        let patch = Patch::Merge(json!({ "metadata": { "resourceVersion": version, "annotations": annotations } }));
        let (api, params) = (self.claims(namespace), PatchParams::default());
        Ok(found(call(|| api.patch(name, &params, &patch)).await)?.as_ref().and_then(facts))
    }

    async fn read_claim(&self, namespace: &str, name: &str) -> Result<Option<(PvcFacts, Option<String>)>, Error> {
        let api = self.claims(namespace);
        Ok(found(call(|| api.get(name)).await)?.and_then(|claim| Some((facts(&claim)?, claim.resource_version()))))
    }

    fn claims(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        self.api(namespace)
    }
}

fn loan(cache: &Cache, assigned_to: &RunnerName, now: Timestamp) -> Value {
    json!({ BORROWER: assigned_to, LENT_AT: now, KEEP_FOR: format!("{}s", cache.keep_for.as_secs()) })
}

fn facts(claim: &PersistentVolumeClaim) -> Option<PvcFacts> {
    if claim.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let text = |key: &str| claim.annotations().get(key).map(String::as_str);
    let time = |key: &str| text(key)?.parse::<Timestamp>().ok();
    let why = || plain(text(SET_ASIDE_BECAUSE).unwrap_or_default(), 500).into();
    Some(PvcFacts {
        name: claim.metadata.name.as_deref()?.into(),
        cache: claim.labels().get(CACHE_LABEL)?.as_str().into(),
        revision: text(REVISION).unwrap_or_default().into(),
        keep_for: text(KEEP_FOR).and_then(|text| parse_duration(text).ok()).unwrap_or(Duration::MAX),
        volume: claim
            .spec
            .as_ref()
            .and_then(|spec| spec.volume_name.as_deref())
            .filter(|name| !name.is_empty())
            .map(Into::into),
        assigned_to: text(BORROWER).map(Into::into),
        assigned_at: time(LENT_AT).or(claim.creation_timestamp().map(|created| created.0))?,
        used_at: time(USED_AT),
        quarantine: time(SET_ASIDE_AT).map(|at| Quarantine { at, why: why() }),
    })
}
