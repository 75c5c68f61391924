//! Takes rows from the controller without ever making it wait, and writes them in the background.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    Backend, Found, Lookup, Row, Store,
    buffer::Buffer,
    coverage::{Kind, Period},
    store::Session,
    write::Writer,
};
use crate::{
    clock::Clock,
    model::{Backoff, Diagnostic, Monotonic, later, prices::Prices},
};

/// Merges a burst into few statements. It is also the most that a crash can lose.
const PAUSE: Duration = Duration::from_millis(250);
/// How often a leader with nothing to write notes that it is still recording.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
/// By then a new leader has written the pods that it found, so any other open row is of a pod that has gone.
const FIRST_MAINTENANCE: Duration = Duration::from_secs(10);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);
/// A burst must not fill the memory between two maintenances.
const ROWS_BETWEEN_MAINTENANCES: u64 = 5_000;
const ROWS_AT_ONCE: usize = 1024;
/// `why` can do without history, and a person is waiting.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    store: Store,
    retention: Duration,
    /// Tells this installation from others that share the database.
    origin: String,
    clock: Clock,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    buffer: Buffer,
    /// The current or last term as leader. Its end is when the buffer was last found written.
    period: Option<Period>,
    is_leading: bool,
    /// The term's first write failed, so the last leader may have stopped with rows that it could not write.
    began_without_database: bool,
    terms: u64,
    /// By pool, with whether they are written.
    prices: BTreeMap<String, (Prices, bool)>,
    /// When it is next due, by the time and by the rows written.
    maintenance: (Monotonic, u64),
    problem: Option<Diagnostic>,
}

/// How recording is going, for `status`, `doctor` and the metrics.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub backend: Backend,
    /// Why the last write failed, unless one has worked since.
    pub problem: Option<Diagnostic>,
    pub buffered_rows: usize,
    pub written_rows: u64,
    /// Dropped because the buffer was full, since this process started.
    pub lost_rows: u64,
}

