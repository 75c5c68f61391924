//! The Ingress or HTTPRoute that exposes the webhook receiver.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use url::Url;

use super::{
    check::{Check, ROUTE, Status},
    references::{self, items},
};
use crate::cluster::{Cluster, Reference};

/// The default value stands for an installation that has no route.
#[derive(Default)]
pub(super) struct PublicRoute {
    pub url: Option<Url>,
    pub checks: Vec<Check>,
}

impl PublicRoute {
    pub async fn observe(cluster: &Cluster, namespace: &str) -> Self {
        let (kind, object) = match cluster.controller_routes(namespace).await.map(|routes| routes.into_iter().next()) {
            Ok(Some(found)) => found,
            Ok(None) => return Self::default(),
            Err(error) => {
                return Self { url: None, checks: vec![ROUTE.api_error("look for an Ingress or HTTPRoute", &error)] };
            }
        };
        let mut route = Self::evaluate(kind, &object);
        let certificates = items(&object.data["spec"]["tls"]).iter().filter_map(|tls| tls["secretName"].as_str());
        let certificates =
            certificates.filter(|name| !name.is_empty()).map(|name| Reference::Secret(name.into())).collect();
        let fix = |_: &Reference| {
            "the Ingress takes its certificate from it: create it with `kubectl create secret tls`, wait for \
             cert-manager to, or correct ingress.tlsSecretName"
                .to_owned()
        };
        let found = references::check(cluster, ROUTE, namespace, &certificates, fix).await;
        if !route.checks.iter().any(Check::failed) && found.iter().any(|check| check.status != Status::Pass) {
            route.checks = found;
        }
        route
    }

    pub fn evaluate(kind: &str, object: &DynamicObject) -> Self {
        let (spec, named) = (&object.data["spec"], format!("the {kind} {}", object.name_any()));
        let (host, values_key) = match kind {
            "Ingress" => (&spec["rules"][0]["host"], "ingress"),
            _ => (&spec["hostnames"][0], "httpRoute"),
        };
        let host = host.as_str().filter(|host| !host.is_empty() && !host.contains('*'));
        let Some(url) = host.and_then(|host| Url::parse(&format!("https://{host}/webhook")).ok()) else {
            let fix = format!("set {values_key}.host in the chart's values to the name that GitHub will call");
            return Self { url: None, checks: vec![ROUTE.fail(format!("{named} names no host"), fix)] };
        };
        let conditions =
            items(&object.data["status"]["parents"]).iter().flat_map(|parent| items(&parent["conditions"]));
        let is_refusal = |condition: &&Value| {
            condition["status"] == "False" && (condition["type"] == "Accepted" || condition["type"] == "ResolvedRefs")
        };
        let check = match conditions.filter(is_refusal).map(|refusal| refusal["message"].as_str()).next() {
            Some(why) => ROUTE.fail(
                format!("its Gateway refuses {named}: {}", why.unwrap_or_default()),
                "correct httpRoute.parentRefs, and let the Gateway's listener admit this namespace and host",
            ),
            None if kind != "Ingress" && items(&object.data["status"]["parents"]).is_empty() => ROUTE.warn(
                format!("no Gateway has accepted {named}"),
                "check that httpRoute.parentRefs names a Gateway that exists",
            ),
            None => ROUTE.pass(format!("{named} is for {url}")),
        };
        Self { url: Some(url), checks: vec![check] }
    }

    pub fn is_broken_at(&self, url: &Url) -> bool {
        self.url.as_ref() == Some(url) && self.checks.iter().any(Check::failed)
    }
}
