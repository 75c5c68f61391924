//! The real control plane, and the sides that take turns on it.

use std::process::Command;
use std::time::Duration;

use startline::fakes::github::Delay;

use crate::audit::Audit;
use crate::contender::Contender;
use crate::harness::ControlPlane;
use crate::options::Options;
use crate::site::Site;

pub struct Stage {
    /// Startline is the first.
    pub sides: Vec<Contender>,
    _plane: ControlPlane,
    pub audit: Audit,
}

impl Stage {
    pub async fn set(options: &Options) -> Self {
        let audit = Audit::new();
        let plane = ControlPlane::private_with(&[&audit.server_flags()], &[]).await;
        let plane = plane.expect("there is no control plane to run; use scripts/bench");
        let definition = Command::new(&options.binary).arg("crd").output();
        let definition = definition.unwrap_or_else(|error| panic!("cannot run {}: {error}", options.binary.display()));
        plane.install(&serde_saphyr::from_slice(&definition.stdout).unwrap()).await;

        let mut sides = vec![Contender::startline(Site::on(&plane).await, &options.binary, options.burst).await];
        for at_once in &options.bare {
            sides.push(Contender::bare(Site::on(&plane).await, *at_once).await);
        }
        for folder in &options.guest {
            sides.push(Contender::guest(Site::on(&plane).await, &plane, folder, options.burst).await);
        }
        for side in &sides {
            side.site.github.switch(|it| it.boot_time = Delay::of(Duration::from_secs(options.boot_time)));
        }
        Self { sides, _plane: plane, audit }
    }

    pub fn startline(&self) -> &Contender {
        &self.sides[0]
    }

    pub fn set_latency(&self, milliseconds: u64) {
        for side in &self.sides {
            side.site.github.switch(|it| it.latency = Delay::of(Duration::from_millis(milliseconds)));
        }
    }

    /// Every side once a round. Each round begins with another, so that none always follows the same one.
    pub fn turns(&self, rounds: usize) -> impl Iterator<Item = &Contender> {
        (0..rounds).flat_map(|round| self.sides.iter().cycle().skip(round + 1).take(self.sides.len()))
    }
}
