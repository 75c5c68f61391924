//! Explains why no leader answered, when no other check does.

use super::check::{Check, DEPLOYMENT, LEADER};
use crate::{
    cluster::{Cluster, Error, Permission, Principal},
    model::Diagnostic,
};

const UNCHECKED: &str = "so GitHub and the webhook are not checked";

pub(super) struct NoLeader<'a> {
    pub namespace: &'a str,
    /// The error from asking the leader's console.
    pub diagnostic: Diagnostic,
    /// The pod that the Lease names.
    pub holder: Result<Option<String>, Error>,
    /// The names of the Deployment's pods, if they could be listed.
    pub pods: Option<Vec<String>>,
    /// The namespace is known to have no Deployment.
    pub no_deployment: bool,
    pub may_port_forward: bool,
}

impl NoLeader<'_> {
    pub fn evaluate(&self) -> Check {
        let namespace = self.namespace;
        match &self.holder {
            Ok(None) if self.no_deployment => DEPLOYMENT.fail(
                format!("Startline is not installed in the namespace {namespace}"),
                "name its namespace with -n, or install the chart; for a controller run by hand, give --console",
            ),
            Ok(None) => LEADER.fail(
                format!("no replica holds the Lease, {UNCHECKED}"),
                "wait 20 s for an election; if none leads then, read the controller's log",
            ),
            Ok(Some(pod)) if self.pods.as_ref().is_some_and(|pods| !pods.contains(pod)) => LEADER.fail(
                format!("the Lease names {pod}, which is none of the Deployment's pods, {UNCHECKED}"),
                "wait 20 s for another to take over; if a controller runs elsewhere under this Lease, stop it",
            ),
            Ok(Some(_)) if !self.may_port_forward => LEADER.warn(
                format!("you may not forward a port to the leader, {UNCHECKED}"),
                format!("ask for `get` and `create` on pods/portforward in {namespace}"),
            ),
            Err(error) if error.code() == Some(403) => {
                LEADER.warn(format!("you may not read the Lease, {UNCHECKED}"), &self.diagnostic.fix)
            }
            Ok(Some(_)) | Err(_) => self.as_reported(),
        }
    }

    pub fn as_reported(&self) -> Check {
        LEADER.fail(format!("{}, {UNCHECKED}", self.diagnostic.message), &self.diagnostic.fix)
    }
}

pub(super) async fn may_port_forward(cluster: &Cluster, namespace: &str) -> bool {
    let allows = |verb| {
        cluster.allows(&Principal::Myself, namespace, Permission { group: "", resource: "pods/portforward", verb })
    };
    let (get, create) = tokio::join!(allows("get"), allows("create"));
    get != Ok(false) && create != Ok(false)
}
