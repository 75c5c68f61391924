//! Winning, keeping and giving up the Lease.
//!
//! A leader acts for two thirds of the Lease's duration from when it *sent* its last renewal. A follower waits the
//! whole duration from when it *saw* that renewal. No clocks are compared, and the last third is for writes on their way.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::{Role, Shared};
use crate::{
    clock::Deadline,
    cluster::{Error, Lease},
};

pub(super) struct Election<'a> {
    replica: &'a Shared,
    lease: Lease,
    /// From when this replica may take the Lease as it was last seen. `None` until it has been seen.
    free_at: Option<Instant>,
    /// A write of ours may have gone through, whatever we heard of it.
    may_hold: bool,
    last_error: Option<Error>,
}

impl<'a> Election<'a> {
    pub fn new(replica: &'a Shared) -> Self {
        Self { replica, lease: Lease::default(), free_at: None, may_hold: false, last_error: None }
    }

    /// Follows whoever leads, and returns with the Lease held and the fence open.
    pub async fn win(&mut self) {
        let Shared { cluster, clock, fence, role, lease_duration, .. } = self.replica;
        self.follow(false);
        let mut changes = pin!(cluster.watch_lease(cluster.own_namespace(), *clock));
        let mut not_before = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.free_at.map_or(not_before, |free_at| free_at.max(not_before))) => {}
                Some(lease) = changes.next() => {
                    self.observe(lease);
                    continue;
                }
            }
            not_before = Instant::now() + self.retry_period();
            match within(self.call_deadline(), self.take()).await {
                Ok(Some(until)) => {
                    self.last_error = None;
                    return fence.open(until);
                }
                Ok(None) => {}
                Err(error) => {
                    role.send_replace(Role::Leaderless);
                    self.report(error);
                    // The leader is likely cut off as well. It knows of jobs that we do not, so it gets the first try.
                    if self.is_anothers() {
                        self.free_at = Some(Instant::now() + *lease_duration);
                    }
                }
            }
        }
    }

    /// Renews the Lease for as long as it can, and says why it no longer does.
    pub async fn keep(&mut self) -> &'static str {
        let fence = &self.replica.fence;
        let shut = async {
            while fence.is_open() {
                sleep(fence.time_left()).await;
            }
        };
        let renew = async {
            while fence.is_open() {
                // Counted from when the last renewal was sent, so a slow answer does not put the next one off.
                sleep(fence.time_left().saturating_sub(self.acting_time() - self.renewal_period())).await;
                match within(self.call_deadline(), self.renew()).await {
                    Ok(Some(until)) => {
                        self.last_error = None;
                        fence.extend(until);
                    }
                    Ok(None) => return Some("another replica has the Lease"),
                    Err(error) => {
                        self.report(error);
                        sleep(self.retry_period()).await;
                    }
                }
            }
            None
        };
        tokio::select! {
            biased;
            () = shut => {}
            Some(why) = renew => return why,
        }
        "the Lease was not renewed in time"
    }

    /// Lets a follower take over now, instead of when the Lease runs out.
    pub async fn resign(&mut self) {
        if !self.may_hold {
            return;
        }
        let (cluster, deadline) = (&self.replica.cluster, self.call_deadline());
        let release = async {
            if !self.is_ours() {
                self.lease = self.read().await?;
            }
            while self.is_ours() && cluster.swap_lease(cluster.own_namespace(), &self.lease.released()).await?.is_none()
            {
                self.lease = self.read().await?;
            }
            Ok(())
        };
        if let Err(error) = within(deadline, release).await {
            warn!(%error, "could not release the Lease; it will run out");
        }
    }

    /// Reads first, since a watch can fall silent.
    async fn take(&mut self) -> Result<Option<Deadline>, Error> {
        let lease = self.read().await?;
        self.observe(lease);
        if self.free_at.is_some_and(|free_at| free_at <= Instant::now()) { self.claim().await } else { Ok(None) }
    }

    /// A conflict need not be a rival: an answer may have been lost, or someone has edited or deleted the Lease.
    async fn renew(&mut self) -> Result<Option<Deadline>, Error> {
        loop {
            if let Some(until) = self.replica.fence.guard(self.claim()).await? {
                return Ok(Some(until));
            }
            let lease = self.read().await?;
            self.note(lease);
            if self.lease.exists() && !self.is_ours() {
                return Ok(None);
            }
        }
    }

    /// Until when this replica may act, if its write won.
    async fn claim(&mut self) -> Result<Option<Deadline>, Error> {
        let Shared { cluster, clock, fence, me, lease_duration, .. } = self.replica;
        let until = fence.deadline_in(self.acting_time());
        self.may_hold = true;
        let claim = self.lease.held_by(me, *lease_duration, clock.wall());
        let Some(written) = cluster.swap_lease(cluster.own_namespace(), &claim).await? else { return Ok(None) };
        (self.lease, self.free_at) = (written, Some(Instant::now()));
        Ok(Some(until))
    }

    async fn read(&self) -> Result<Lease, Error> {
        let cluster = &self.replica.cluster;
        cluster.read_lease(cluster.own_namespace()).await
    }

    fn observe(&mut self, lease: Lease) {
        let was_seen = self.free_at.is_some();
        if self.note(lease) {
            self.follow(was_seen);
        }
    }

    /// Whether the Lease has changed.
    fn note(&mut self, lease: Lease) -> bool {
        if self.free_at.is_some() && lease.version() == self.lease.version() {
            return false;
        }
        // Deleting the Lease does not stop its holder, which will make it again.
        let holders_term = |election: &Self| {
            election.is_anothers().then(|| election.lease.duration().unwrap_or(election.replica.lease_duration))
        };
        let before = holders_term(self).filter(|_| !lease.exists());
        self.lease = lease;
        self.free_at = Some(Instant::now() + holders_term(self).or(before).unwrap_or_default());
        true
    }

    fn follow(&self, alive: bool) {
        let role = match self.lease.holder().filter(|_| self.is_anothers()) {
            Some(leader) => Role::Following { leader, alive },
            None => Role::Leaderless,
        };
        self.replica.role.send_if_modified(|before| {
            if let Role::Following { leader, .. } = &role
                && !matches!(before, Role::Following { leader: known, .. } if known == leader)
            {
                info!(leader = leader.pod, address = leader.address, "following");
            }
            std::mem::replace(before, role.clone()) != role
        });
    }

    fn is_ours(&self) -> bool {
        self.lease.holder().is_some_and(|holder| holder.identity == self.replica.me.identity)
    }

    fn is_anothers(&self) -> bool {
        self.lease.holder().is_some() && !self.is_ours()
    }

    fn report(&mut self, error: Error) {
        if self.last_error.as_ref().is_none_or(|last| last.code() != error.code()) {
            let namespace = self.replica.cluster.own_namespace();
            let fix = match error.code() {
                Some(401 | 403 | 404) => "check that the namespace exists, and the controller's rights on its Leases",
                _ => "check the API server; Startline keeps trying",
            };
            warn!("cannot hold the Lease in the namespace {namespace}: {error}. Fix: {fix}");
        }
        self.last_error = Some(error);
    }

    fn acting_time(&self) -> Duration {
        self.replica.lease_duration * 2 / 3
    }

    /// Two seconds by default.
    fn renewal_period(&self) -> Duration {
        self.replica.lease_duration * 2 / 15
    }

    fn retry_period(&self) -> Duration {
        self.renewal_period() / 4
    }

    /// Leaves time for a second try when a connection has gone silent.
    fn call_deadline(&self) -> Duration {
        self.replica.lease_duration / 3
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(deadline, call).await.unwrap_or_else(|_| Err(Error::NoAnswer(format!("timed out after {deadline:.1?}"))))
}