impl Recorder {
    pub fn new(store: Store, retention: Duration, origin: String, clock: Clock) -> Self {
        Self(Arc::new(Shared { store, retention, origin, clock, state: Mutex::default(), changed: Notify::new() }))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// `identity` tells this process from the installation's other replicas.
    pub fn begin_term(&self, identity: &str) {
        let (mut state, now) = (self.lock(), self.now());
        state.terms += 1;
        let id = format!("{}/{identity}/{now}/{}", self.0.origin, state.terms);
        state.period = Some(Period::new(id, Kind::Recorded, &self.0.origin, now, now));
        (state.is_leading, state.maintenance.0) = (true, later(self.0.clock.now(), FIRST_MAINTENANCE));
        self.0.changed.notify_one();
    }

    pub fn end_term(&self) {
        self.lock().is_leading = false;
    }

    /// What the leader has observed of a runner.
    pub fn record_runner(&self, row: Row) {
        let mut state = self.lock();
        let period = state.period.as_ref().map(|period| period.id.clone());
        state.buffer.push(Writer::Leader, Row { period, ..row }, self.now());
        self.0.changed.notify_one();
    }

    /// What GitHub has said about a finished job.
    pub fn record_job(&self, row: Row) {
        self.lock().buffer.push(Writer::Webhook, row, self.now());
        self.0.changed.notify_one();
    }

    /// Adds only what is not yet known about a job.
    pub fn fill_in_job(&self, row: Row) {
        self.lock().buffer.push(Writer::Import, row, self.now());
        self.0.changed.notify_one();
    }

    /// The installation's prices have an empty pool.
    pub fn set_prices(&self, pool: &str, prices: Prices) {
        let mut state = self.lock();
        if state.prices.get(pool).is_none_or(|(known, _)| *known != prices) {
            state.prices.insert(pool.into(), (prices, false));
            self.0.changed.notify_one();
        }
    }

    /// The database keeps them, for the jobs that the pool ran.
    pub fn forget_prices(&self, pool: &str) {
        self.lock().prices.remove(pool);
    }

    pub fn health(&self) -> Health {
        let State { buffer, problem, .. } = &*self.lock();
        Health {
            backend: self.0.store.location().backend(),
            problem: problem.clone(),
            buffered_rows: buffer.len(),
            written_rows: buffer.written,
            lost_rows: buffer.lost,
        }
    }

    /// The rows that are stored or still buffered. If the database does not answer in time, only the latter, and `false`.
    pub async fn find(&self, lookup: &Lookup) -> (Vec<Found>, bool) {
        // The buffer is read first, because a row may move from there to the database meanwhile.
        let buffered = self.lock().buffer.find(|row| lookup.matches(row));
        let stored = timeout(LOOKUP_TIMEOUT, self.0.store.find(lookup)).await.ok().and_then(Result::ok);
        let (is_whole, mut found) = (stored.is_some(), stored.unwrap_or_default());
        for row in buffered {
            match found.iter_mut().find(|found| found.row.id == row.id) {
                Some(found) => found.row.fill_from(&row),
                None => found.push(Found { row: Row::clone(&row), finished: None }),
            }
        }
        (found, is_whole)
    }

    /// It never ends. A replica that has never led does not connect.
    pub async fn run(self) {
        let mut failures = 0;
        loop {
            match self.flush().await {
                Ok(()) => {
                    failures = 0;
                    sleep(PAUSE).await;
                    timeout(HEARTBEAT - PAUSE, self.0.changed.notified()).await.ok();
                }
                Err(_) => {
                    sleep(RETRY.delay(failures)).await;
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    /// Writes all that is buffered. Cancelling it loses nothing.
    pub async fn flush(&self) -> Result<(), Diagnostic> {
        let has_work = |state: &State| state.is_leading || state.buffer.len() > 0 || state.buffer.gap.is_some();
        if !has_work(&self.lock()) {
            return Ok(());
        }
        let result = self.write().await;
        if result.is_err() {
            let state = &mut *self.lock();
            state.began_without_database |= state.period.as_ref().is_some_and(|period| period.since == period.until);
        }
        let before = std::mem::replace(&mut self.lock().problem, result.clone().err());
        match (&result, before) {
            (Err(problem), before) if before.as_ref() != Some(problem) => {
                tracing::warn!("jobs are not affected, and their rows wait in a buffer: {problem}");
            }
            (Ok(()), Some(_)) => tracing::info!("the history is being written again"),
            _ => {}
        }
        result
    }

    async fn write(&self) -> Result<(), Diagnostic> {
        let mut session = self.0.store.writer().await?;
        let (now, entries, period, is_leading, gap) = {
            let state = self.lock();
            (self.now(), state.buffer.entries(), state.period.clone(), state.is_leading, state.buffer.gap)
        };
        let Some(mut period) = period else { return Ok(()) };
        if let Some(gap) = gap {
            // Its id is the same until the buffer has drained, so a repeated write does not count the rows twice.
            let id = format!("{}/lost-after-{}", period.id, gap.lost_before);
            let lost = Period::new(id, Kind::Lost, &period.origin, gap.since, gap.until);
            session.write_period(&Period { lost_rows: gap.rows, ..lost }).await?;
        }
        if self.lock().began_without_database {
            session.write_gap_before(&period).await?;
            self.lock().began_without_database = false;
        }
        // An open row is closed by its period, so that must be stored first.
        if period.since == period.until {
            session.write_period(&period).await?;
        }
        for entries in entries.chunks(ROWS_AT_ONCE) {
            for writer in [Writer::Leader, Writer::Webhook, Writer::Import] {
                let rows = entries.iter().filter(|((_, own), _)| *own == writer).map(|(_, row)| row.as_ref());
                session.upsert(writer, &Vec::from_iter(rows)).await?;
            }
            self.lock().buffer.remove_written(entries);
        }
        self.lock().buffer.gap.take_if(|current| Some(*current) == gap);
        self.write_prices(&mut session).await?;
        if !is_leading {
            return Ok(());
        }
        if now > period.until {
            period.until = now;
            session.write_period(&period).await?;
            self.lock().period.iter_mut().filter(|own| own.id == period.id).for_each(|own| own.until = now);
        }
        self.maintain_if_due(&mut session, &period).await
    }

    async fn write_prices(&self, session: &mut Session) -> Result<(), Diagnostic> {
        let unwritten = |(pool, (prices, is_written)): (&String, &(Prices, bool))| {
            (!is_written).then(|| (pool.clone(), prices.clone()))
        };
        let changed = Vec::from_iter(self.lock().prices.iter().filter_map(unwritten));
        for (pool, prices) in changed {
            session.write_prices(&pool, &prices).await?;
            if let Some((current, is_written)) = self.lock().prices.get_mut(&pool) {
                *is_written = *current == prices;
            }
        }
        Ok(())
    }

    async fn maintain_if_due(&self, session: &mut Session, period: &Period) -> Result<(), Diagnostic> {
        let (now, written, (due_at, due_after)) = {
            let state = self.lock();
            (self.0.clock.now(), state.buffer.written, state.maintenance)
        };
        if now >= due_at {
            session.close_abandoned_rows(period).await?;
        }
        if now >= due_at || written >= due_after {
            let is_done = session.delete_old_rows(period.until, self.0.retention).await?;
            let next = if now >= due_at { later(now, MAINTENANCE_INTERVAL) } else { due_at };
            self.lock().maintenance = (next, if is_done { written + ROWS_BETWEEN_MAINTENANCES } else { 0 });
            if !is_done {
                self.0.changed.notify_one();
            }
        }
        Ok(())
    }

    fn now(&self) -> i64 {
        self.0.clock.wall().as_second()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
