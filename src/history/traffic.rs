//! Recent jobs of all runners, for a new forecast to learn from.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{Row as _, any::AnyRow};

use super::{Store, rows::time};
use crate::{
    model::{Diagnostic, JobRef, Labels, Repository, RunId, ScopeKind},
    scaling::{PastJob, PoolSelector},
};

/// More would cost memory and time, and teach little more.
const MAX_JOBS: usize = 30_000;

impl Store {
    /// `pool` is the pool's name in history. Also gives its runners' mean start-up time, if it has had any.
    ///
    /// The demo's made-up jobs are left out.
    pub async fn traffic(
        &self,
        (pool, selector): (&str, &PoolSelector),
        since: Timestamp,
    ) -> Result<(Vec<PastJob>, Option<Duration>), Diagnostic> {
        let mut session = self.reader().await?;
        let sql = session.sql(&format!(
            "SELECT COALESCE(approved_at, created_at), started_at, counted_at, repository, COALESCE(workflow, workflow_file), \
             name, run_id, conclusion, pool, labels, startup_seconds FROM startline_records \
             WHERE counted_at >= {} AND has_job = 1 AND started_at IS NOT NULL AND created_at IS NOT NULL \
             AND id NOT LIKE 'generated:%' AND (pool = ",
            since.as_second()
        ));
        let sql = sql.bind(pool.to_owned()).push(" OR ");
        let sql = match selector.scope.kind() {
            ScopeKind::Organization(login) => {
                let prefix = format!("{}/", login.to_lowercase());
                sql.push(&format!("SUBSTR(LOWER(repository), 1, {}) = ", prefix.len())).bind(prefix)
            }
            ScopeKind::Repository { owner, name } => {
                sql.push("LOWER(repository) = ").bind(format!("{owner}/{name}").to_lowercase())
            }
            // History does not say which enterprise a repository is in, and another's jobs are not this pool's to see.
            ScopeKind::Enterprise(_) => sql
                .push("repository IN (SELECT repository FROM startline_records WHERE pool = ")
                .bind(pool.to_owned())
                .push(")"),
        };
        let sql = sql.push(&format!(") ORDER BY counted_at DESC LIMIT {MAX_JOBS}"));
        let (mut jobs, mut startups) = (Vec::new(), (0, 0));
        let mut add = |row: &AnyRow| {
            let text = |index| row.try_get::<Option<String>, _>(index);
            let at = |index| row.try_get(index).map(|second| time(second).unwrap_or_default());
            let repository = text(3)?.and_then(|name| Repository::parse(&name));
            let labels = Labels::from_iter(text(9)?.iter().flat_map(|labels| labels.split(' ')));
            let is_ours = text(8)?.map_or_else(|| selector.labels.satisfy(&labels), |own| own == pool);
            let startup: i64 = row.try_get(10)?;
            if is_ours && startup > 0 {
                startups = (startups.0 + startup.unsigned_abs(), startups.1 + 1);
            }
            let run = row.try_get::<Option<i64>, _>(6)?.map(|id| RunId(id.cast_unsigned()));
            let (workflow, name) = (text(4)?.map(Into::into), text(5)?.map(Into::into));
            jobs.push(PastJob {
                job: JobRef { repository, workflow, name, run, id: None },
                is_ours,
                queued_at: at(0)?,
                started_at: at(1)?,
                completed_at: at(2)?,
                conclusion: text(7)?,
            });
            Ok(())
        };
        session.each(sql, &mut add).await?;
        Ok((jobs, startups.0.checked_div(startups.1).map(Duration::from_secs)))
    }
}
