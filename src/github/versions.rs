//! Asking the REST API when a runner version retires.

use std::{collections::BTreeMap, time::Duration};

use http::Method;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{Error, ScopeClient, rate_limit::Priority};
use crate::model::{Monotonic, elapsed};

/// Dates are announced weeks ahead.
const FRESH_FOR: Duration = Duration::from_hours(6);
const MOST_VERSIONS: usize = 100;

/// When each version was asked about, and the answer. The lock is held over the call, so a scope's pools share one.
#[derive(Default)]
pub(super) struct Retirements(Mutex<BTreeMap<String, (Monotonic, Option<Timestamp>)>>);

impl ScopeClient {
    /// From when runners of this version can no longer register or take jobs, if GitHub says.
    pub async fn retirement(&self, version: &str) -> Result<Option<Timestamp>, Error> {
        if !is_version(version) {
            return Ok(None);
        }
        let mut known = self.state.retirements.0.lock().await;
        let now = self.state.account.clock.now();
        known.retain(|_, (asked, _)| elapsed(*asked, now) < FRESH_FOR);
        if let Some((_, date)) = known.get(version) {
            return Ok(*date);
        }
        let path = format!("{}/actions/runners/deprecations/{version}", self.state.rest_path());
        let call = self.state.rest_call("ask about a runner version", Method::GET, &path)?;
        let date = match self.state.send_rest(&call.priority(Priority::Repair { burst: 1 })).await {
            Ok(answer) => answer.read(|body| {
                Some(
                    ["registration_deprecates_at", "runtime_deprecates_at"]
                        .iter()
                        .filter_map(|key| body.time(key))
                        .min(),
                )
            })?,
            // Enterprise Server has no such endpoint.
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error),
        };
        if known.len() < MOST_VERSIONS {
            known.insert(version.to_owned(), (now, date));
        }
        Ok(date)
    }
}

/// A runner reports its own version, and this one goes into a URL.
fn is_version(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.len() <= 32 && text.contains('.') && text.split('.').all(is_number)
}
