use std::{sync::Arc, time::Duration};

use crate::model::Diagnostic;

/// What the pool's owner and the command line ask for, as of this pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    pub min_runners: usize,
    pub max_runners: usize,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    /// Runners of any other revision are replaced. `None` replaces none.
    pub revision: Option<Arc<str>>,
    /// Other clusters serve the same labels.
    pub shared: bool,
    /// The pool's credential has a webhook secret, so a job without deliveries has missed them.
    pub expects_webhooks: bool,
    pub repair_interval: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Serving,
    /// Takes no new jobs. Those already assigned still get runners.
    Drained,
    /// Launches nothing until someone mends it, and tends the runners that it has.
    Suspended(Diagnostic),
    /// The RunnerPool is gone. Running jobs finish, and every other runner goes.
    Deleted,
}

impl Settings {
    pub(super) fn warm_runners(&self) -> usize {
        if self.mode == Mode::Serving { self.min_runners } else { 0 }
    }
}
