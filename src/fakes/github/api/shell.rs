//! An endpoint that lets `runner.sh` act as a runner in a real container. Real GitHub has no equivalent.
//!
//! Each step is a `POST` of the runner's configuration, answered with `idle`, `busy`, `retry`, `outdated` or `exit`.
//! The step `job` is answered with the context of the runner's job instead.

use std::time::Duration;

use axum::extract::{Path, State};
use http::StatusCode;

use crate::fakes::github::world::{Connection, DisconnectReason, Timer, World};
use crate::fakes::github::{GitHub, RunnerBehavior};
use crate::model::later;

/// A script that is silent for this long counts as killed.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn step(
    State(github): State<GitHub>,
    Path(step): Path<String>,
    config: String,
) -> Result<String, StatusCode> {
    let world = &mut *github.world();
    let Some((id, _)) = World::read_config(config.trim()) else { return Ok("exit".into()) };
    match step.as_str() {
        "connect" if world.next_behaviors.front() == Some(&RunnerBehavior::Outdated) => {
            world.next_behaviors.pop_front();
            return Ok("outdated".into());
        }
        "connect" => match world.connect(id, None, true) {
            Connection::Unreachable => return Ok("retry".into()),
            connection => {
                world.use_config(config.trim());
                if !matches!(connection, Connection::Made) {
                    return Ok("exit".into());
                }
            }
        },
        "heartbeat" => {}
        "finish" => _ = world.runners.running(id).and_then(|runner| runner.job).map(|job| world.complete(job)),
        "fail" => _ = world.runners.running(id).and_then(|runner| runner.job).map(|job| world.fail(job)),
        "job" => {
            let job = world.runners.running(id).and_then(|runner| world.jobs.all.get(&runner.job?));
            return job.map(|job| job.spec.context().to_string()).ok_or(StatusCode::NOT_FOUND);
        }
        "stop" => world.disconnect(id, DisconnectReason::Signalled),
        _ => return Err(StatusCode::NOT_FOUND),
    }
    let Some(runner) = world.runners.running(id).filter(|runner| runner.online) else { return Ok("exit".into()) };
    world.timers.set(&mut runner.timer, later(world.now, HEARTBEAT_TIMEOUT), Timer::HeartbeatTimesOut(id));
    Ok(if runner.job.is_some() { "busy" } else { "idle" }.into())
}
