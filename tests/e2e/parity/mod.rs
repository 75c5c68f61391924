//! Cases that run against both the in-memory cluster and a real one, so that the two cannot drift apart.

/// Makes two tests of each case. The real one shares a control plane, unless flags ask for a private one.
macro_rules! on_both {
    ($($case:ident $(with $flags:expr)?),* $(,)?) => {$(
        mod $case {
            use crate::harness::ControlPlane;
            use crate::parity::World;

            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                super::$case(World::in_memory()).await;
            }

            #[tokio::test]
            async fn real() {
                let Some(plane) = on_both!(@plane $($flags)?).await else { return };
                super::$case(World::on(&plane).await).await;
            }
        }
    )*};
    (@plane) => { ControlPlane::shared() };
    (@plane $flags:expr) => { ControlPlane::private(&$flags) };
}

mod admission;
mod disruption;
mod kubelet;
mod objects;
mod watches;
mod world;

use world::World;
