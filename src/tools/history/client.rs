//! Asks the leader about history, or reads a store directly.

use jiff::Timestamp;

use crate::{
    history::{JobsPage, Query, Store, cost, sizes, waits},
    model::Diagnostic,
    tools::console_client::ConsoleClient,
};

pub enum HistoryClient {
    Console(ConsoleClient),
    Store(Store),
}

impl HistoryClient {
    pub async fn jobs(&self, query: &Query) -> Result<JobsPage, Diagnostic> {
        match self {
            Self::Console(console) => console.history("jobs", query).await,
            Self::Store(store) => store.jobs(query, Timestamp::now()).await,
        }
    }

    pub async fn cost(&self, query: &Query) -> Result<cost::Report, Diagnostic> {
        match self {
            Self::Console(console) => console.history("report/cost", query).await,
            Self::Store(store) => store.cost(query, Timestamp::now()).await,
        }
    }

    pub async fn waits(&self, query: &Query) -> Result<waits::Report, Diagnostic> {
        match self {
            Self::Console(console) => console.history("report/waits", query).await,
            Self::Store(store) => store.waits(query, Timestamp::now()).await,
        }
    }

    pub async fn sizes(&self, query: &Query) -> Result<sizes::Report, Diagnostic> {
        match self {
            Self::Console(console) => console.history("report/sizes", query).await,
            Self::Store(store) => store.sizes(query, Timestamp::now()).await,
        }
    }
}
