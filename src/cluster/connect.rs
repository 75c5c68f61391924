//! Finding the cluster, and checking that the controller can work in it.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Client, Config,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::{
    Cluster,
    call::{Error, call},
};
use crate::model::{Diagnostic, Reason};

impl Cluster {
    /// Uses the kubeconfig, or else the pod's ServiceAccount. It sends no request yet.
    pub async fn connect(context: Option<&str>) -> Result<Self, Diagnostic> {
        let mut config = config(context).await?;
        // kube would retry a create whose response was lost, and a duplicate uses up quota.
        config.default_retry = false;
        let url = config.cluster_url.clone();
        let address = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).map(Into::into);
        Client::try_from(config).map(|client| Self { address, ..Self::new(client) }).map_err(|error| {
            diagnostic(
                format!("cannot make a client for {url}: {error}"),
                "check the kubeconfig's certificates and user",
            )
        })
    }

    /// Fails with one message if the cluster is unreachable, lacks the CRD, or does not let us list what we watch.
    pub async fn check(&self, namespace: &str) -> Result<(), Diagnostic> {
        let one = ListParams::default().limit(1);
        let (pools, pods, config_maps) =
            (self.pools(namespace), self.api::<Pod>(namespace), self.api::<ConfigMap>(namespace));
        let listed = async {
            call(|| pools.list(&one)).await?;
            call(|| pods.list_metadata(&one)).await?;
            call(|| config_maps.list_metadata(&one)).await
        };
        let at = self.address.as_ref().map(|address| format!(" at {address}")).unwrap_or_default();
        listed.await.map(drop).map_err(|error: Error| match error.code() {
            Some(404) => diagnostic(
                "the RunnerPool CRD is not installed in the cluster",
                "run `startline crd | kubectl apply -f -`",
            ),
            Some(401) => diagnostic(
                "the Kubernetes cluster rejects our credentials",
                "log in again, or renew the kubeconfig's token",
            ),
            Some(403) => {
                diagnostic(error.to_string(), format!("grant the controller its Role in the namespace {namespace}"))
            }
            _ => diagnostic(
                format!("cannot reach the Kubernetes cluster{at}: {error}"),
                "check the kubeconfig's server address, and that `kubectl get runnerpools` works from here",
            ),
        })
    }
}

async fn config(context: Option<&str>) -> Result<Config, Diagnostic> {
    let fix = "point KUBECONFIG at a working kubeconfig, or run in a pod with a ServiceAccount";
    let unusable = |error| diagnostic(format!("cannot use the kubeconfig: {error}"), fix);
    let mut kubeconfig = match Kubeconfig::read() {
        Ok(kubeconfig) => kubeconfig,
        Err(error) if context.is_some() || std::env::var_os("KUBECONFIG").is_some() => return Err(unusable(error)),
        Err(error) => return Config::incluster().map_err(|_| unusable(error)),
    };
    // Without a `proxy-url`, kube falls back on HTTPS_PROXY, which is meant for GitHub. A placeholder stops it from
    // reading that variable, and is removed afterwards.
    const DIRECT: &str = "http://direct.invalid/";
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.proxy_url = cluster.proxy_url.take().filter(|url| !url.is_empty()).or(Some(DIRECT.into()));
    }
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?;
    config.proxy_url.take_if(|url| *url == DIRECT);
    Ok(config)
}

fn diagnostic(message: impl AsRef<str>, fix: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
