//! Reads a stranger's body within limits of size, time and memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::signature::Verifier;

/// GitHub sends nothing larger.
pub const LIMIT: usize = 25 << 20;
/// The longest that any GitHub waits for an answer.
const DEADLINE: Duration = Duration::from_secs(30);
/// What each body may hold without asking, so that no flood of large ones starves a job's 8 to 14 KB.
/// The listener's cap on connections bounds the sum.
const ALLOWANCE: usize = 64 << 10;
/// What all bodies together may hold beyond their allowances.
const SHARED: usize = 2 * LIMIT;

#[derive(Debug)]
pub enum BodyError {
    TooLarge,
    Incomplete,
}

/// The shared memory, one permit to a byte.
pub struct Budget(Semaphore);

/// A body in memory. It gives its share of the budget back when dropped.
pub struct Held<'a> {
    pub bytes: Vec<u8>,
    share: SemaphorePermit<'a>,
}

impl Budget {
    pub fn new() -> Self {
        Self(Semaphore::new(SHARED))
    }

    /// Passes the whole body through `verifier`, and returns it unless memory ran short.
    pub async fn read(&self, body: Body, verifier: &mut Verifier) -> Result<Option<Held<'_>>, BodyError> {
        if body.size_hint().lower() > LIMIT as u64 {
            return Err(BodyError::TooLarge);
        }
        let read = async {
            let share = self.0.try_acquire_many(0).ok().filter(|_| verifier.has_secret());
            let mut held = share.map(|share| Held { bytes: Vec::new(), share });
            let mut length = 0_usize;
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| BodyError::Incomplete)?;
                length = length.saturating_add(chunk.len());
                if length > LIMIT {
                    return Err(BodyError::TooLarge);
                }
                verifier.update(&chunk);
                held = held.and_then(|held| self.append(held, &chunk));
                if length > ALLOWANCE {
                    // Digesting is work, and small deliveries go first.
                    tokio::task::yield_now().await;
                }
            }
            Ok(held)
        };
        tokio::time::timeout(DEADLINE, read).await.unwrap_or(Err(BodyError::Incomplete))
    }

    /// Charges for bytes that came, never for a declared length, which costs a sender nothing.
    fn append<'a>(&'a self, mut held: Held<'a>, chunk: &[u8]) -> Option<Held<'a>> {
        let length = held.bytes.len() + chunk.len();
        if length > held.bytes.capacity() {
            let capacity = length.next_power_of_two().min(LIMIT);
            let more = capacity.saturating_sub(ALLOWANCE + held.share.num_permits());
            held.share.merge(self.0.try_acquire_many(more.try_into().ok()?).ok()?);
            held.bytes.reserve_exact(capacity - held.bytes.len());
        }
        held.bytes.extend_from_slice(chunk);
        Some(held)
    }
}
