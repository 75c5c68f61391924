//! The flags that select a cluster and a namespace.

use crate::{cluster::Cluster, model::Diagnostic};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Kubernetes namespace [default: the context's namespace]
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    pub namespace: Option<String>,

    /// Kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Args {
    /// Returns the cluster and the namespace, without sending a request.
    pub async fn connect(&self) -> Result<(Cluster, String), Diagnostic> {
        let cluster = Cluster::connect(self.context.as_deref()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| cluster.own_namespace().into());
        Ok((cluster, namespace))
    }
}

pub(super) fn namespace(name: &str) -> Result<String, &'static str> {
    let is_valid =
        (1..=63).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    is_valid.then(|| name.to_owned()).ok_or("a namespace is 1 to 63 lower-case letters, digits and hyphens")
}
