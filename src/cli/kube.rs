//! The flags that say which installation a command is about.

use crate::{cluster::Cluster, model::Diagnostic};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The namespace to look in [default: the context's]
    #[arg(long, short, value_name = "NS", value_parser = namespace)]
    pub namespace: Option<String>,

    /// The kubeconfig context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Args {
    /// Gives the cluster and the namespace. Nothing is sent yet.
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
