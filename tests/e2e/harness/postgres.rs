//! Databases on the PostgreSQL server that `scripts/postgres` runs.

use std::net::SocketAddr;
use std::path::PathBuf;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

use super::installed;

pub struct Postgres {
    /// With the superuser's password.
    pub url: Url,
}

impl Postgres {
    /// A new, empty database. `None` means that the test was skipped.
    pub async fn new() -> Option<Self> {
        let server = installed("STARTLINE_TEST_POSTGRES", "it needs PostgreSQL; run scripts/test")?;
        let (server, name) = (Url::parse(server.to_str()?).unwrap(), format!("test_{:016x}", fastrand::u64(..)));
        let mut connection = PgConnection::connect(server.as_str()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
        Some(Self { url: server.join(&name).unwrap() })
    }

    pub fn address(&self) -> SocketAddr {
        self.url.socket_addrs(|| None).unwrap()[0]
    }

    pub fn ca_file() -> PathBuf {
        std::env::var_os("STARTLINE_TEST_POSTGRES_CA").unwrap().into()
    }
}
