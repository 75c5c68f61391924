//! One side of a comparison: Startline, the bare client or a guest controller, in its own environment.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use http::StatusCode;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::json;
use startline::fakes::github::{Hook, Job};
use tokio::sync::Semaphore;

use crate::bare::{BareClient, Extra};
use crate::environment::{Environment, OWNER, TIMEOUT, TOKEN};
use crate::harness::{Background, ControlPlane, Process, eventually_within, free_address};
use crate::usage::Usage;

/// The pool that every side has from the start.
pub const POOL: &str = "linux";
pub const STARTLINE: &str = "startline";
const WEBHOOK_SECRET: &str = "secret-of-the-benchmark";
/// Without a limit, the fake GitHub would open a connection for every job of a burst at once.
const DELIVERIES_AT_ONCE: usize = 32;

pub struct Side {
    pub name: String,
    /// Empty for the bare client, which runs in this process.
    pub usage: Usage,
    implementation: Implementation,
    pub env: Environment,
}

enum Implementation {
    Startline { process: Process, command: Box<Command> },
    Bare { client: Arc<BareClient>, _tasks: [Background; 2] },
    Guest,
}

pub fn job(pool: &str) -> Job {
    Job::new(&format!("{OWNER}/shop"), &[pool])
}

impl Side {
    /// `startline serve` with default settings, except that it listens on free ports.
    pub async fn startline(env: Environment, binary: &Path, max_runners: usize) -> Self {
        Self::startline_with(env, binary, max_runners, &[]).await
    }

    pub async fn startline_with(env: Environment, binary: &Path, max_runners: usize, flags: &[String]) -> Self {
        let credential = env.dir.path().join("credentials/default");
        std::fs::create_dir_all(&credential).unwrap();
        let url = env.github.url();
        for (file, content) in [("github_url", &*url), ("github_token", TOKEN), ("webhook_secret", WEBHOOK_SECRET)] {
            std::fs::write(credential.join(file), content).unwrap();
        }
        let (mut command, receiver) = (Command::new(binary), free_address());
        // The allocator is set as in the image.
        command.env_clear().env("MIMALLOC_PURGE_DELAY", "0").env("KUBECONFIG", &env.kubeconfig);
        command.args(["serve", "--ops-listen=127.0.0.1:0"]).env("STARTLINE_CONSOLE_LISTEN", "127.0.0.1:0");
        command.arg(format!("--listen={receiver}")).arg("--credentials").arg(credential.parent().unwrap());
        let mut process = Process::start(command.args(flags));
        process.logs("serving").await;
        env.github.add_hook(hook(receiver));

        let usage = Usage(vec![process.id()]);
        let side = Self {
            name: STARTLINE.into(),
            usage,
            implementation: Implementation::Startline { process, command: Box::new(command) },
            env,
        };
        side.add_pools(&[POOL.into()], max_runners).await;
        side
    }

    /// `kill -9`, and a new process on the same port. Only for Startline.
    pub async fn crash_and_restart(&mut self) {
        let Implementation::Startline { process, command } = &mut self.implementation else { return };
        process.signal(rustix::process::Signal::KILL);
        process.exit().await;
        *process = Process::start(command);
        self.usage = Usage(vec![process.id()]);
    }

    pub async fn bare(env: Environment, at_once: usize, extras: &[Extra]) -> Self {
        // For a fair CPU load, the fake GitHub builds and signs deliveries as it does for Startline.
        // They are discarded.
        env.github.add_hook(Hook::function(WEBHOOK_SECRET, |_| async { StatusCode::ACCEPTED }));
        let (client, _tasks) = BareClient::start(&env, POOL, at_once, extras).await;
        env.until_polled(1).await;
        Self {
            name: extras.iter().fold(format!("bare-{at_once}"), |name, extra| format!("{name}+{extra:?}")),
            usage: Usage::default(),
            implementation: Implementation::Bare { client, _tasks },
            env,
        }
    }

    /// Writes the environment's settings to `dir`, and waits for the user to start a controller with them.
    pub async fn guest(env: Environment, plane: &ControlPlane, dir: &Path, max_runners: usize) -> Self {
        let (settings, pids) = (dir.join("site.env"), dir.join("pids"));
        let lines = [
            format!("KUBECONFIG={}", plane.admin().kubeconfig().display()),
            format!("NAMESPACE={}", env.namespace),
            format!("GITHUB_URL={}", env.scope_url()),
            format!("GITHUB_TOKEN={TOKEN}"),
            format!("SCALE_SET={POOL}"),
            format!("MAX_RUNNERS={max_runners}\n"),
        ];
        std::fs::create_dir_all(dir).unwrap();
        std::fs::remove_file(&pids).ok();
        std::fs::write(&settings, lines.join("\n")).unwrap();
        println!("Start the guest for {}, and write its process ids to {}.", settings.display(), pids.display());

        env.until_polled(1).await;
        let ids = eventually_within(TIMEOUT, "the guest's process ids are known", async || {
            let ids = std::fs::read_to_string(&pids).ok().filter(|ids| !ids.trim().is_empty())?;
            Some(ids.split_whitespace().map(|id| id.parse().expect("a process id is a number")).collect())
        });
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, usage: Usage(ids.await), implementation: Implementation::Guest, env }
    }

    /// Creates RunnerPools and waits until they accept jobs. Only for Startline.
    pub async fn add_pools(&self, names: &[String], max_runners: usize) {
        let (kind, pools) = self.pools();
        let mut spec = json!({"spec": {"github": {"url": self.env.scope_url()}, "maxRunners": max_runners}});
        if self.env.prewarms {
            spec["spec"]["prewarm"] = json!({"targetWait": "10s"});
        }
        let before = self.env.github.scale_sets().len();
        for name in names {
            pools.create(&PostParams::default(), &DynamicObject::new(name, &kind).data(spec.clone())).await.unwrap();
        }
        self.env.until_polled(before + names.len()).await;
    }

    pub async fn delete_pool(&self) {
        self.pools().1.delete(POOL, &Default::default()).await.unwrap();
    }

    fn pools(&self) -> (ApiResource, Api<DynamicObject>) {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("startline.dev", "v1alpha1", "RunnerPool"));
        (kind.clone(), Api::default_namespaced_with(self.env.client.clone(), &kind))
    }

    /// Returns the jobs' ids.
    pub fn queue(&self, count: usize, job: &Job) -> Vec<u64> {
        if let Implementation::Bare { client, .. } = &self.implementation {
            client.launch(count);
        }
        (0..count).map(|_| self.env.github.queue(job.clone())).collect()
    }
}

fn hook(receiver: SocketAddr) -> Hook {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let permits = Arc::new(Semaphore::new(DELIVERIES_AT_ONCE));
    Hook::function(WEBHOOK_SECRET, move |request| {
        let ((head, body), permits) = (request.into_parts(), permits.clone());
        let delivery = client.post(format!("http://{receiver}/webhook")).headers(head.headers).body(body);
        async move {
            let _permit = permits.acquire().await;
            delivery.send().await.map_or(StatusCode::BAD_GATEWAY, |answer| answer.status())
        }
    })
}
