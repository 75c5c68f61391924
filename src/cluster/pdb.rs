//! The PodDisruptionBudget that keeps a drain from evicting busy runners and their job pods.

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
    call::{Error, call, found},
    pod::{BUSY_LABEL, Owner},
};

const NAME: &str = "startline-busy-runners";
/// More than there can be, so that none may go. The other forms of a budget need an owner with a scale.
const MIN_AVAILABLE: i32 = 1_000_000;

impl Cluster {
    /// A namespace has one budget, since a pod under two cannot be evicted at all. Each pool's record is one of its
    /// owners, so it goes with the last.
    pub async fn ensure_pdb(&self, namespace: &str, owner: &Owner) -> Result<(), Error> {
        let api = self.api::<PodDisruptionBudget>(namespace);
        let reference = OwnerReference { controller: None, ..owner.reference() };
        let Some(budget) = found(call(|| api.get_metadata(NAME)).await)? else {
            let (budget, params) = (budget(reference), PostParams::default());
            return call(|| api.create(&params, &budget)).await.map(drop);
        };
        let owners = budget.owner_references();
        // One with no owner is the user's own.
        if owners.is_empty() || owners.iter().any(|other| other.uid == reference.uid) {
            return Ok(());
        }
        let owners = [owners, &[reference]].concat();
        let patch = json!({ "metadata": { "resourceVersion": budget.resource_version(), "ownerReferences": owners } });
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        call(|| api.patch_metadata(NAME, &params, &patch)).await.map(drop)
    }
}

fn budget(owner: OwnerReference) -> PodDisruptionBudget {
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
