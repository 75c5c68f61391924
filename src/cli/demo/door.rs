//! Lets `startline replay` into the demo.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use secrecy::ExposeSecret;

use crate::{model::Diagnostic, tools::replay::read_secret, webhook::Listener};

#[derive(clap::Args, Default)]
pub struct Door {
    /// Take deliveries signed with this webhook secret, as from `startline replay`, in place of steady traffic
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,

    /// Where to take them [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", requires = "secret_file")]
    listen: Option<SocketAddr>,
}

impl Door {
    pub fn is_open(&self) -> bool {
        self.secret_file.is_some()
    }

    /// The webhook port and its secret. Both are left to chance unless someone outside needs them.
    pub fn bind(&self) -> Result<(Listener, String), Diagnostic> {
        let (port, secret) = match &self.secret_file {
            Some(path) => (8080, read_secret(path)?.expose_secret().into()),
            None => (0, format!("{:032x}", fastrand::u128(..))),
        };
        Ok((Listener::bind(self.listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into()), None)?, secret))
    }
}
