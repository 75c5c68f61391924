use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use super::kube;
use crate::{
    clock::Clock,
    cluster::Cluster,
    github::{Credentials, GitHub, Transport},
    model::{Diagnostic, Reason, Scope, text::count},
    tools::cleanup::{Search, Unrecorded, survey},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline cleanup -n startline --secret startline-github
  startline cleanup -n ci --credentials credentials --yes")]
pub(super) struct Args {
    /// The folder that `serve` was given; without it or --secret, what is at GitHub stays
    #[arg(long, env = "STARTLINE_CREDENTIALS", value_name = "DIR")]
    credentials: Option<PathBuf>,

    /// Or the Secret that the chart was given, as CREDENTIAL=SECRET unless it is `default`; repeat for several
    #[arg(long, value_name = "SECRET")]
    secret: Vec<String>,

    /// Extra PEM certificate authorities to trust for GitHub
    #[arg(long, env = "STARTLINE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Remove without asking
    #[arg(long, short)]
    yes: bool,

    /// If the namespace is gone, and its records with it: the pools' github.url, to list what is there
    #[arg(long, value_name = "URL")]
    url: Option<Scope>,

    /// The runner group to look in at --url
    #[arg(long, value_name = "NAME", default_value = "Default", requires = "url")]
    runner_group: String,

    /// A scale set at --url that was this installation's, to remove; repeat for several
    #[arg(long, value_name = "NAME", requires = "url")]
    scale_set: Vec<String>,

    #[command(flatten)]
    kube: kube::Args,
}

/// Ends 0 only if nothing that is known to be ours remains.
pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let transport = Transport::network(args.ca_file.as_deref())?;
    let (cluster, namespace) = args.kube.connect().await?;
    let credentials = match &args.credentials {
        // The folder may come from the environment, which a flag overrides.
        Some(folder) if args.secret.is_empty() => Credentials::open(folder),
        _ => read_secrets(&cluster, &namespace, &args.secret).await,
    };
    let github = credentials.map(|it| (GitHub::new(transport, it.clone(), Clock::system()), it));
    let served = match cluster.namespaces_served_from(&namespace).await {
        Err(error) if error.code() == Some(403) => {
            let advice = "run this for each namespace that had pools, too";
            writeln!(io::stderr(), "You may not list ConfigMaps across the cluster, so {advice}.")?;
            BTreeSet::new()
        }
        listed => listed.map_err(|error| error.for_user("list pool records"))?,
    };
    let unrecorded =
        args.url.map(|scope| Unrecorded { scope, runner_group: args.runner_group, scale_sets: args.scale_set });
    let search = Search { cluster, namespace, served, github, unrecorded };

    let (mut out, namespace) = (io::stdout(), &search.namespace);
    writeln!(io::stderr(), "Making sure that no controller serves {namespace}. After a crash this takes 16 s.")?;
    let mut found = survey(&search).await?;
    write!(out, "{found}")?;
    if found.is_empty() {
        writeln!(out, "Nothing is known to be left of an installation in {namespace}.")?;
        if search.unrecorded.is_none() {
            writeln!(out, "If the namespace was deleted, pass --url to see what is at GitHub.")?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let removable = found.removable();
    if removable == 0 {
        writeln!(out, "Nothing can be removed now. Run this again once the reasons above have passed.")?;
        return Ok(ExitCode::FAILURE);
    }
    if !args.yes && !confirm(&format!("Remove {}?", count(removable, "item")))? {
        writeln!(out, "\nNothing was removed. Answer y, or pass --yes.")?;
        return Ok(ExitCode::FAILURE);
    }
    let held = found.remove(&search).await?;
    for scale_set in &held {
        writeln!(
            out,
            "Another installation holds the {scale_set}, or a controller that died less than two minutes ago does.\n\
             It stays. If nobody uses it, remove it later with --url and --scale-set."
        )?;
    }
    if found.is_empty() {
        writeln!(out, "Done. Nothing {}is left.", if held.is_empty() { "" } else { "else " })?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(out, "\nThese remain. Run this again once their reasons have passed.\n{found}")?;
    Ok(ExitCode::FAILURE)
}

async fn read_secrets(cluster: &Cluster, namespace: &str, secrets: &[String]) -> Result<Credentials, Diagnostic> {
    let unusable = |message: &str, fix| Diagnostic::new(Reason::CredentialsRejected, message, fix);
    if secrets.is_empty() {
        return Err(unusable("there is no credential to ask GitHub with", "pass --credentials or --secret"));
    }
    let mut read = Vec::new();
    for secret in secrets {
        let (credential, secret) = secret.split_once('=').unwrap_or(("default", secret));
        let files = cluster.read_secret_files(namespace, secret).await.map_err(|error| {
            let message = format!("cannot read the Secret {namespace}/{secret}: {error}");
            unusable(&message, "give the controller's namespace with -n, and a Secret there that you may read")
        })?;
        read.push((credential.into(), files));
    }
    Ok(Credentials::from_secrets(read))
}

fn confirm(question: &str) -> io::Result<bool> {
    write!(io::stdout(), "{question} [y/N] ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
