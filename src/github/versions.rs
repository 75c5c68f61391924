//! Looks up through the REST API when a runner version is deprecated.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{Error, ScopeClient, rate_limit::Priority};
use crate::model::{Monotonic, elapsed};

/// Deprecation dates are announced weeks ahead, so they can be cached for long.
const CACHE_TTL: Duration = Duration::from_hours(6);
const MAX_VERSIONS: usize = 100;
const VERSION_CHECK: Priority = Priority::Background { burst: 1 };

/// Each version's lookup time and date. The lock is held during the call, so that a scope's pools share one lookup.
#[derive(Default)]
pub(super) struct Deprecations(Mutex<BTreeMap<String, (Monotonic, Option<Timestamp>)>>);

impl ScopeClient {
    /// The time from which runners of this version can no longer register or take jobs, if GitHub has announced it.
    pub async fn deprecation_date(&self, version: &str) -> Result<Option<Timestamp>, Error> {
        if !is_version(version) {
            return Ok(None);
        }
        let mut cached = self.state.deprecations.0.lock().await;
        let now = self.state.dispatcher.clock.now();
        cached.retain(|_, (fetched, _)| elapsed(*fetched, now) < CACHE_TTL);
        if let Some((_, date)) = cached.get(version) {
            return Ok(*date);
        }
        let path = format!("{}/actions/runners/deprecations/{version}", self.state.rest_path());
        let keys = ["registration_deprecates_at", "runtime_deprecates_at"];
        let date = match self.state.get_rest("ask about a runner version", &path, VERSION_CHECK).await {
            Ok(response) => response.read(|body| Some(keys.iter().filter_map(|key| body.time(key)).min()))?,
            // Enterprise Server has no such endpoint.
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error),
        };
        if cached.len() < MAX_VERSIONS {
            cached.insert(version.to_owned(), (now, date));
        }
        Ok(date)
    }
}

/// The version is validated because the runner itself reports it, and it goes into a URL.
fn is_version(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.len() <= 32 && text.contains('.') && text.split('.').all(is_number)
}
