//! Installs or updates the RunnerPool CRD.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    Cluster,
    call::{call, optional},
};
use crate::{crd, model::Diagnostic};

const NAME: &str = "runnerpools.startline.dev";
/// We use Helm's field manager, because Helm applies the chart's copy on every install and would conflict with another.
const FIELD_MANAGER: &str = "helm";

#[derive(Debug, PartialEq, Eq)]
pub enum Applied {
    Current,
    /// The installed CRD was kept, because it has this field and ours does not.
    KeptNewer(String),
}

impl Cluster {
    /// Never downgrades the CRD, because the API server drops stored fields that the CRD lacks.
    pub async fn apply_crd(&self) -> Result<Applied, Diagnostic> {
        let api = Api::<CustomResourceDefinition>::all(self.client.clone());
        let ours = crd::manifest();
        let installed = optional(call(|| api.get(NAME)).await).map_err(|error| error.for_user("read the CRD"))?;
        if let Some(field) = installed.and_then(|installed| first_addition(&json!(installed), &ours)) {
            return Ok(Applied::KeptNewer(field));
        }
        let (params, patch) = (PatchParams::apply(FIELD_MANAGER).force(), Patch::Apply(ours));
        call(|| api.patch(NAME, &params, &patch)).await.map_err(|error| error.for_user("apply the CRD"))?;
        Ok(Applied::Current)
    }
}

/// A version, field or enum value that `theirs` has and `ours` lacks.
fn first_addition(theirs: &Value, ours: &Value) -> Option<String> {
    fn versions(crd: &Value) -> impl Iterator<Item = (&str, &Value)> {
        let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        versions.filter_map(|version| Some((version["name"].as_str()?, &version["schema"]["openAPIV3Schema"])))
    }
    versions(theirs).find_map(|(name, schema)| match versions(ours).find(|(own, _)| *own == name) {
        Some((_, own)) => crd::schema_additions(schema, own).pop_first(),
        None => Some(name.to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_added_field_enum_value_or_version_makes_a_crd_newer() {
        let ours = crd::manifest();
        let (mut with_field, mut with_version) = (ours.clone(), ours.clone());
        let spec = &mut with_field["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["caches"]["items"]["properties"]["warm"] = json!({"type": "boolean"});
        with_version["spec"]["versions"].as_array_mut().unwrap().push(json!({"name": "v1"}));
        let mut with_choice = ours.clone();
        let spec = &mut with_choice["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["containerMode"]["properties"]["type"]["enum"].as_array_mut().unwrap().push(json!("vm"));

        assert_eq!(first_addition(&with_choice, &ours).as_deref(), Some(r#"spec.containerMode.type="vm""#));
        assert_eq!(first_addition(&ours, &ours), None);
        assert_eq!(first_addition(&with_field, &ours).as_deref(), Some("spec.caches[].warm"));
        assert_eq!(first_addition(&with_version, &ours).as_deref(), Some("v1"));
        assert_eq!(first_addition(&ours, &with_field), None);
    }
}
