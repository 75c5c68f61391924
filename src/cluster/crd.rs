//! Keeping the cluster's RunnerPool definition up to date.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use super::{
    Cluster,
    call::{call, found},
};
use crate::{
    crd,
    model::{Diagnostic, Reason},
};

const NAME: &str = "runnerpools.startline.dev";
/// Helm applies the chart's copy on every install, and would refuse to change what another manager had written.
const MANAGER: &str = "helm";

#[derive(Debug, PartialEq, Eq)]
pub enum Applied {
    Current,
    /// The cluster's has this field, and ours does not.
    KeptNewer(String),
}

impl Cluster {
    /// Never goes back to an older definition, since the API server drops stored fields that a definition lacks.
    pub async fn apply_definition(&self) -> Result<Applied, Diagnostic> {
        let api = Api::<CustomResourceDefinition>::all(self.client.clone());
        let ours: Value = serde_saphyr::from_str(&crd::definition_yaml())
            .map_err(|error| Diagnostic::new(Reason::Unknown, error.to_string(), "build startline again"))?;
        let installed = found(call(|| api.get(NAME)).await).map_err(|error| error.for_user("read the definition"))?;
        if let Some(field) = installed.and_then(|installed| first_addition(&json!(installed), &ours)) {
            return Ok(Applied::KeptNewer(field));
        }
        let (params, patch) = (PatchParams::apply(MANAGER).force(), Patch::Apply(ours));
        call(|| api.patch(NAME, &params, &patch)).await.map_err(|error| error.for_user("apply the definition"))?;
        Ok(Applied::Current)
    }
}

/// A version, field or choice that `theirs` has and `ours` lacks.
fn first_addition(theirs: &Value, ours: &Value) -> Option<String> {
    fn versions(definition: &Value) -> impl Iterator<Item = (&str, &Value)> {
        let versions = definition["spec"]["versions"].as_array().into_iter().flatten();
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
    fn only_an_added_field_choice_or_version_makes_a_definition_newer() {
        let ours: Value = serde_saphyr::from_str(&crd::definition_yaml()).unwrap();
        let (mut with_field, mut with_version) = (ours.clone(), ours.clone());
        let spec = &mut with_field["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["caches"]["items"]["properties"]["warm"] = json!({"type": "boolean"});
        with_version["spec"]["versions"].as_array_mut().unwrap().push(json!({"name": "v1"}));
        let with_choice = crd::definition_yaml().replace("enum: [dind,", "enum: [vm, dind,");
        let with_choice: Value = serde_saphyr::from_str(&with_choice).unwrap();

        assert_eq!(first_addition(&with_choice, &ours).as_deref(), Some(r#"spec.containerMode.type="vm""#));
        assert_eq!(first_addition(&ours, &ours), None);
        assert_eq!(first_addition(&with_field, &ours).as_deref(), Some("spec.caches[].warm"));
        assert_eq!(first_addition(&with_version, &ours).as_deref(), Some("v1"));
        assert_eq!(first_addition(&ours, &with_field), None);
    }
}
