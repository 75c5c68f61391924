//! Sets up the guide's prerequisites on the node: a fake github.com, an ingress controller, and host names for both.
//!
//! The node has no outside network. Its private /etc/hosts maps those names to its own addresses.

use std::cell::{Cell, OnceCell};
use std::net::{Ipv4Addr, SocketAddr};

use axum_server::tls_rustls::RustlsConfig;
use serde_json::{Value, json};
use startline::fakes::Clock;
use startline::fakes::github::GitHub;

use super::guide::{self, REPO_ROOT, Terminal};
use crate::harness::{Background, Process};
use crate::real_node::runners::RUNNER_IMAGE;
use crate::test_env::TestCa;

pub const IMAGE: &str = "registry.example.com/startline";
pub const WEBHOOK_URL: &str = "https://ci.example.com/webhook";
pub const NODE: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const INGRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 254);
const GITHUB_NAMES: [&str; 2] = ["github.com", "api.github.com"];

pub struct Environment {
    pub github: GitHub,
    pub ca: TestCa,
    pub terminal: Terminal,
    /// The node has room for only a few runners with the default requests.
    pub has_small_runners: Cell<bool>,
    pub database_address: OnceCell<String>,
    _github_server: Background,
    _traefik: Process,
}

impl Environment {
    pub async fn start() -> Self {
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let ca = TestCa::new();
        let terminal = Terminal::open(&ca.pem());
        terminal.write(
            "hosts",
            &format!("127.0.0.1 localhost\n{NODE} {}\n{INGRESS} ci.example.com\n", GITHUB_NAMES.join(" ")),
        );
        terminal.run(&format!("mount --no-mtab --bind hosts /etc/hosts; ip address add {INGRESS}/24 dev cni0")).await;

        let github = GitHub::new("https://github.com", Clock::system(), 1);
        let issued = ca.issue_for(&GITHUB_NAMES);
        let tls = RustlsConfig::from_pem(issued.certificate.into_bytes(), issued.key.into_bytes()).await.unwrap();
        let secure = axum_server::bind_rustls(SocketAddr::from((NODE, 443)), tls);
        // The fake runner does not support TLS.
        let plain = axum_server::bind(SocketAddr::from((NODE, 80)));
        let (timers, routes) = (github.clone(), github.router().into_make_service());
        let server = Background::run(async move {
            let (secure, plain, ()) = tokio::join!(secure.serve(routes.clone()), plain.serve(routes), timers.run());
            secure.and(plain).unwrap();
        });

        let traefik = format!(
            "exec traefik --entrypoints.websecure.address={INGRESS}:443 --entrypoints.websecure.http.tls=true \
             --providers.kubernetesingress=true --global.checknewversion=false --global.sendanonymoususage=false"
        );
        let traefik = Process::start(&mut terminal.shell(&traefik));
        Self {
            github,
            ca,
            terminal,
            has_small_runners: Cell::new(false),
            database_address: OnceCell::new(),
            _github_server: server,
            _traefik: traefik,
        }
    }

    /// Builds the image and imports it on the node, also under the tag `next`. Returns its size in bytes.
    pub async fn build_image(&self) -> u64 {
        self.terminal.write("policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
        let build = guide::command("buildah build").replace("buildah build", "$buildah build $alone");
        let tag = format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION"));
        let steps = format!(
            r#"buildah="buildah --root $PWD/images --runroot $PWD/run --storage-driver vfs"
            policy="--signature-policy $PWD/policy.json"
            alone="$policy --pull-never --isolation chroot"
            (cd {REPO_ROOT} && {build})
            $buildah push $policy {tag} docker-archive:image.tar:{tag}
            ctr images import image.tar
            ctr images tag {tag} {IMAGE}:next"#
        );
        self.terminal.run(&steps).await;
        self.terminal.path("image.tar").metadata().unwrap().len()
    }

    /// Enforces the `restricted` Pod Security level in the namespace,
    /// and adds the CA and the Ingress's `startline-tls`.
    pub async fn prepare(&self, namespace: &str) {
        let issued = self.ca.issue_for(&["ci.example.com"]);
        self.terminal.write("tls.crt", &issued.certificate);
        self.terminal.write("tls.key", &issued.key);
        let steps = format!(
            "kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=restricted
            kubectl -n {namespace} create secret tls startline-tls --cert tls.crt --key tls.key
            kubectl -n {namespace} create configmap roots --from-file ca.crt=roots.pem"
        );
        self.terminal.run(&steps).await;
    }

    /// Writes the guide's values.yaml, merged with this environment's host names, CA and runner image, and `changes`.
    pub fn write_values(&self, changes: &Value) {
        let mut runner = json!({"name": "runner", "image": RUNNER_IMAGE, "env": [{"name": "FAKE_GITHUB_URL", "value": format!("http://{NODE}")}]});
        if self.has_small_runners.get() {
            runner["resources"] = json!({"requests": {"cpu": "5m", "memory": "16Mi"}});
        }
        let mut hosts = vec![
            json!({"ip": NODE, "hostnames": GITHUB_NAMES}),
            json!({"ip": INGRESS, "hostnames": ["ci.example.com"]}),
        ];
        hosts.extend(
            self.database_address.get().map(|ip| json!({"ip": ip, "hostnames": ["startline-history.startline.svc"]})),
        );
        let here = json!({
            "hostAliases": hosts,
            "caBundle": {"configMap": "roots"},
            "pools": {"startline": {"spec": {"template": {"spec": {"containers": [runner]}}}}},
        });
        let mut values = guide::values();
        [&here, changes].into_iter().for_each(|more| json_patch::merge(&mut values, more));
        self.terminal.write("values.yaml", &values.to_string());
    }
}
