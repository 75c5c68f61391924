//! Reads an untrusted request body within limits on size, time and memory.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::signature::Verifier;

/// GitHub sends nothing larger.
pub const LIMIT: usize = 25 << 20;
/// The longest that any edition of GitHub waits for a response.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Bodies are stored in fixed-size blocks, so that freed memory can be reused. Growing buffers fragment the heap.
const BLOCK: usize = 16 << 10;
/// What each body may use without a permit, so that a flood of large bodies cannot starve job events of 8 to 14 KB. The
/// listener's connection limit bounds the total.
const ALLOWANCE: usize = 3 * BLOCK;
/// What all bodies together may use beyond their allowances.
pub const SHARED: usize = 2 * LIMIT;

pub enum BodyError {
    TooLarge,
    Incomplete,
}

/// The memory that all bodies share, as one permit per block.
pub struct BodyMemory(Semaphore);

/// A body in memory. It releases its permits when dropped.
pub struct Buffered<'a> {
    blocks: Vec<Vec<u8>>,
    permits: SemaphorePermit<'a>,
}

impl Buffered<'_> {
    /// Returns the body in one piece. Its permits stay held until `self` is dropped.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        match <[_; 1]>::try_from(std::mem::take(&mut self.blocks)) {
            Ok([only]) => only,
            Err(blocks) => blocks.concat(),
        }
    }
}

impl BodyMemory {
    pub fn new() -> Self {
        Self(Semaphore::new(SHARED / BLOCK))
    }

    /// Passes the whole body through `verifier`. Returns it, or `None` if memory ran out or there is no secret.
    pub async fn read(&self, body: Body, verifier: &mut Verifier) -> Result<Option<Buffered<'_>>, BodyError> {
        if body.size_hint().lower() > LIMIT as u64 {
            return Err(BodyError::TooLarge);
        }
        let read = async {
            let permits = self.0.try_acquire_many(0).ok().filter(|_| verifier.has_secret());
            let mut buffered = permits.map(|permits| Buffered { blocks: Vec::new(), permits });
            let mut length = 0_usize;
            let mut chunks = body.into_data_stream();
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|_| BodyError::Incomplete)?;
                length = length.saturating_add(chunk.len());
                if length > LIMIT {
                    return Err(BodyError::TooLarge);
                }
                verifier.update(&chunk);
                buffered = buffered.and_then(|buffered| self.append(buffered, &chunk));
                if length > ALLOWANCE {
                    // Hashing a large body takes time, so let small deliveries run in between.
                    tokio::task::yield_now().await;
                }
            }
            Ok(buffered)
        };
        tokio::time::timeout(READ_TIMEOUT, read).await.unwrap_or(Err(BodyError::Incomplete))
    }

    /// Takes permits for the bytes received, never for the declared length, which a sender can inflate for free.
    fn append<'a>(&'a self, mut buffered: Buffered<'a>, mut chunk: &[u8]) -> Option<Buffered<'a>> {
        while !chunk.is_empty() {
            if buffered.blocks.last().is_none_or(|block| block.len() == BLOCK) {
                if buffered.blocks.len() * BLOCK >= ALLOWANCE {
                    buffered.permits.merge(self.0.try_acquire().ok()?);
                }
                buffered.blocks.push(Vec::with_capacity(BLOCK));
            }
            let block = buffered.blocks.last_mut()?;
            block.extend_from_slice(chunk.split_off(..chunk.len().min(BLOCK - block.len()))?);
        }
        Some(buffered)
    }
}
