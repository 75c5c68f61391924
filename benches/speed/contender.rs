//! One side of a comparison, at work on its own site.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use http::StatusCode;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::json;
use startline::fakes::github::{Hook, Job};
use tokio::sync::Semaphore;

use crate::bare::Bare;
use crate::harness::{Background, ControlPlane, Process, eventually_within, free_address};
use crate::site::{OWNER, PATIENCE, Site, TOKEN};
use crate::usage::Usage;

/// The pool that every side has from the start.
pub const POOL: &str = "linux";
pub const STARTLINE: &str = "startline";
const WEBHOOK_SECRET: &str = "secret-of-the-benchmark";
/// Unbounded, the stand-in would open a connection for every job of a burst in the same instant.
const DELIVERIES_AT_ONCE: usize = 32;

pub struct Contender {
    pub name: String,
    /// Empty for the bare client, which runs in this process.
    pub usage: Usage,
    worker: Worker,
    pub site: Site,
}

enum Worker {
    Startline { _process: Process },
    Bare { client: Arc<Bare>, _tasks: [Background; 2] },
    Guest,
}

pub fn job(pool: &str) -> Job {
    Job::new(&format!("{OWNER}/shop"), &[pool])
}

impl Contender {
    /// `startline serve` with its default settings, but for free ports.
    pub async fn startline(site: Site, binary: &Path, max_runners: usize) -> Self {
        let credential = site.folder.path().join("credentials/default");
        std::fs::create_dir_all(&credential).unwrap();
        let url = site.github.url();
        for (file, content) in [("github_url", &*url), ("github_token", TOKEN), ("webhook_secret", WEBHOOK_SECRET)] {
            std::fs::write(credential.join(file), content).unwrap();
        }
        let (mut command, receiver) = (Command::new(binary), free_address());
        command.env_clear().env("KUBECONFIG", &site.kubeconfig);
        command.args(["serve", "--ops-listen=127.0.0.1:0", "--console-listen=127.0.0.1:0"]);
        command.arg(format!("--listen={receiver}")).arg("--credentials").arg(credential.parent().unwrap());
        let mut process = Process::start(&mut command);
        process.logs("serving").await;
        site.github.add_hook(hook(receiver));

        let usage = Usage(vec![process.id()]);
        let contender = Self { name: STARTLINE.into(), usage, worker: Worker::Startline { _process: process }, site };
        contender.add_pools(&[POOL.into()], max_runners).await;
        contender
    }

    pub async fn bare(site: Site, at_once: usize) -> Self {
        // GitHub writes and signs its deliveries as it does for Startline. Nobody has to receive them.
        site.github.add_hook(Hook::function(WEBHOOK_SECRET, |_| async { StatusCode::ACCEPTED }));
        let (client, _tasks) = Bare::start(&site, POOL, at_once).await;
        site.until_polled(1).await;
        Self { name: format!("bare-{at_once}"), usage: Usage::default(), worker: Worker::Bare { client, _tasks }, site }
    }

    /// Says in `folder` what there is to serve, and waits for someone to start a controller for it.
    pub async fn guest(site: Site, plane: &ControlPlane, folder: &Path, max_runners: usize) -> Self {
        let (settings, pids) = (folder.join("site.env"), folder.join("pids"));
        let lines = [
            format!("KUBECONFIG={}", plane.admin().kubeconfig().display()),
            format!("NAMESPACE={}", site.namespace),
            format!("GITHUB_URL={}", site.scope_url()),
            format!("GITHUB_TOKEN={TOKEN}"),
            format!("SCALE_SET={POOL}"),
            format!("MAX_RUNNERS={max_runners}\n"),
        ];
        std::fs::create_dir_all(folder).unwrap();
        std::fs::remove_file(&pids).ok();
        std::fs::write(&settings, lines.join("\n")).unwrap();
        println!("Start the guest for {}, and write its process ids to {}.", settings.display(), pids.display());

        site.until_polled(1).await;
        let ids = eventually_within(PATIENCE, "the guest's process ids are known", async || {
            let ids = std::fs::read_to_string(&pids).ok().filter(|ids| !ids.trim().is_empty())?;
            Some(ids.split_whitespace().map(|id| id.parse().expect("a process id is a number")).collect())
        });
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { name, usage: Usage(ids.await), worker: Worker::Guest, site }
    }

    /// Returns once they take jobs. Only for Startline.
    pub async fn add_pools(&self, names: &[String], max_runners: usize) {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("startline.dev", "v1alpha1", "RunnerPool"));
        let pools = Api::<DynamicObject>::default_namespaced_with(self.site.client.clone(), &kind);
        let spec = json!({"spec": {"github": {"url": self.site.scope_url()}, "maxRunners": max_runners}});
        let before = self.site.github.scale_sets().len();
        for name in names {
            pools.create(&PostParams::default(), &DynamicObject::new(name, &kind).data(spec.clone())).await.unwrap();
        }
        self.site.until_polled(before + names.len()).await;
    }

    /// Gives the jobs' ids.
    pub fn queue(&self, count: usize, job: &Job) -> Vec<u64> {
        if let Worker::Bare { client, .. } = &self.worker {
            client.launch(count);
        }
        (0..count).map(|_| self.site.github.queue(job.clone())).collect()
    }
}

fn hook(receiver: SocketAddr) -> Hook {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let turns = Arc::new(Semaphore::new(DELIVERIES_AT_ONCE));
    Hook::function(WEBHOOK_SECRET, move |request| {
        let ((head, body), turns) = (request.into_parts(), turns.clone());
        let delivery = client.post(format!("http://{receiver}/webhook")).headers(head.headers).body(body);
        async move {
            let _turn = turns.acquire().await;
            delivery.send().await.map_or(StatusCode::BAD_GATEWAY, |answer| answer.status())
        }
    })
}
