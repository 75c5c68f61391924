use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{kube::namespace, logging, signals::Signals};
use crate::{
    clock::Clock,
    cluster::{Cluster, LONGEST_LEASE},
    controller::{
        Controller, Options,
        leader_election::{self, LeaderForwarder},
    },
    crd::{check_cluster_name, parse_duration},
    github::{Credentials, Transport},
    model::{Diagnostic, Reason},
    webhook::{Listener, Tls},
};

/// Kubernetes sends SIGKILL after 30 s.
const STOP_DEADLINE: Duration = Duration::from_secs(28);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A folder with one folder of files per credential, such as DIR/default/github_token
    #[arg(long, env = "STARTLINE_CREDENTIALS", value_name = "DIR")]
    credentials: PathBuf,

    /// Where pools are watched; repeat for several [default: the context's namespace]
    #[arg(long, short, env = "STARTLINE_NAMESPACE", value_name = "NS", value_delimiter = ',', value_parser = namespace)]
    namespace: Vec<String>,

    /// The kubeconfig context to use [default: the current one, or the pod's service account]
    #[arg(long, env = "STARTLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// The public port, which serves POST /webhook and nothing else
    #[arg(long, env = "STARTLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,

    /// A PEM certificate chain for the public port; reread when it changes
    #[arg(long, env = "STARTLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, env = "STARTLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The port for /healthz, /readyz, /metrics and deliveries passed between replicas
    #[arg(long, env = "STARTLINE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    ops_listen: SocketAddr,

    /// The port for the dashboard, `status` and `why`; they name private repositories, so keep it on loopback
    #[arg(long, env = "STARTLINE_CONSOLE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8081")]
    console_listen: SocketAddr,

    /// Where other replicas reach the ops port: HOST:PORT, or an IP address alone [default: --ops-listen]
    #[arg(long, env = "STARTLINE_ADVERTISE", value_name = "ADDR", value_parser = advertised)]
    advertise: Option<Advertised>,

    /// How long after the leader's last renewal another replica takes over
    #[arg(long, env = "STARTLINE_LEASE_DURATION", value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,

    /// This cluster's name, where several serve the same labels; scale sets are then named POOL-NAME
    #[arg(long, env = "STARTLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,

    /// Extra PEM certificate authorities to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// A quiet pool acts at once; events in the window that follows share one pass
    #[arg(long, env = "STARTLINE_DEBOUNCE", value_name = "DURATION", default_value = "50ms", value_parser = debounce)]
    debounce: Duration,

    /// How often runners are audited, and how long a job waits before it is checked with GitHub
    #[arg(long, env = "STARTLINE_REPAIR_INTERVAL", value_name = "DURATION", default_value = "30s", value_parser = repair_interval)]
    repair_interval: Duration,

    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Clone)]
enum Advertised {
    /// As Kubernetes gives a pod's address: with no port, and no brackets around IPv6.
    Ip(IpAddr),
    HostAndPort(String),
}

fn advertised(text: &str) -> Result<Advertised, &'static str> {
    let has_port =
        |address: http::uri::Authority| !address.host().is_empty() && address.port_u16().is_some_and(|port| port > 0);
    match text.parse() {
        Ok(ip) => Ok(Advertised::Ip(ip)),
        Err(_) if !text.contains('@') && text.parse().is_ok_and(has_port) => Ok(Advertised::HostAndPort(text.into())),
        Err(_) => Err("give HOST:PORT or an IP address, such as 10.0.0.7:9090"),
    }
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    (Duration::from_secs(1)..=LONGEST_LEASE)
        .contains(&duration)
        .then_some(duration)
        .ok_or_else(|| "give 1s to 5m".into())
}

fn debounce(text: &str) -> Result<Duration, String> {
    let window = parse_duration(text).map_err(|error| error.to_string())?;
    (window <= Duration::from_secs(30))
        .then_some(window)
        .ok_or_else(|| "jobs wait this long, so give at most 30s".into())
}

