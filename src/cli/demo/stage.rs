//! The controller, and the GitHub and cluster that it runs between.

use std::time::Duration;

use futures::FutureExt;
use kube::api::{Api, DynamicObject, PostParams};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::door::Door;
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
    webhook::Listener,
};

pub const NAMESPACE: &str = "ci";
pub const ORGANISATION: &str = "acme";
/// Each with its `maxRunners`.
pub const POOLS: [(&str, usize); 2] = [("linux", 20), ("arm64", 10)];

/// Both are shorter than the defaults, so that there is little to wait for.
const IDLE_TIMEOUT: &str = "5s";
const REPAIR_INTERVAL: Duration = Duration::from_secs(5);
const BOOT_TIME: Delay = Delay::between(Duration::from_millis(200), Duration::from_millis(700));

pub struct Stage {
    pub github: GitHub,
    pub cluster: Cluster,
    pub node: Node,
    controller: Controller,
    _github_port: Server,
}

/// The controller's ports, bound and not yet served.
pub struct Ports {
    pub webhook: Listener,
}

impl Stage {
    pub async fn build(door: &Door) -> anyhow::Result<(Self, Ports)> {
        let clock = Clock::system();
        let (webhook, secret) = door.bind()?;
        let token = format!("{:032x}", fastrand::u128(..));

        let github = GitHub::new("http://127.0.0.1", clock, fastrand::u64(..));
        let github_port = github.serve(None).await?;
        github.add_token(&token);
        github.add_hook(Hook::url(&format!("http://{}/webhook", webhook.local_addr()), &secret, None)?);
        github.switch(|switches| switches.boot_time = BOOT_TIME);

        let cluster = Cluster::new(clock);
        declare_pools(&cluster, &github.url()).await?;
        let runners = github.clone();
        let node = Node::in_memory(&cluster, move |configuration| {
            let (github, configuration) = (runners.clone(), configuration.to_owned());
            async move { github.run_runner(&configuration).await }.boxed()
        });

        let files = [("github_url", &*github.url()), ("github_token", &token), ("webhook_secret", &secret)];
        let options = Options {
            namespaces: vec![NAMESPACE.into()],
            cluster: None,
            debounce: Duration::from_millis(50),
            repair_interval: REPAIR_INTERVAL,
            identity: "demo".into(),
        };
        let controller = Controller::new(
            options,
            leader_election::Options::alone(),
            cluster::Cluster::new(cluster.client(NAMESPACE)),
            Transport::without_proxy(None)?,
            Credentials::fixed(&[("default", &files)]),
            clock,
        );
        Ok((Self { github, cluster, node, controller, _github_port: github_port }, Ports { webhook }))
    }

    /// Until `stop`, on which the controller closes its sessions as it does on SIGTERM.
    pub async fn run(&self, ports: Ports, stop: CancellationToken) {
        let receiving = ports.webhook.serve(self.controller.webhook_router(), stop.clone());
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

/// Whether an object's condition holds, if it has one of this type.
pub fn condition(object: &Value, kind: &str) -> Option<bool> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == kind).map(|condition| condition["status"] == "True")
}

async fn declare_pools(cluster: &Cluster, github: &str) -> kube::Result<()> {
    let resource = crd::api_resource();
    let pools = Api::<DynamicObject>::default_namespaced_with(cluster.client(NAMESPACE), &resource);
    for (name, most) in POOLS {
        let url = format!("{github}/{ORGANISATION}");
        let spec = json!({"github": {"url": url}, "maxRunners": most, "idleTimeout": IDLE_TIMEOUT});
        pools.create(&PostParams::default(), &DynamicObject::new(name, &resource).data(json!({"spec": spec}))).await?;
    }
    Ok(())
}
