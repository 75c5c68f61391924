//! Gives the pool's forecast its model: from its ConfigMap, or else learnt from history. Stores it again as it learns.

use std::{sync::Arc, time::Duration};

use super::{Finished, PoolReconciler, preflight::RETRY_INTERVAL};
use crate::{
    cluster::{self, pod::Owner},
    controller::Manager,
    model::{Diagnostic, Monotonic, Reason, earlier, elapsed},
    scaling::{Forecaster, HISTORY_USED, PeriodicCheck, PoolSelector, Prewarm, Reply, Settings},
};

/// This is the most that a crash forgets.
const WRITE_INTERVAL: Duration = Duration::from_mins(1);
/// A silence is worth remembering too.
const QUIET_WRITE_INTERVAL: Duration = Duration::from_mins(10);
/// Long enough for a database that is installed together with the controller, and for the other pools' turns.
const LEARNING_TIMEOUT: Duration = Duration::from_mins(10);
const DAMAGE_SHOWN_FOR: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(super) struct ForecastModel {
    read: PeriodicCheck<(), ()>,
    write: PeriodicCheck<(), Option<Diagnostic>>,
    written_at: Option<Monotonic>,
    /// Nothing is stored meanwhile, or a restart would find a model and never read the history.
    is_learning: bool,
    damage: Option<(Diagnostic, Monotonic)>,
}

pub(super) enum Done {
    Read(Result<Option<String>, cluster::Error>),
    Learnt(Option<Box<Forecaster>>),
    Written(Result<(), cluster::Error>),
}

impl PoolReconciler {
    /// Returns what is wrong with the forecast, if anything.
    pub(super) fn keep_forecast(&mut self, settings: &Settings, now: Monotonic) -> Option<Diagnostic> {
        if settings.prewarm.is_none() {
            self.forecast.read.clear();
            return None;
        }
        let owner = self.owner().filter(|owner| owner.pool.is_some())?;
        let model = &mut self.forecast;
        if model.read.start_if_due(&(), now) {
            let (cluster, namespace) = (self.manager.cluster.clone(), self.key.namespace.clone());
            self.spawn(async move { Finished::Forecast(Done::Read(cluster.read_forecast(&namespace, &owner).await)) });
            return None;
        }
        let is_stale = model.written_at.is_none_or(|at| elapsed(at, now) >= QUIET_WRITE_INTERVAL);
        let is_loaded = self.state.last_forecast().is_some() && !model.is_learning;
        if is_loaded && (is_stale || self.state.forecast_has_news()) && model.write.start_if_due(&(), now) {
            let write = self.write_forecast(owner);
            self.spawn_to_finish(async { Finished::Forecast(Done::Written(write.await)) });
        }
        let model = &self.forecast;
        let damage = model.damage.as_ref().filter(|(_, at)| elapsed(*at, now) < DAMAGE_SHOWN_FOR);
        (model.write.answer(&()).cloned().flatten())
            .or(damage.map(|(damage, _)| damage.clone()))
            .or_else(|| self.reporter.detail.forecast.as_ref()?.warning())
    }

    pub(super) fn write_forecast(&mut self, owner: Owner) -> impl Future<Output = Result<(), cluster::Error>> + use<> {
        let (cluster, namespace, model) = (
            self.manager.cluster.clone(),
            self.key.namespace.clone(),
            self.state.save_forecast().filter(|_| !self.forecast.is_learning),
        );
        async move {
            match model {
                Some(model) => cluster.write_forecast(&namespace, &owner, model).await,
                None => Ok(()),
            }
        }
    }

    pub(super) fn forecast_call_ended(&mut self, done: Done, now: Monotonic) {
        match done {
            // Starting afresh would overwrite a model that may be sound.
            Done::Read(Err(_)) => self.forecast.read.finish(Reply((), None), now),
            Done::Read(Ok(text)) => {
                self.forecast.read.finish(Reply((), Some(((), Duration::MAX))), now);
                self.start_forecast(text, now);
            }
            Done::Learnt(forecaster) => {
                self.forecast.is_learning = false;
                forecaster.into_iter().for_each(|forecaster| self.state.set_forecaster(forecaster));
            }
            Done::Written(result) => {
                self.forecast.written_at = result.is_ok().then_some(now);
                let answer = match result {
                    Ok(()) => Some((None, WRITE_INTERVAL)),
                    Err(error) if error.is_transient() => None,
                    Err(error) => {
                        let message =
                            format!("cannot store what prewarm has learnt, which a restart would lose: {error}");
                        let fix = "check the controller's RBAC permissions for ConfigMaps, and the namespace's quota";
                        Some((Some(Diagnostic::new(Reason::ForecastLost, message, fix)), RETRY_INTERVAL))
                    }
                };
                self.forecast.write.finish(Reply((), answer), now);
            }
        }
    }

    fn start_forecast(&mut self, stored: Option<String>, now: Monotonic) {
        match stored.map(|text| Forecaster::load(&text)) {
            Some(Ok(forecaster)) => return self.state.set_forecaster(Box::new(forecaster)),
            Some(Err(why)) => {
                let message = format!("the stored forecast was dropped, because {why}");
                let damage = Diagnostic::new(Reason::ForecastLost, message, "nothing to do; it is being learnt again");
                self.forecast.damage = Some((damage, now));
            }
            None => {}
        }
        // It learns live meanwhile, so that a slow database holds nothing up.
        self.state.set_forecaster(Box::default());
        let Some(prewarm) = self.state.prewarm(&self.settings(false)) else { return };
        let learn = learn_from_history(self.manager.clone(), self.label(), self.selector(), prewarm);
        self.forecast.is_learning = true;
        self.spawn(async { Finished::Forecast(Done::Learnt(learn.await)) });
    }
}

async fn learn_from_history(
    manager: Arc<Manager>,
    pool: String,
    selector: PoolSelector,
    prewarm: Prewarm,
) -> Option<Box<Forecaster>> {
    let deadline = tokio::time::Instant::now() + LEARNING_TIMEOUT;
    let _turn = manager.history_learners.acquire().await;
    let (store, since) = (manager.history.store(), earlier(manager.clock.wall(), HISTORY_USED));
    let read = async {
        loop {
            match store.traffic((&pool, &selector), since).await {
                Ok(traffic) => return traffic,
                Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
            }
        }
    };
    let traffic = tokio::time::timeout_at(deadline, read).await;
    let traffic =
        traffic.inspect_err(|_| tracing::warn!("the history does not answer, so the forecast starts without it"));
    let (jobs, startup) = traffic.ok().filter(|(jobs, _)| jobs.iter().any(|job| job.is_ours))?;
    let now = manager.clock.wall();
    tracing::info!(jobs = jobs.len(), "the forecast starts from the history");
    let learn = move || Box::new(Forecaster::from_history(&jobs, &prewarm, startup, now));
    tokio::task::spawn_blocking(learn).await.ok()
}
