mod csv;
mod github;
mod pages;

use jiff::{Timestamp, tz::TimeZone};

use super::{Imported, import_csv};
use crate::{
    history::{FinishedJob, Location, Query, Store},
    model::Diagnostic,
};

async fn import(store: &Store, content: impl AsRef<[u8]>) -> Result<Imported, Diagnostic> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("jobs.csv");
    std::fs::write(&path, content).unwrap();
    import_csv::run(&path, &TimeZone::UTC, store, &|_, _, _| {}).await
}

async fn jobs(store: &Store) -> Vec<FinishedJob> {
    store.jobs(&Query::default(), Timestamp::MAX).await.unwrap().jobs
}

fn new_store() -> Store {
    Store::new(Location::Memory)
}
