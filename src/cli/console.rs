//! The flags that say how to reach the leader's console.

use url::Url;

use super::kube;
use crate::{
    cluster::Cluster,
    console::{USUAL_PORT, is_loopback},
    model::Diagnostic,
    tools::console_client::ConsoleClient,
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// URL of the controller's console, such as http://127.0.0.1:8081 [default: port-forward to the leader's pod]
    #[arg(long, env = "STARTLINE_CONSOLE", value_name = "URL", value_parser = console_url)]
    console: Option<Url>,

    #[command(flatten)]
    pod: PodArgs,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct PodArgs {
    #[command(flatten)]
    kube: kube::Args,

    /// Console port in the leader's pod, if `serve --console-listen` has changed it
    #[arg(long, value_name = "PORT", default_value_t = USUAL_PORT)]
    console_port: u16,
}

fn console_url(text: &str) -> Result<Url, &'static str> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.ok().filter(|url| url.scheme() == "http" && url.username().is_empty() && url.password().is_none());
    url.filter(|url| url.host_str().is_some_and(is_loopback))
        .ok_or("the console speaks plain HTTP on loopback only; give an address such as http://127.0.0.1:8081")
}

impl Args {
    pub async fn client(&self) -> Result<ConsoleClient, Diagnostic> {
        match &self.console {
            Some(url) => Ok(ConsoleClient::Direct(url.clone())),
            None => self.pod.client().await,
        }
    }

    /// The cluster and the namespace. `None` if --console is given without --namespace or --context.
    pub async fn installation(&self) -> Result<Option<(Cluster, String)>, Diagnostic> {
        let kube = &self.pod.kube;
        if self.console.is_some() && kube.namespace.is_none() && kube.context.is_none() {
            return Ok(None);
        }
        kube.connect().await.map(Some)
    }
}

impl PodArgs {
    pub async fn client(&self) -> Result<ConsoleClient, Diagnostic> {
        let (cluster, namespace) = self.kube.connect().await?;
        Ok(ConsoleClient::Leader { cluster, namespace, port: self.console_port })
    }
}
