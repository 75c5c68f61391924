use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::{
    cluster::{Applied, Cluster},
    model::text::plain,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline crd | kubectl apply -f -
  startline crd --apply")]
pub(super) struct Args {
    /// Install or update the CRD in the cluster instead of printing it. A newer CRD is left as it is
    #[arg(long)]
    apply: bool,

    /// Kubeconfig context to use [default: the current context]
    #[arg(long, value_name = "NAME", requires = "apply")]
    context: Option<String>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = match args.apply {
        false => crate::crd::manifest_yaml(),
        true => match Cluster::connect(args.context.as_deref()).await?.apply_crd().await? {
            Applied::Current => "The RunnerPool CRD is up to date.\n".into(),
            Applied::KeptNewer(field) => {
                format!(
                    "The cluster's RunnerPool CRD is newer, as it has {}. It was left as it is.\n",
                    plain(&field, 200)
                )
            }
        },
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
