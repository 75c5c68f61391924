//! The controller, and the fake GitHub and fake cluster that it talks to.

use std::{net::Ipv4Addr, time::Duration};

use futures::FutureExt;
use kube::api::{Api, DynamicObject, PostParams};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    clock::Clock,
    cluster,
    console::Console,
    controller::{Controller, Options, leader_election},
    crd,
    fakes::{
        cluster::{Cluster, Resource},
        github::{Delay, GitHub, Hook, Server},
        node::Node,
    },
    github::{Credentials, Transport},
    history::{Location, Store},
    model::Diagnostic,
    tools::replay::read_secret,
    webhook::Listener,
};

pub const NAMESPACE: &str = "ci";
pub const ORGANISATION: &str = "acme";
/// Each pool's name and `maxRunners`.
pub const POOLS: [(&str, usize); 2] = [("linux", 20), ("arm64", 10)];
/// The cores and GiB that each of their runners requests.
pub const POOL_SIZE: (f64, f64) = (4.0, 8.0);

/// This and the repair interval are shorter than their defaults, so that the viewer has little to wait for.
const IDLE_TIMEOUT: &str = "5s";
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
const BOOT_TIME: Delay = Delay::between(Duration::from_millis(200), Duration::from_millis(700));

pub struct Environment {
    pub github: GitHub,
    pub cluster: Cluster,
    pub node: Node,
    controller: Controller,
    _github_server: Server,
}

impl Environment {
    /// Also returns the webhook port, which is bound but not served until [`Self::run`].
    pub async fn new(options: &super::Options) -> anyhow::Result<(Self, Listener)> {
        let clock = Clock::system();
        let (webhook, secret) = bind_webhook(options)?;
        let token = format!("{:032x}", fastrand::u128(..));

        let github = GitHub::new("http://127.0.0.1", clock, fastrand::u64(..));
        let github_server = github.serve(None).await?;
        github.add_token(&token);
        github.add_hook(Hook::url(&format!("http://{}/webhook", webhook.local_addr()), &secret, None)?);
        github.configure(|settings| {
            (settings.boot_time, settings.signal_report_time) = (BOOT_TIME, Duration::from_secs(1))
        });

        let cluster = Cluster::new(clock);
        create_pools(&cluster, &github.url()).await?;
        // Only the output of a runner that crashed is ever read.
        cluster.set_container_output(|_, _, _| "Starting the runner\nerror: the demo made this runner crash\n".into());
        let runners = github.clone();
        let node = Node::in_memory(&cluster, move |configuration| {
            let (github, configuration) = (runners.clone(), configuration.to_owned());
            async move { github.run_runner(&configuration).await }.boxed()
        });
        let runners = github.clone();
        node.on_sigterm(move |pod| runners.signal_runner(pod));

        let files = [("github_url", &*github.url()), ("github_token", &token), ("webhook_secret", &secret)];
        let history = Store::new(Location::Memory);
        super::past_traffic::add_to(&history, clock.wall()).await?;
        let options = Options {
            namespaces: vec![NAMESPACE.into()],
            cluster: None,
            quota: Default::default(),
            debounce: Duration::from_millis(50),
            repair_interval: REPAIR_INTERVAL,
            identity: "demo".into(),
            history,
            shared_host: None,
            history_retention: Duration::MAX,
            prices: "cpu=0.04,memory=0.005".parse().map_err(anyhow::Error::msg)?,
        };
        let controller = Controller::new(
            options,
            leader_election::Options::alone(),
            cluster::Cluster::new(cluster.client(NAMESPACE)),
            Transport::without_proxy(None)?,
            Credentials::fixed(&[("default", &files)]),
            clock,
        );
        Ok((Self { github, cluster, node, controller, _github_server: github_server }, webhook))
    }

    /// Runs until `stop`. The controller then closes its sessions, as it does on SIGTERM.
    pub async fn run(&self, webhook: Listener, stop: CancellationToken) {
        let receiving = webhook.serve(self.controller.webhook_router(), stop.clone());
        tokio::select! {
            biased;
            _ = async { tokio::join!(receiving, self.controller.run(stop)) } => {}
            () = self.node.run() => {}
        }
    }

    pub fn console(&self) -> &Console {
        self.controller.console()
    }

    pub fn is_ready(&self) -> bool {
        self.cluster.list(Resource::RunnerPools).iter().all(|pool| condition(pool, "Ready") == Some(true))
    }
}

/// Whether an object's condition of this type is `True`, if it has one.
pub fn condition(object: &Value, kind: &str) -> Option<bool> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == kind).map(|condition| condition["status"] == "True")
}

/// The webhook port and its secret. Both are random unless `startline replay` needs to know them.
fn bind_webhook(options: &super::Options) -> Result<(Listener, String), Diagnostic> {
    let (port, secret) = match &options.secret_file {
        Some(path) => (8080, read_secret(path)?.expose_secret().into()),
        None => (0, format!("{:032x}", fastrand::u128(..))),
    };
    Ok((Listener::bind(options.webhook_addr.unwrap_or((Ipv4Addr::LOCALHOST, port).into()), None)?, secret))
}

async fn create_pools(cluster: &Cluster, github: &str) -> kube::Result<()> {
    let resource = crd::api_resource();
    let pools = Api::<DynamicObject>::default_namespaced_with(cluster.client(NAMESPACE), &resource);
    for (name, max_runners) in POOLS {
        let url = format!("{github}/{ORGANISATION}");
        let requests = json!({"cpu": POOL_SIZE.0.to_string(), "memory": format!("{}Gi", POOL_SIZE.1)});
        let template = json!({"spec": {"containers": [{"name": "runner", "resources": {"requests": requests}}]}});
        let spec = json!({"github": {"url": url}, "maxRunners": max_runners, "idleTimeout": IDLE_TIMEOUT, "template": template,
            "rerun": {"workflows": [format!("{ORGANISATION}/*/ci.yml")], "attempts": 10}});
        pools.create(&PostParams::default(), &DynamicObject::new(name, &resource).data(json!({"spec": spec}))).await?;
    }
    Ok(())
}
