//! Waiting for a condition, on the real clock or a paused one.

use std::time::Duration;

use startline::fakes::node::Node;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Generous, because only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// Calls `probe` until it returns `Some`. `what` completes the sentence "gave up waiting until …".
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    eventually_within(TIMEOUT, what, probe).await
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await;
}

pub async fn eventually_within<T>(limit: Duration, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let answer = async {
        loop {
            match probe().await {
                Some(answer) => return answer,
                None => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    timeout(limit, answer).await.unwrap_or_else(|_| panic!("gave up waiting, after {limit:?}, until {what}"))
}

/// A background task, aborted when this is dropped.
#[must_use]
pub struct Background(JoinHandle<()>);

impl Background {
    pub fn run(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future))
    }

    pub fn node(node: &Node) -> Self {
        let node = node.clone();
        Self::run(async move { node.run().await })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.abort();
    }
}
