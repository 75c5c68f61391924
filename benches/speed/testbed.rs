//! The real control plane, and the sides that share it.

use std::process::Command;
use std::time::Duration;

use startline::fakes::github::Delay;

use crate::audit_log::AuditLog;
use crate::bare::Extra;
use crate::environment::Environment;
use crate::harness::ControlPlane;
use crate::options::Options;
use crate::side::Side;
use crate::usage::Usage;

pub struct Testbed {
    /// Startline is the first.
    pub sides: Vec<Side>,
    pub plane: ControlPlane,
    pub audit_log: AuditLog,
}

impl Testbed {
    pub async fn start(options: &Options) -> Self {
        let audit_log = AuditLog::new();
        let plane = ControlPlane::private_with(&[&audit_log.server_flags()], &[]).await;
        let plane = plane.expect("there is no control plane to run; use scripts/bench");
        let crd = Command::new(&options.binary).arg("crd").output();
        let crd = crd.unwrap_or_else(|error| panic!("cannot run {}: {error}", options.binary.display()));
        plane.install(&serde_saphyr::from_slice(&crd.stdout).unwrap()).await;

        let mut sides = vec![Side::startline(Environment::on(&plane).await, &options.binary, options.burst).await];
        for binary in &options.compare {
            let mut side = Side::startline(Environment::on(&plane).await, binary, options.burst).await;
            side.name = binary.file_name().unwrap_or_default().to_string_lossy().into_owned();
            sides.push(side);
        }
        for at_once in &options.bare {
            for extras in [&[][..], &[Extra::Patch]] {
                sides.push(Side::bare(Environment::on(&plane).await, *at_once, extras).await);
            }
        }
        for dir in &options.guest {
            sides.push(Side::guest(Environment::on(&plane).await, &plane, dir, options.burst).await);
        }
        for side in &sides {
            side.env.github.configure(|it| it.boot_time = Delay::of(Duration::from_secs(options.boot_time)));
        }
        Self { sides, plane, audit_log }
    }

    pub fn startline(&self) -> &Side {
        &self.sides[0]
    }

    /// The CPU time so far of the API server, and of the whole control plane.
    pub fn cpu_times(&self) -> [Duration; 2] {
        let ids = self.plane.process_ids();
        [Usage(vec![ids[1]]).cpu_time(), Usage(ids).cpu_time()]
    }

    pub fn set_latency(&self, milliseconds: u64) {
        for side in &self.sides {
            side.env.github.configure(|it| it.latency = Delay::of(Duration::from_millis(milliseconds)));
        }
    }

    /// Yields every side once per round. Each round starts with a different side,
    /// so that order does not bias the results.
    pub fn rounds_of_sides(&self, rounds: usize) -> impl Iterator<Item = &Side> {
        (0..rounds).flat_map(|round| self.sides.iter().cycle().skip(round + 1).take(self.sides.len()))
    }
}
