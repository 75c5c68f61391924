//! The PodDisruptionBudget that keeps a node drain from evicting busy runners and their job pods.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    Cluster,
    call::{Error, call, optional},
    pod::{BUSY_LABEL, Owner},
};

const NAME: &str = "startline-busy-runners";
/// More pods than can exist, so that none may be evicted. `maxUnavailable` and percentages only work for pods whose
/// owner has a scale subresource.
const MIN_AVAILABLE: i32 = 1_000_000;

impl Cluster {
    /// A namespace has one PDB, because a pod that matches two cannot be evicted at all. Every pool's state ConfigMap
    /// is one of its owners, so it is deleted with the last pool.
    pub async fn ensure_pdb(&self, namespace: &str, owner: &Owner) -> Result<(), Error> {
        let api = self.api::<PodDisruptionBudget>(namespace);
        let reference = OwnerReference { controller: None, ..owner.reference() };
        let Some(pdb) = optional(call(|| api.get_metadata(NAME)).await)? else {
            let (pdb, params) = (new_pdb(reference), PostParams::default());
            return call(|| api.create(&params, &pdb)).await.map(drop);
        };
        let owners = pdb.owner_references();
        // A PDB with no owner was created by the user, and is left alone.
        if owners.is_empty() || owners.iter().any(|other| other.uid == reference.uid) {
            return Ok(());
        }
        let owners = [owners, &[reference]].concat();
        let patch = json!({ "metadata": { "resourceVersion": pdb.resource_version(), "ownerReferences": owners } });
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        call(|| api.patch_metadata(NAME, &params, &patch)).await.map(drop)
    }
}

fn new_pdb(owner: OwnerReference) -> PodDisruptionBudget {
    let busy = BTreeMap::from([(BUSY_LABEL.to_owned(), "true".to_owned())]);
    PodDisruptionBudget {
        metadata: ObjectMeta { name: Some(NAME.into()), owner_references: Some(vec![owner]), ..ObjectMeta::default() },
        spec: Some(PodDisruptionBudgetSpec {
            min_available: Some(IntOrString::Int(MIN_AVAILABLE)),
            selector: Some(LabelSelector { match_labels: Some(busy), match_expressions: None }),
            ..PodDisruptionBudgetSpec::default()
        }),
        status: None,
    }
}
