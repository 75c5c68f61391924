use std::{net::SocketAddr, ops::RangeBounds, path::PathBuf, time::Duration};

use super::{kube::namespace, logging, signals::Signals};
use crate::{
    cluster::MAX_LEASE_DURATION,
    console::SharedHost,
    controller::{Advertise, Server, ServerOptions},
    crd::{parse_duration, parse_long_duration},
    history::Location,
    model::{prices::Prices, quota::InstallationQuota},
    webhook::Tls,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Credentials directory, with one subdirectory per credential, such as DIR/default/github_token
    #[arg(long, env = "STARTLINE_CREDENTIALS", value_name = "DIR")]
    credentials: PathBuf,

    /// Namespace to watch for RunnerPools (repeatable) [default: the context's namespace]
    #[arg(long, short, env = "STARTLINE_NAMESPACE", value_name = "NS", value_delimiter = ',', value_parser = namespace)]
    namespace: Vec<String>,

    /// Kubeconfig context to use [default: the current context, or the pod's ServiceAccount]
    #[arg(long, env = "STARTLINE_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// Listen address for webhooks. This is the public port, and serves only POST /webhook and GET /healthz
    #[arg(long, env = "STARTLINE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,

    /// PEM certificate chain for TLS on the webhook port; reloaded when it changes
    #[arg(long, env = "STARTLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// PEM private key for --tls-cert
    #[arg(long, env = "STARTLINE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen address for /healthz, /readyz, /metrics and deliveries forwarded between replicas
    #[arg(long, env = "STARTLINE_OPS_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    ops_listen: SocketAddr,

    /// Listen address for the dashboard, `status` and `why`. They show the names of private repositories, so keep it on
    /// loopback
    #[arg(long, env = "STARTLINE_CONSOLE_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8081")]
    console_listen: SocketAddr,

    /// Address at which a sign-in proxy shares the dashboard, such as https://ci.example.com. The console then also
    /// answers to that host, with read-only pages
    #[arg(long, env = "STARTLINE_CONSOLE_URL", value_name = "URL")]
    console_url: Option<SharedHost>,

    /// Address at which other replicas reach the ops port: HOST:PORT, or just an IP address [default: --ops-listen]
    #[arg(long, env = "STARTLINE_ADVERTISE", value_name = "ADDR", value_parser = advertise)]
    advertise: Option<Advertise>,

    /// Leader election Lease duration: how long after the leader's last renewal another replica takes over
    #[arg(long, env = "STARTLINE_LEASE_DURATION", value_name = "DURATION", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,

    /// Name of this cluster, if several clusters serve the same labels. Scale sets are then named POOL-NAME
    #[arg(long, env = "STARTLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,

    /// What the runners of all pools together may request, such as cpu=200,memory=800Gi,nvidia.com/gpu=8
    #[arg(long, env = "STARTLINE_QUOTA", value_name = "RESOURCE=AMOUNT,...")]
    quota: Option<InstallationQuota>,

    /// Where history is kept: sqlite:PATH, or postgres://USER@HOST/DATABASE with the password in PGPASSWORD or in the URL
    /// [default: in memory, until the process ends]
    // It is parsed later, because clap's errors would quote the password.
    #[arg(long, env = "STARTLINE_HISTORY", hide_env_values = true, value_name = "URL")]
    history: Option<String>,

    /// How long history keeps a job
    #[arg(long, env = "STARTLINE_HISTORY_RETENTION", value_name = "DURATION", default_value = "400d", value_parser = retention)]
    history_retention: Duration,

    /// What an hour of a core, a GiB or a unit costs, for reports, such as cpu=0.04,memory=0.005,nvidia.com/gpu=1.2
    #[arg(long, env = "STARTLINE_PRICES", value_name = "RESOURCE=PRICE,...")]
    prices: Option<Prices>,

    /// PEM file with extra CA certificates to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Window in which a pool's events are batched into one reconcile. The first event after a quiet period is
    /// reconciled at once
    #[arg(long, env = "STARTLINE_DEBOUNCE", value_name = "DURATION", default_value = "50ms", value_parser = debounce)]
    debounce: Duration,

    /// Interval of the runner resync with GitHub, and how long a job waits before its state is checked with GitHub
    #[arg(long, env = "STARTLINE_REPAIR_INTERVAL", value_name = "DURATION", default_value = "30s", value_parser = repair_interval)]
    repair_interval: Duration,

    #[command(flatten)]
    logging: logging::Args,
}

fn advertise(text: &str) -> Result<Advertise, &'static str> {
    let has_port =
        |address: http::uri::Authority| !address.host().is_empty() && address.port_u16().is_some_and(|port| port > 0);
    match text.parse() {
        Ok(ip) => Ok(Advertise::Ip(ip)),
        Err(_) if !text.contains('@') && text.parse().is_ok_and(has_port) => Ok(Advertise::HostAndPort(text.into())),
        Err(_) => Err("give HOST:PORT or an IP address, such as 10.0.0.7:9090"),
    }
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    duration_in(Duration::from_secs(1)..=MAX_LEASE_DURATION, text, "give 1s to 5m")
}

fn debounce(text: &str) -> Result<Duration, String> {
    duration_in(..=Duration::from_secs(30), text, "jobs wait this long, so give at most 30s")
}

fn repair_interval(text: &str) -> Result<Duration, String> {
    duration_in(Duration::from_millis(100).., text, "each runner resync calls GitHub, so give at least 100ms")
}

fn retention(text: &str) -> Result<Duration, String> {
    let retention = parse_long_duration(text).map_err(|error| error.to_string())?;
    // `6m` is more likely meant as months than as minutes, and would delete nearly everything.
    if retention >= Duration::from_hours(1) {
        Ok(retention)
    } else {
        Err("give at least 1h; six months are 180d".into())
    }
}

fn duration_in(range: impl RangeBounds<Duration>, text: &str, advice: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if range.contains(&duration) { Ok(duration) } else { Err(advice.into()) }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let _log = logging::start(&args.logging)?;
    let server = Server::new(ServerOptions {
        credentials_dir: args.credentials,
        ca_file: args.ca_file,
        kube_context: args.context,
        namespaces: args.namespace.into_iter().collect(),
        cluster_name: args.cluster,
        quota: args.quota.unwrap_or_default(),
        webhook_addr: args.listen,
        tls: args.tls_cert.zip(args.tls_key).map(|(cert, key)| Tls { cert, key }),
        ops_addr: args.ops_listen,
        console_addr: args.console_listen,
        shared_host: args.console_url,
        advertise: args.advertise,
        lease_duration: args.lease_duration,
        debounce: args.debounce,
        repair_interval: args.repair_interval,
        history: args.history.as_deref().map_or(Ok(Location::Memory), str::parse)?,
        history_retention: args.history_retention,
        prices: args.prices.unwrap_or_default(),
    });
    let server = server.await?;
    let mut signals = Signals::listen()?;
    server.run(async || signals.next().await).await;
    Ok(())
}
