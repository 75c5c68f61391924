//! Connections to the database, each statement with a deadline.
//!
//! There is no pool. The writer keeps one connection and each question opens its own, so a connection that has gone
//! silent is dropped with the call that found it so.

use std::{sync::Arc, time::Duration};

use futures::{TryStreamExt, future::BoxFuture};
use sqlx::{
    AnyConnection, AssertSqlSafe, ConnectOptions, Row, SqlSafeStr,
    any::{AnyConnectOptions, AnyRow},
    migrate::{Migration, MigrationType, Migrator},
};
use tokio::{
    sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    Backend, Location, diagnostic,
    sql::{Dialect, Sql},
};
use crate::model::{Diagnostic, text::plain};

const MIGRATIONS: [&str; 1] = [include_str!("migrations/0001_history.sql")];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const READERS: usize = 4;

#[derive(Clone, Debug)]
pub struct Store {
    location: Arc<Location>,
    writer: Arc<Mutex<Slot>>,
    readers: Arc<Semaphore>,
    on_statement: Option<fn(&str)>,
}

#[derive(Debug, Default)]
struct Slot {
    connection: Option<AnyConnection>,
    /// Its last statement failed or was abandoned.
    is_suspect: bool,
}

pub(super) struct Session {
    store: Store,
    slot: OwnedMutexGuard<Slot>,
    _permit: Option<OwnedSemaphorePermit>,
    #[cfg(test)]
    _clock: super::tests::HeldClock,
}

impl Store {
    /// It connects only when it is used.
    pub fn new(location: Location) -> Self {
        sqlx::any::install_default_drivers();
        let readers = Arc::new(Semaphore::new(READERS));
        Self { location: Arc::new(location), writer: Arc::default(), readers, on_statement: None }
    }

    pub fn showing_statements(self, show: fn(&str)) -> Self {
        Self { on_statement: Some(show), ..self }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Creates or migrates the schema if it must.
    pub(super) async fn writer(&self) -> Result<Session, Diagnostic> {
        let mut session = self.session(self.writer.clone().lock_owned().await, None);
        // A database in memory lives only as long as its connection.
        let is_in_memory = self.location.backend() == Backend::Memory;
        if session.slot.connection.is_none() || (session.slot.is_suspect && !is_in_memory) {
            session.connect(true).await?;
        }
        // A newer controller or import may have migrated it since the last time.
        if session.version().await? < MIGRATIONS.len() {
            session.migrate().await?;
        }
        Ok(session)
    }

    /// Changes nothing, so a read-only user will do.
    pub(super) async fn reader(&self) -> Result<Session, Diagnostic> {
        let create = "check --history; `serve` and `history import` create the store and migrate it";
        match &*self.location {
            Location::Memory => return self.writer().await,
            Location::File(path) if !path.exists() => return Err(self.problem("there is no such file", create)),
            Location::File(_) | Location::Postgres { .. } => {}
        }
        let permit = timeout(CONNECT_TIMEOUT, self.readers.clone().acquire_owned()).await.ok().and_then(Result::ok);
        let permit = permit.ok_or_else(|| self.problem("it is busy with other questions", "ask again"))?;
        let mut session = self.session(Arc::<Mutex<Slot>>::default().lock_owned().await, Some(permit));
        session.connect(false).await?;
        match session.version().await? {
            0 => Err(self.problem("it holds no history", create)),
            version if version < MIGRATIONS.len() => Err(self.problem("it is of an older version", create)),
            _ => Ok(session),
        }
    }

    fn session(&self, slot: OwnedMutexGuard<Slot>, permit: Option<OwnedSemaphorePermit>) -> Session {
        Session {
            store: self.clone(),
            slot,
            _permit: permit,
            #[cfg(test)]
            _clock: Default::default(),
        }
    }

    fn problem(&self, cause: &str, fix: &str) -> Diagnostic {
        diagnostic(format!("cannot use the history in {}: {}", self.location, plain(cause, 400)), fix)
    }

    fn explain(&self, error: &sqlx::Error) -> Diagnostic {
        let database = error.as_database_error();
        let fix = match (self.location.backend(), database.and_then(|error| error.code()).as_deref()) {
            (Backend::Postgres, Some("28P01" | "28000")) => "correct the user, the password or sslmode in --history",
            (Backend::Postgres, Some("3D000")) => "create the database, or correct its name in --history",
            (Backend::Postgres, Some("42501")) => {
                "make the user the database's owner, or grant it CREATE on the schema"
            }
            (Backend::Postgres, Some("53100")) | (Backend::Sqlite, Some("13")) => {
                "give the database more disk space, or lower --history-retention"
            }
            (Backend::Postgres, _) => {
                "check that the database is up and reachable, and that its certificate is trusted"
            }
            (_, Some("5")) => "end whatever else holds the file's write lock",
            (_, Some("26")) => "name a SQLite database, or a file that does not exist yet",
            _ => "check that the file's directory exists and is writable",
        };
        self.problem(&database.map_or_else(|| error.to_string(), |error| error.message().to_owned()), fix)
    }

    async fn within<T>(&self, limit: Duration, call: BoxFuture<'_, sqlx::Result<T>>) -> Result<T, Diagnostic> {
        match timeout(limit, call).await {
            Ok(result) => result.map_err(|error| self.explain(&error)),
            Err(_) => Err(self.problem(
                &format!("it did not answer within {} s", limit.as_secs()),
                "check that the database is reachable and not overloaded, or ask for a shorter period",
            )),
        }
    }
}

impl Session {
    pub fn sql(&self, text: &str) -> Sql {
        let is_postgres = self.store.location.backend() == Backend::Postgres;
        Sql::new(if is_postgres { Dialect::Postgres } else { Dialect::Sqlite }, text)
    }

