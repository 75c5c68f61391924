//! What stays fixed during an episode: GitHub's settings, the credential and the pools.

use fastrand::Rng;
use serde_json::{Value, json};

use super::scarcity::{self, Limit, Scarcity};
use crate::{
    fakes::github::{
        AfterLastAssignment, AppKey, BackEnd, BusyMessage, Delay, Freshness, Group, Oddities, Order, SessionLoss,
        Settings,
    },
    verification::simulation::{World, mins, secs, test_cluster::WEBHOOK_SECRET},
};

pub const SECOND_GROUP: &str = "Builds";

pub struct EpisodeConfig {
    pub pools: Vec<&'static str>,
    /// The `runs-on` lists that some pool serves.
    pub labels: Vec<&'static [&'static str]>,
    pub replicas: usize,
    pub scarcity: Option<Scarcity>,
}

impl EpisodeConfig {
    /// The pool's `template.spec` when no bad edit is in force.
    pub fn pod_spec(&self, pool: &str) -> Value {
        let runner = |scarcity: &Scarcity| json!({ "name": "runner", "resources": scarcity.resources(pool) });
        json!(self.scarcity.as_ref().map(|scarcity| json!({ "containers": [runner(scarcity)] })))
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub async fn generate(seed: u64, rng: &mut Rng) -> (World, EpisodeConfig) {
    generate_under(Limit::of(seed), seed, rng).await
}

/// With no quota, and on a GitHub that is recent enough to re-run single jobs.
pub async fn generate_for_spot(seed: u64, rng: &mut Rng) -> (World, EpisodeConfig) {
    let (world, config) = generate_under(None, seed, rng).await;
    world.github.configure(|settings| settings.oddities.old_payloads = false);
    world.github.set_app_permissions("7", &[("organization_self_hosted_runners", "write"), ("actions", "write")]);
    (world, config)
}

async fn generate_under(limit: Option<Limit>, seed: u64, rng: &mut Rng) -> (World, EpisodeConfig) {
    let url = pick(rng, &["https://github.com", "https://acme.ghe.com", "https://git.example"]);
    // Where room is scarce each job has one pool, so that the checker knows whose turn it is.
    let clusters: &[_] = if rng.u8(..5) == 0 && limit.is_none() { &[Some("east"), Some("west")] } else { &[None] };
    let mut world = World::of(seed, url, clusters);
    let overlapping = rng.u8(..3) == 0 && limit.is_none();
    let mut settings = random_settings(rng, clusters.len() == 1 && !overlapping);
    settings.deletes_absent_runners = !seed.is_multiple_of(4);
    // Never `Stranded`: no controller can run a job that GitHub never assigns.
    if seed.is_multiple_of(3) {
        settings.after_last_assignment = AfterLastAssignment::Cancelled;
    }
    world.trace.note("settings", format!("{:?}", settings));
    world.github.configure(|own| *own = settings);
    for group in ["Default", SECOND_GROUP] {
        world.github.set_group(Group::named(group).only(&["acme/web", "acme/api"]));
    }

    if rng.bool() {
        let key = AppKey::shared();
        world.github.add_app_key("7", key);
        world.github.install_app("7", "acme");
        let files = [
            ("github_app_id", "7"),
            ("github_app_private_key", &key.pkcs1),
            ("github_url", url),
            ("webhook_secret", WEBHOOK_SECRET),
        ];
        world.test_clusters.iter().for_each(|test_cluster| test_cluster.credentials.replace(&[("default", &files)]));
    }
    let scarcity = limit.map(|limit| Scarcity::impose(limit, &mut world, rng));
    let (pools, labels): (Vec<(_, &[&str])>, Vec<&[&str]>) = if overlapping {
        (vec![("linux", &["x64"]), ("big", &["x64", "gpu"])], vec![&["linux"], &["x64"], &["GPU", "x64"]])
    } else {
        let names: &[&str] = if limit.is_some() { &scarcity::POOLS } else { &["linux"] };
        names.iter().map(|name| ((*name, &[][..]), std::slice::from_ref(name))).unzip()
    };
    let mut config =
        EpisodeConfig { pools: pools.iter().map(|(name, _)| *name).collect(), labels, replicas: 0, scarcity };
    for test_cluster in &world.test_clusters {
        test_cluster.run_pods_by_their_image();
        for (name, labels) in &pools {
            let (min, max, idle) =
                (pick(rng, &[0, 0, 1, 3]), pick(rng, &[5, 15, 40, 100]), pick(rng, &["5s", "30s", "2m"]));
            let mut spec = json!({ "labels": labels, "minRunners": min, "maxRunners": max, "idleTimeout": idle, "startTimeout": "10m" });
            if seed % 5 >= 3 {
                spec["prewarm"] = json!({ "targetWait": "1s", "maxWarm": 6 });
            }
            if let Some(scarcity) = &config.scarcity {
                spec["priority"] = scarcity.priority(name).into();
                spec["template"]["spec"] = config.pod_spec(name);
            }
            test_cluster.create_pool(name, spec).await;
        }
    }
    config.replicas = rng.usize(1..=2);
    (world, config)
}

fn random_settings(rng: &mut Rng, one_label_suffices: bool) -> Settings {
    let orders = [Order::Oldest, Order::Newest, Order::Random];
    let mut rarely = || rng.u8(..6) == 0;
    let oddities = Oddities {
        gated_job_looks_queued: rarely(),
        runner_on_queued: rarely(),
        no_runner_on_in_progress: rarely(),
        no_labels_on_queued: rarely() && rarely(),
        no_labels_on_completed: rarely(),
        extra_check_run: rarely(),
        old_payloads: rarely(),
    };
    Settings {
        webhooks: rng.u8(..8) > 0,
        form_encoding: rng.u8(..4) == 0,
        oddities,
        rate_limit: pick(rng, &[None, Some(5_000), Some(15_000)]),
        rate_limit_status: pick(rng, &[403, 429]),
        busy_message: pick(rng, &[BusyMessage::Current, BusyMessage::Of2022]),
        installation_token_ttl: pick(rng, &[mins(5), mins(60)]),
        admin_token_ttl: pick(rng, &[mins(3), mins(15)]),
        queue_token_ttl: pick(rng, &[mins(2), mins(50)]),
        job_order: pick(rng, &orders),
        scale_set_order: pick(rng, &orders),
        plain_runners_win: rng.bool(),
        back_end: pick(rng, &[BackEnd::Direct, BackEnd::Direct, BackEnd::Acquire]),
        decorated_urls: rng.bool(),
        byte_order_mark: rng.bool(),
        plain_text_errors: rng.u8(..4) == 0,
        drop_extra_labels: one_label_suffices && rng.bool(),
        numeric_runner_status: rng.u8(..4) == 0,
        poll_hold: pick(rng, &[secs(50), secs(88)]),
        abandoned_polls_linger: rng.bool(),
        replays: pick(rng, &[0.0, 0.0, 0.02]),
        successor_may_delete_session: rng.bool(),
        session_loss: pick(rng, &[SessionLoss::Expired, SessionLoss::Dropped, SessionLoss::EmptyAnswer]),
        statistics_on_get: pick(rng, &[Freshness::Current, Freshness::Stale, Freshness::Absent]),
        stale_statistics_on_replay: rng.bool(),
        boot_time: Delay::between(secs(0), secs(pick(rng, &[0, 3, 10]))),
        capacity_zero_loses_jobs: rng.u8(..4) > 0,
        requeue_changes_job_id: rng.bool(),
        status_reads_busy: rng.bool(),
        deregistered_exit_delay: Delay::between(secs(0), secs(pick(rng, &[0, 5, 50]))),
        ..Settings::default()
    }
}
