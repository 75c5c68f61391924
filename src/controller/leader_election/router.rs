//! Where a checked delivery goes: to this replica's pools, or to the leader.

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::StatusCode;
use tokio::time::{sleep, timeout};

use super::{Role, Shared};
use crate::{
    cluster::Leader,
    model::Delivery,
    webhook::{Signed, Sink, Unavailable},
};

/// Covers a clean hand-over, and leaves half of the 10 s that GitHub waits.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

const NO_LEADER: Unavailable = Unavailable("no replica is leading; redeliver it");
const NOT_THE_LEADER: Unavailable = Unavailable("this replica is not the leader");
const UNREACHABLE: Unavailable =
    Unavailable("the leader does not answer at the address it advertises; if this lasts, check --advertise");
const TURNED_AWAY: Unavailable = Unavailable(
    "the replica at the leader's address did not take it; if this lasts, give each replica its own --advertise",
);
const DISTRUSTED: Unavailable = Unavailable("the leader refused it; give every replica the same webhook_secret");

pub(super) struct DeliveryRouter {
    pub replica: Arc<Shared>,
    pub local: Arc<dyn Sink>,
    pub passes_on: bool,
}

impl Sink for DeliveryRouter {
    fn accept<'a>(&'a self, delivery: Delivery, signed: &'a Signed) -> BoxFuture<'a, Result<(), Unavailable>> {
        Box::pin(async move {
            let mut obstacle = NO_LEADER;
            let placed = timeout(PATIENCE, self.place(delivery, signed, &mut obstacle)).await;
            placed.unwrap_or(Err(obstacle))
        })
    }
}

impl DeliveryRouter {
    /// Tries afresh whenever this replica's role changes. `obstacle` is what to answer if time runs out.
    async fn place(&self, delivery: Delivery, signed: &Signed, obstacle: &mut Unavailable) -> Result<(), Unavailable> {
        let mut roles = self.replica.role.subscribe();
        loop {
            let accepting = self.replica.accepting.read().await;
            let role = roles.borrow_and_update().clone();
            if role == Role::Leading && self.replica.fence.is_open() {
                return self.local.accept(delivery, signed).await;
            }
            drop(accepting);
            *obstacle = NO_LEADER;
            let elsewhere = async {
                match &role {
                    Role::Starting => pending().await,
                    _ if !self.passes_on => Err(NOT_THE_LEADER),
                    Role::Following { leader, .. } => self.pass_on(leader, signed, obstacle).await,
                    _ => pending().await,
                }
            };
            let is_news = |now: &Role| match (&role, now) {
                (Role::Following { leader, .. }, Role::Following { leader: now, .. }) => leader != now,
                _ => *now != role,
            };
            tokio::select! {
                biased;
                result = elsewhere => return result,
                _ = roles.wait_for(is_news) => {}
            }
        }
    }

    /// Repeats only what the leader has not accepted. If its answer is lost, it knows the repeat by its id.
    async fn pass_on(&self, leader: &Leader, signed: &Signed, obstacle: &mut Unavailable) -> Result<(), Unavailable> {
        let mut pause = FIRST_PAUSE;
        *obstacle = UNREACHABLE;
        loop {
            *obstacle = match self.replica.courier.carry(&leader.address, signed).await {
                Some(StatusCode::ACCEPTED) => return Ok(()),
                Some(StatusCode::UNAUTHORIZED) => return Err(DISTRUSTED),
                Some(_) => TURNED_AWAY,
                None => UNREACHABLE,
            };
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
