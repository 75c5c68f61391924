use std::{
    io::{self, Write},
    process::ExitCode,
};

pub(super) fn run() -> anyhow::Result<ExitCode> {
    io::stdout().write_all(crate::pool::definition_yaml().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
