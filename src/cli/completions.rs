use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  startline completions bash > ~/.local/share/bash-completion/completions/startline
  startline completions zsh > ~/.zfunc/_startline
  startline completions fish > ~/.config/fish/completions/startline.fish")]
pub(super) struct Args {
    /// Shell to print the script for
    shell: Shell,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    // Write to a buffer, because the generator panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "startline", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
