//! What `jobs`, `report` and the dashboard ask the leader about history.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Extension, Router,
    extract::{Path, Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use http::{Uri, header};
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use super::{Console, api::unavailable, guard::Audience, lock, search::Search};
use crate::{
    history,
    model::{Diagnostic, Monotonic, Reason, elapsed},
};

/// A month's report reads every row of it, so the pages that ask for the same one share it for this long.
const SHARED_FOR: Duration = Duration::from_mins(1);
const MAX_SHARED: usize = 64;
/// A page shows no more, and this bounds what is kept.
const MAX_PAGE_ROWS: usize = 100;
/// The store has four readers, and `why` and the commands need some.
const PAGE_READERS: usize = 2;
const READER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Jobs,
    Cost,
    Waits,
    Sizes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Caller {
    /// The dashboard asks, and not a command.
    page: bool,
}

type Answer = Result<Bytes, Diagnostic>;
type SharedAnswer = (Monotonic, Arc<OnceCell<Bytes>>);

pub(super) struct PageQueries {
    /// By the request's path and query.
    answers: Mutex<BTreeMap<String, SharedAnswer>>,
    readers: Arc<Semaphore>,
}

impl Default for PageQueries {
    fn default() -> Self {
        Self { answers: Mutex::default(), readers: Semaphore::new(PAGE_READERS).into() }
    }
}

pub(super) fn routes() -> Router<Console> {
    let jobs = async |console, audience, caller, uri, query| {
        ask(console, audience, caller, uri, Path(Report::Jobs), query).await
    };
    Router::new().route("/api/jobs", get(jobs)).route("/api/report/{report}", get(ask))
}

async fn ask(
    State(console): State<Console>,
    Extension(audience): Extension<Audience>,
    Query(caller): Query<Caller>,
    uri: Uri,
    Path(report): Path<Report>,
    Query(mut query): Query<history::Query>,
) -> Response {
    if let Some(Search::Id(id, run)) = query.search.as_deref().map(Search::new) {
        (query.search, query.search_run) = (Some(id.to_string()), run.map(|run| run.0));
    }
    let answer = match caller.page || audience == Audience::Shared {
        true => console.answer_page(uri.to_string(), report, query).await,
        false => console.read_history(report, &query).await,
    };
    answer.map_or_else(unavailable, |json| ([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

impl Console {
    async fn answer_page(&self, key: String, report: Report, mut query: history::Query) -> Answer {
        query.limit = Some(query.limit.unwrap_or(MAX_PAGE_ROWS).min(MAX_PAGE_ROWS));
        let read = async || {
            let busy = || Diagnostic::new(Reason::Unknown, "the history is busy with other questions", "try again");
            let permit = tokio::time::timeout(READER_TIMEOUT, self.page_queries.readers.clone().acquire_owned()).await;
            let (permit, console, query) = (permit.map_err(|_| busy())?, self.clone(), query.clone());
            // A database goes on with a statement whose page has been closed, so the permit must outlast the request.
            let reading = tokio::spawn(async move { (console.read_history(report, &query).await, permit).0 });
            reading.await.map_err(|_| busy())?
        };
        if matches!(report, Report::Jobs) {
            return read().await;
        }
        let cell = {
            let (mut answers, now) = (lock(&self.page_queries.answers), self.inputs.clock.now());
            answers.retain(|_, (at, _)| elapsed(*at, now) < SHARED_FOR);
            match answers.len() < MAX_SHARED || answers.contains_key(&key) {
                true => answers.entry(key).or_insert((now, Arc::default())).1.clone(),
                false => Arc::default(),
            }
        };
        cell.get_or_try_init(read).await.cloned()
    }

    async fn read_history(&self, report: Report, query: &history::Query) -> Answer {
        let (store, now) = (self.inputs.history.store(), self.inputs.clock.wall());
        match report {
            Report::Jobs => json(&store.jobs(query, now).await?),
            Report::Cost => json(&store.cost(query, now).await?),
            Report::Waits => json(&store.waits(query, now).await?),
            Report::Sizes => json(&store.sizes(query, now).await?),
        }
    }
}

fn json(answer: &impl Serialize) -> Answer {
    let json = serde_json::to_vec(answer);
    json.map(Bytes::from).map_err(|error| Diagnostic::new(Reason::Unknown, error.to_string(), "report this bug"))
}
