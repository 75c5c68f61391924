//! The pools to replay, and which of them gets a job.

use std::{cmp::Reverse, collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use super::trace::{Trace, TraceJob};
use crate::{
    cluster::pod,
    crd::Pool,
    model::{
        Diagnostic, Labels,
        prices::{Prices, Resources},
    },
    scaling::PrewarmSettings,
    tools::{diagnostic, validate},
};

/// Each step of a replay looks at every pool.
const MAX_POOLS: usize = 200;
/// Without pool files, rarer sets of labels get no pool.
const LABEL_SETS: usize = 12;

#[derive(Clone)]
pub struct PoolSpec {
    pub name: String,
    pub(super) labels: Labels,
    pub(super) min_runners: usize,
    pub(super) max_runners: usize,
    pub(super) prewarm: Option<PrewarmSettings>,
    pub(super) idle_timeout: Duration,
    pub(super) start_timeout: Duration,
    /// Set if its schedules decide `minRunners`.
    pub(super) scheduled: Option<Arc<Pool>>,
    pub(super) written: Option<Arc<Pool>>,
    /// It has GitHub's limit on registrations to itself, and does not share it with the pools of its `github.url`.
    pub(super) is_alone: bool,
    pub(super) requests: Resources,
    pub(super) prices: Prices,
}

impl PoolSpec {
    pub fn read(paths: &[PathBuf]) -> Result<Vec<Self>, Diagnostic> {
        let pools = validate::read_pools(paths)?;
        if pools.len() > MAX_POOLS {
            return Err(diagnostic(format!("there are over {MAX_POOLS} pools"), "replay some of them at a time"));
        }
        let has_several_namespaces = pools.iter().any(|pool| pool.key.namespace != pools[0].key.namespace);
        Ok(pools.into_iter().map(|pool| Self::new(pool, has_several_namespaces)).collect())
    }

    pub fn new(pool: Pool, has_several_namespaces: bool) -> Self {
        let pool = Arc::new(pool);
        let names = [&*pool.key.name].into_iter().chain(pool.spec.github.scale_set_name.as_deref());
        Self {
            name: pool.key.label(has_several_namespaces),
            labels: names.chain(pool.labels.iter().map(String::as_str)).collect(),
            min_runners: pool.min_runners,
            max_runners: pool.max_runners,
            prewarm: pool.prewarm(),
            idle_timeout: pool.idle_timeout,
            start_timeout: pool.start_timeout,
            scheduled: Some(pool.clone()).filter(|pool| !pool.spec.schedules.is_empty()),
            requests: Resources::from(&pod::runner_requests(&pool)),
            prices: Prices(Resources(pool.spec.prices.clone().unwrap_or_default())),
            written: Some(pool),
            is_alone: false,
        }
    }

    /// They have a RunnerPool's defaults, but no `maxRunners` and no requests.
    pub(super) fn for_each_label_set(trace: &Trace) -> Vec<Self> {
        let mut counts = HashMap::<&Labels, usize>::new();
        trace.jobs.iter().for_each(|job| *counts.entry(&job.labels).or_default() += 1);
        let name = |labels: &Labels| Some(Vec::from_iter(labels.iter()).join(" ")).filter(|name| !name.is_empty());
        let mut sets = Vec::from_iter(counts.into_iter().map(|(labels, jobs)| (Reverse(jobs), name(labels), labels)));
        sets.sort_by(|one, other| (one.0, &one.1).cmp(&(other.0, &other.1)));
        let pool = |(_, name, labels): (_, Option<String>, &Labels)| Self {
            name: name.unwrap_or_else(|| "(no labels)".into()),
            labels: labels.clone(),
            min_runners: 0,
            max_runners: crate::crd::MAX_RUNNERS,
            prewarm: None,
            idle_timeout: Duration::from_mins(2),
            start_timeout: Duration::from_mins(30),
            scheduled: None,
            written: None,
            is_alone: false,
            requests: Resources::default(),
            prices: Prices::default(),
        };
        sets.into_iter().take(LABEL_SETS).map(pool).collect()
    }
}

/// Of the pools that have the job's labels: one that serves its repository, and then the one with the fewest labels.
///
/// `github.url` only breaks ties, so that pools can be tried on another organisation's traffic.
pub(super) fn choose(pools: &[PoolSpec], job: &TraceJob) -> Option<usize> {
    let has_no_labels = job.labels.iter().len() == 0;
    let matches = |pool: &PoolSpec| match has_no_labels {
        true => pools.len() == 1 || pool.labels == job.labels || job.pool.as_deref() == Some(&pool.name),
        false => pool.labels.satisfy(&job.labels),
    };
    let is_elsewhere = |pool: &PoolSpec| {
        let both = pool.written.as_ref().zip(job.repository.as_ref());
        both.is_some_and(|(pool, repository)| !pool.github.scope.may_include(repository))
    };
    let matching = pools.iter().enumerate().filter(|(_, pool)| pool.max_runners > 0 && matches(pool));
    matching.min_by_key(|(_, pool)| (is_elsewhere(pool), pool.labels.iter().len())).map(|(index, _)| index)
}
