use std::{env, io, path::PathBuf};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{kube::namespace, output, signals::Signals};
use crate::{
    cluster::Cluster,
    console::is_loopback,
    crd::is_object_name,
    github::{Transport, manifest::Manifest},
    model::{Diagnostic, Scope},
    tools::setup::{DEFAULT_NAMESPACE, DEFAULT_SECRET, Destination, Setup},
};

const EXAMPLES: &str = "\
Examples:
  startline setup https://github.com/acme > values.yaml
  startline setup https://github.com/acme --webhook-url https://ci.example.com/webhook
  startline setup https://git.example.com/acme/shop --ca-file ca.pem --credentials ./credentials";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// URL of the organisation or repository whose jobs will run, such as https://github.com/acme
    #[arg(value_name = "URL")]
    url: Scope,

    /// Public URL at which GitHub reaches the controller. Without it the App sends no webhooks, and no inbound port is
    /// needed
    #[arg(long, value_name = "URL", value_parser = webhook_url)]
    webhook_url: Option<Url>,

    /// Also ask for write access to Actions, which a pool needs to re-run the jobs that it has lost
    #[arg(long)]
    rerun: bool,

    /// The repository's owner is a user, not an organisation. Needed only if GitHub hides accounts from anonymous
    /// requests
    #[arg(long)]
    user: bool,

    /// Write the credentials to the directory DIR/default, which `serve` reads, instead of a Secret
    #[arg(long, value_name = "DIR", conflicts_with_all = ["secret", "namespace", "context"])]
    credentials: Option<PathBuf>,

    /// Name of the Secret to create
    #[arg(long, value_name = "NAME", default_value = DEFAULT_SECRET, value_parser = secret_name)]
    secret: String,

    /// Namespace of the Secret, where the chart will be installed; created if it is missing
    #[arg(long, short, value_name = "NS", default_value = DEFAULT_NAMESPACE, value_parser = namespace)]
    namespace: String,

    /// Kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// PEM file with extra CA certificates to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Loopback port for the browser, such as one that ssh already forwards [default: any free port]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,

    /// Print the URL instead of opening a browser
    #[arg(long)]
    no_browser: bool,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let manifest = Manifest { reruns: args.rerun, ..Manifest::new(args.url, args.webhook_url)? };
    let transport = Transport::network(args.ca_file.as_deref())?;
    let destination = match args.credentials {
        Some(dir) => Destination::Directory(dir),
        None => {
            let cluster = Cluster::connect(args.context.as_deref()).await.map_err(|diagnostic| Diagnostic {
                fix: "point KUBECONFIG at a working kubeconfig, or write a directory with --credentials".into(),
                ..diagnostic
            })?;
            Destination::Secret { cluster, namespace: args.namespace, name: args.secret }
        }
    };
    let setup = Setup {
        manifest,
        user: args.user,
        destination,
        transport,
        state_home: state_home().context("there is no home directory to save progress in. Fix: set XDG_STATE_HOME")?,
        port: args.port,
        open_browser: !args.no_browser,
        context: args.context,
        ca_file: args.ca_file,
        stop: stop_on_signal()?,
    };
    let mut printed = Ok(());
    setup.run(|values| printed = output::print_raw(values)).await?;
    // The error is given as text, because a closed pipe would otherwise count as success.
    printed.map_err(|error| {
        anyhow::anyhow!(
            "the App is ready, but its values could not be printed: {error}. Fix: run the same command again"
        )
    })
}

/// Stops on SIGHUP too, since an ssh connection may drop at any moment.
fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut signals, mut hangup) = (Signals::listen()?, signal(SignalKind::hangup())?);
    let stop = CancellationToken::new();
    let stopped = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = signals.next() => {}
            _ = hangup.recv() => {}
        }
        stop.cancel();
    });
    Ok(stopped)
}

fn state_home() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    chosen.or_else(|| Some(env::home_dir()?.join(".local/state")))
}

fn webhook_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    let mut url = url.ok_or("give a URL such as https://ci.example.com/webhook")?;
    if url.host_str().is_none_or(is_loopback) {
        return Err(
            "GitHub cannot reach that host; give a public address, or leave the flag out to do without webhooks",
        );
    }
    if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        return Err("give a URL with no user name, password or fragment; deliveries are signed instead");
    }
    // The receiver serves no other path.
    if matches!(url.path(), "/" | "/webhook/") {
        url.set_path("/webhook");
    }
    Ok(url)
}

fn secret_name(name: &str) -> Result<String, &'static str> {
    let advice = "a Secret's name is lower-case letters and digits, with hyphens or dots between";
    is_object_name(name).then(|| name.to_owned()).ok_or(advice)
}