    pub fn backend(&self) -> Backend {
        self.store.location.backend()
    }

    /// Gives each row to `visit` as it arrives, so that a large result is never held in memory.
    pub async fn each(
        &mut self,
        sql: Sql,
        visit: &mut (dyn FnMut(&AnyRow) -> sqlx::Result<()> + Send),
    ) -> Result<(), Diagnostic> {
        self.store.on_statement.inspect(|show| show(&sql.text));
        let Slot { connection, is_suspect } = &mut *self.slot;
        *is_suspect = true;
        let call = async {
            let query = sqlx::query_with(AssertSqlSafe(sql.text), sql.arguments).persistent(sql.recurs);
            let mut rows = query.fetch(connection.as_mut().ok_or(sqlx::Error::PoolClosed)?);
            while let Some(row) = rows.try_next().await? {
                visit(&row)?;
            }
            Ok(())
        };
        self.store.within(STATEMENT_TIMEOUT, Box::pin(call)).await?;
        *is_suspect = false;
        Ok(())
    }

    pub async fn execute(&mut self, sql: Sql) -> Result<(), Diagnostic> {
        self.each(sql, &mut |_| Ok(())).await
    }

    /// For a statement that limits its own rows.
    pub async fn all<T: Send>(&mut self, sql: Sql, read: fn(&AnyRow) -> sqlx::Result<T>) -> Result<Vec<T>, Diagnostic> {
        let mut all = Vec::new();
        self.each(sql, &mut |row| read(row).map(|item| all.push(item))).await?;
        Ok(all)
    }

    /// The first column of the first row. `None` if it is null, or if there is no row.
    pub async fn number(&mut self, sql: Sql) -> Result<Option<i64>, Diagnostic> {
        Ok(self.all(sql, |row| row.try_get::<Option<i64>, _>(0)).await?.into_iter().next().flatten())
    }

    async fn connect(&mut self, may_write: bool) -> Result<(), Diagnostic> {
        self.slot.connection = None;
        let url = self.store.location.url(may_write);
        let call = async { url.parse::<AnyConnectOptions>()?.disable_statement_logging().connect().await };
        self.slot.connection = Some(self.store.within(CONNECT_TIMEOUT, Box::pin(call)).await?);
        // Without its own deadline, PostgreSQL would go on with a statement that we have abandoned.
        let deadline = format!("SET statement_timeout = {}", STATEMENT_TIMEOUT.as_millis());
        let setting = match self.backend() {
            Backend::Memory => "PRAGMA temp_store = MEMORY",
            Backend::Sqlite => "PRAGMA synchronous = NORMAL",
            Backend::Postgres => &deadline,
        };
        self.execute(self.sql(setting)).await
    }

    /// Zero for a database without our tables. A newer one is an error, before anything is written to it.
    async fn version(&mut self) -> Result<usize, Diagnostic> {
        let tables = match self.backend() {
            Backend::Postgres => "SELECT COUNT(to_regclass('startline_migrations'))",
            _ => "SELECT COUNT(*) FROM sqlite_schema WHERE name = 'startline_migrations'",
        };
        if self.number(self.sql(tables).recurring()).await? == Some(0) {
            return Ok(0);
        }
        let version = self.number(self.sql("SELECT MAX(version) FROM startline_migrations").recurring()).await?;
        let (version, known) = (version.unwrap_or(0), MIGRATIONS.len());
        usize::try_from(version).ok().filter(|version| *version <= known).ok_or_else(|| {
            let cause =
                format!("its schema is version {version}, and this build knows {known}, so it is left untouched");
            self.store.problem(&cause, "use the newer version of Startline, or give --history another database")
        })
    }

    async fn migrate(&mut self) -> Result<(), Diagnostic> {
        if self.backend() == Backend::Sqlite {
            // Readers then never block the writer. The file remembers it.
            self.execute(self.sql("PRAGMA journal_mode = WAL")).await?;
        }
        let migration = |(version, text): (i64, &str)| {
            let text = AssertSqlSafe(self.sql(text).text).into_sql_str();
            Migration::new(version, "history".into(), MigrationType::Simple, text, false)
        };
        let mut migrator = Migrator::with_migrations((1..).zip(MIGRATIONS).map(migration).collect());
        migrator.dangerous_set_table_name("startline_migrations");
        let Slot { connection, is_suspect } = &mut *self.slot;
        *is_suspect = true;
        // The future of `Migrator::run`, which calls this, cannot be sent between threads.
        let call = async {
            let migrated = migrator.run_direct(None, connection.as_mut().ok_or(sqlx::Error::PoolClosed)?, false).await;
            migrated.map_err(|error| match error {
                sqlx::migrate::MigrateError::Execute(cause)
                | sqlx::migrate::MigrateError::ExecuteMigration(cause, _) => cause,
                other => other.into(),
            })
        };
        self.store.within(STATEMENT_TIMEOUT, Box::pin(call)).await?;
        *is_suspect = false;
        Ok(())
    }
}