fn repair_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text).map_err(|error| error.to_string())?;
    (interval >= Duration::from_millis(100))
        .then_some(interval)
        .ok_or_else(|| "each audit calls GitHub, so give at least 100ms".into())
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    logging::start(&args.logging);
    args.cluster.as_deref().map(check_cluster_name).transpose()?;
    let credentials = Credentials::open(&args.credentials)?;
    let transport = Transport::network(args.ca_file.as_deref())?;
    let tls = args.tls_cert.zip(args.tls_key).map(|(cert, key)| Tls { cert, key });
    let scheme = if tls.is_some() { "https" } else { "http" };
    let (public, ops) = (Listener::bind(args.listen, tls)?, Listener::bind(args.ops_listen, None)?);
    let console = Listener::bind(args.console_listen, None)?;

    let cluster = Cluster::connect(args.context.as_deref()).await?;
    let mut namespaces = BTreeSet::from_iter(args.namespace);
    if namespaces.is_empty() {
        namespaces.insert(cluster.own_namespace().into());
    }
    check(&cluster, &namespaces).await?;

    let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "startline".into());
    let address = match args.advertise {
        Some(Advertised::HostAndPort(address)) => address,
        Some(Advertised::Ip(ip)) => SocketAddr::new(ip, ops.local_addr().port()).to_string(),
        None => ops.local_addr().to_string(),
    };
    let replica = leader_election::Options {
        pod: pod.clone(),
        address,
        lease_duration: args.lease_duration,
        courier: LeaderForwarder::network()?,
    };
    let options = Options {
        namespaces: namespaces.into_iter().collect(),
        cluster: args.cluster,
        debounce: args.debounce,
        repair_interval: args.repair_interval,
        identity: pod,
    };
    let mut signals = Signals::listen()?;
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        namespaces = options.namespaces.join(","),
        webhook = format!("{scheme}://{}/webhook", public.local_addr()),
        ops = format!("http://{}", ops.local_addr()),
        console = format!("http://{}", console.local_addr()),
        "serving"
    );
    if credentials.webhook_secrets().is_empty() {
        tracing::warn!(
            "no credential has a webhook_secret, so deliveries are refused and jobs come from the scale set alone"
        );
    }
    let controller = Controller::new(options, replica, cluster, transport, credentials.clone(), Clock::system());

    // The receiver stops first, so that every job it accepted is in a record or a pod when the pools stop.
    let [stop_receiving, stop_acting, stop_ops] = std::array::from_fn(|_| CancellationToken::new());
    let work = async {
        tokio::join!(
            async {
                public.serve(controller.webhook_router(), stop_receiving.clone()).await;
                stop_acting.cancel();
            },
            async {
                controller.run(stop_acting.clone()).await;
                stop_ops.cancel();
            },
            ops.serve(controller.ops_router(), stop_ops.clone()),
            console.serve(controller.console().router(None), stop_acting.clone()),
        )
    };
    let impatience = async {
        signals.next().await;
        tracing::info!("stopping: closing sessions and leaving running jobs alone");
        stop_receiving.cancel();
        tokio::time::timeout(STOP_DEADLINE, signals.next()).await.ok();
    };
    tokio::select! {
        _ = work => tracing::info!("stopped"),
        () = impatience => tracing::warn!("stopped early; the next start repairs what is left"),
        _ = credentials.keep_fresh() => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// A namespace that has been deleted must not keep the others from being served.
async fn check(cluster: &Cluster, namespaces: &BTreeSet<String>) -> anyhow::Result<()> {
    let checks = futures::future::join_all(namespaces.iter().map(|namespace| cluster.check(namespace))).await;
    let diagnostics: Vec<_> = checks.into_iter().filter_map(Result::err).collect();
    match diagnostics.first() {
        Some(diagnostic) if diagnostics.len() == namespaces.len() => return Err(diagnostic.clone().into()),
        _ => diagnostics.iter().for_each(|diagnostic| tracing::error!("{diagnostic}")),
    }
    let own = cluster.own_namespace();
    match cluster.read_lease(own).await {
        Err(error) if error.code() == Some(403) => {
            let fix = format!("let the controller get, list, watch, create and update Leases in the namespace {own}");
            Err(Diagnostic::new(Reason::Unknown, error.to_string(), fix).into())
        }
        _ => Ok(()),
    }
}
