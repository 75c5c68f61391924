use kube::{api::ApiResource, core::GroupVersionKind};

/// The CustomResourceDefinition, ready for `kubectl apply`.
pub fn definition_yaml() -> String {
    include_str!("definition.yaml").to_owned()
}

pub fn api_resource() -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("startline.dev", "v1alpha1", "RunnerPool"), "runnerpools")
}
