//! The controller as a process: its ports, its start-up checks, and the order in which it shuts down.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    Controller, Options,
    leader_election::{self, LeaderForwarder},
};
use crate::{
    clock::Clock,
    cluster::Cluster,
    console::SharedHost,
    crd::check_cluster_name,
    github::{Credentials, Transport},
    history::{Location, Store},
    model::{Diagnostic, Reason, prices::Prices, quota::InstallationQuota},
    webhook::{Listener, Tls},
};

/// Just under the 30 s after which Kubernetes sends SIGKILL.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(28);

/// The settings of `startline serve`, whose help describes each one.
pub struct ServerOptions {
    pub credentials_dir: PathBuf,
    pub ca_file: Option<PathBuf>,
    pub kube_context: Option<String>,
    /// If empty, the context's namespace is watched.
    pub namespaces: BTreeSet<String>,
    pub cluster_name: Option<String>,
    pub quota: InstallationQuota,
    pub webhook_addr: SocketAddr,
    pub tls: Option<Tls>,
    pub ops_addr: SocketAddr,
    pub console_addr: SocketAddr,
    pub shared_host: Option<SharedHost>,
    pub advertise: Option<Advertise>,
    pub lease_duration: Duration,
    pub debounce: Duration,
    pub repair_interval: Duration,
    pub history: Location,
    pub history_retention: Duration,
    pub prices: Prices,
}

/// The address at which other replicas reach this one's ops port.
#[derive(Clone)]
pub enum Advertise {
    /// A pod IP as the downward API gives it: with no port, and no brackets around IPv6.
    Ip(IpAddr),
    HostAndPort(String),
}

/// A controller that has bound its ports and passed its start-up checks.
pub struct Server {
    controller: Controller,
    credentials: Credentials,
    namespaces: Vec<String>,
    webhook_scheme: &'static str,
    webhook: Listener,
    ops: Listener,
    console: Listener,
}

impl Server {
    pub async fn new(options: ServerOptions) -> anyhow::Result<Self> {
        options.cluster_name.as_deref().map(check_cluster_name).transpose()?;
        let credentials = Credentials::open(&options.credentials_dir)?;
        let transport = Transport::network(options.ca_file.as_deref())?;
        let webhook_scheme = if options.tls.is_some() { "https" } else { "http" };
        let webhook = Listener::bind(options.webhook_addr, options.tls)?;
        let ops = Listener::bind(options.ops_addr, None)?;
        let console = Listener::bind(options.console_addr, None)?;

        let cluster = Cluster::connect(options.kube_context.as_deref()).await?;
        let mut namespaces = Vec::from_iter(options.namespaces);
        if namespaces.is_empty() {
            namespaces.push(cluster.own_namespace().into());
        }
        check_namespaces(&cluster, &namespaces).await?;
        check_lease_access(&cluster).await?;

        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "startline".into());
        let address = match options.advertise {
            Some(Advertise::HostAndPort(address)) => address,
            Some(Advertise::Ip(ip)) => SocketAddr::new(ip, ops.local_addr().port()).to_string(),
            None => ops.local_addr().to_string(),
        };
        let election = leader_election::Options {
            pod: pod.clone(),
            address,
            lease_duration: options.lease_duration,
            forwarder: LeaderForwarder::network()?,
        };
        let options = Options {
            namespaces: namespaces.clone(),
            cluster: options.cluster_name,
            quota: options.quota,
            debounce: options.debounce,
            repair_interval: options.repair_interval,
            identity: pod,
            history: Store::new(options.history),
            history_retention: options.history_retention,
            prices: options.prices,
            shared_host: options.shared_host,
        };
        let controller = Controller::new(options, election, cluster, transport, credentials.clone(), Clock::system());
        Ok(Self { controller, credentials, namespaces, webhook_scheme, webhook, ops, console })
    }

    /// The first signal starts a graceful shutdown. A second, or [`SHUTDOWN_TIMEOUT`], cuts it short.
    pub async fn run(self, mut next_signal: impl AsyncFnMut()) {
        let Self { controller, credentials, namespaces, webhook_scheme, webhook, ops, console } = self;
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            namespaces = namespaces.join(","),
            webhook = format!("{webhook_scheme}://{}/webhook", webhook.local_addr()),
            ops = format!("http://{}", ops.local_addr()),
            console = format!("http://{}", console.local_addr()),
            history = %controller.manager.history.store().location(),
            "serving"
        );
        if credentials.webhook_secrets().is_empty() {
            tracing::warn!(
                "no credential has a webhook_secret, so deliveries are refused and jobs come from the scale set alone"
            );
        }

        // The webhook receiver stops first, so that every job it accepted is in a checkpoint or has a pod by the time
        // the reconcilers stop.
        let [stop_webhook, stop_controller, stop_ops] = std::array::from_fn(|_| CancellationToken::new());
        let serve = async {
            tokio::join!(
                async {
                    webhook.serve(controller.webhook_router(), stop_webhook.clone()).await;
                    stop_controller.cancel();
                },
                async {
                    controller.run(stop_controller.clone()).await;
                    stop_ops.cancel();
                },
                ops.serve(controller.ops_router(), stop_ops.clone()),
                console.serve(controller.console().router(None), stop_controller.clone()),
            )
        };
        let forced_exit = async {
            next_signal().await;
            tracing::info!("stopping: closing sessions and leaving running jobs alone");
            stop_webhook.cancel();
            tokio::time::timeout(SHUTDOWN_TIMEOUT, next_signal()).await.ok();
        };
        tokio::select! {
            _ = serve => tracing::info!("stopped"),
            () = forced_exit => tracing::warn!("stopped early; the next start repairs what is left"),
            _ = credentials.run_reloader() => {}
        }
    }
}

/// Fails only if every namespace does, because one deleted namespace must not keep the others from being served.
async fn check_namespaces(cluster: &Cluster, namespaces: &[String]) -> Result<(), Diagnostic> {
    let results = futures::future::join_all(namespaces.iter().map(|namespace| cluster.check(namespace))).await;
    let diagnostics: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    match diagnostics.first() {
        Some(diagnostic) if diagnostics.len() == namespaces.len() => return Err(diagnostic.clone()),
        _ => diagnostics.iter().for_each(|diagnostic| tracing::error!("{diagnostic}")),
    }
    Ok(())
}

async fn check_lease_access(cluster: &Cluster) -> Result<(), Diagnostic> {
    let own = cluster.own_namespace();
    match cluster.read_lease(own).await {
        Err(error) if error.code() == Some(403) => {
            let fix = format!("let the controller get, list, watch, create and update Leases in the namespace {own}");
            Err(Diagnostic::new(Reason::Unknown, error.to_string(), fix))
        }
        _ => Ok(()),
    }
}
