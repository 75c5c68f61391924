//! etcd, the API server, the controller manager and the scheduler.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, Patch, PatchParams};
use kube::{Client, ResourceExt};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustix::process::Signal;
use tokio::sync::OnceCell;

use super::process::Watchdog;
use super::{Identity, Namespace, Process, free_address, tools, until};

pub struct ControlPlane {
    admin: Identity,
    tools: PathBuf,
    processes: Vec<Process>,
    server_flags: String,
    controller_flags: String,
    /// The URLs for etcd's clients and peers.
    etcd: [String; 2],
    _dir_cleanup: Option<Watchdog>,
}

impl ControlPlane {
    /// The control plane that tests share, each in its own namespace. `None` means that the test was skipped.
    pub async fn shared() -> Option<&'static Self> {
        static SHARED: OnceCell<ControlPlane> = OnceCell::const_new();
        let tools = tools()?;
        Some(SHARED.get_or_init(|| Self::start(tools, &[], &[])).await)
    }

    /// A separate control plane, for a test that needs a second cluster, changes cluster-wide state, or sets flags of
    /// the controller manager.
    pub async fn private(controller_flags: &[&str]) -> Option<Self> {
        Self::private_with(&[], controller_flags).await
    }

    /// Like [`Self::private`], but also sets flags of the API server.
    pub async fn private_with(server_flags: &[&str], controller_flags: &[&str]) -> Option<Self> {
        Some(Self::start(tools()?, server_flags, controller_flags).await)
    }

    /// The control plane that `scripts/node` started in `dir`. Only a process on that node can reach it.
    pub fn of_real_node(dir: PathBuf, server: SocketAddr) -> Self {
        let token = std::fs::read_to_string(dir.join("token")).unwrap().trim().to_owned();
        let admin = Identity { dir, server, namespace: "default".to_owned(), token };
        let (server_flags, controller_flags, etcd) = Default::default();
        let (tools, processes) = (tools().unwrap(), Vec::new());
        Self { admin, tools, processes, server_flags, controller_flags, etcd, _dir_cleanup: None }
    }

    /// etcd's comes first, and then the API server's.
    #[allow(dead_code, reason = "the benchmark shares this file")]
    pub fn process_ids(&self) -> Vec<u32> {
        self.processes.iter().map(Process::id).collect()
    }

    pub fn has_real_node(&self) -> bool {
        !self.address().ip().is_loopback()
    }

    pub fn address(&self) -> SocketAddr {
        self.admin.server
    }

    /// Bypasses RBAC, so it is for tests and never for the product.
    pub fn admin(&self) -> &Identity {
        &self.admin
    }

    pub async fn namespace(&self) -> Namespace {
        Namespace::create(self.admin()).await
    }

    /// Applies a CRD and waits until it is served. Tests may call this concurrently.
    pub async fn install(&self, crd: &CustomResourceDefinition) {
        let (client, name, spec) = (self.admin.client().await, crd.name_any(), &crd.spec);
        let crds = Api::<CustomResourceDefinition>::all(client.clone());
        crds.patch(&name, &PatchParams::apply("tests").force(), &Patch::Apply(crd)).await.unwrap();
        let path = format!("/apis/{}/{}/{}", spec.group, spec.versions[0].name, spec.names.plural);
        until(&format!("{name} is served"), async || responds(&client, &path).await).await;
    }

    /// Copies etcd's files, while it is frozen so that they agree with each other.
    pub fn back_up_etcd(&mut self) {
        self.processes[0].signal(Signal::STOP);
        let copied = Command::new("cp").args(["-Rp", "etcd", "etcd-backup"]).current_dir(&self.admin.dir).status();
        self.processes[0].signal(Signal::CONT);
        assert!(copied.unwrap().success());
    }

    /// Restarts the whole control plane on the files from [`Self::back_up_etcd`].
    pub async fn restore_etcd(&mut self) {
        self.processes.clear();
        let data = self.admin.dir.join("etcd");
        std::fs::remove_dir_all(&data).unwrap();
        std::fs::rename(self.admin.dir.join("etcd-backup"), data).unwrap();
        self.launch_all().await;
    }

    async fn start(tools: PathBuf, server_flags: &[&str], controller_flags: &[&str]) -> Self {
        let dir = tempfile::Builder::new().prefix("startline-control-plane-").tempdir().unwrap().keep();
        // The second `rm` removes files that etcd wrote while it was being killed.
        let dir_cleanup = Watchdog::new(r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#, &dir);
        let token = format!("{:032x}", fastrand::u128(..));
        write_credentials(&dir, &token);
        let admin = Identity { dir, server: free_address(), namespace: "default".to_owned(), token };
        let mut plane = Self {
            admin,
            tools,
            processes: Vec::new(),
            server_flags: server_flags.join(" "),
            controller_flags: controller_flags.join(" "),
            etcd: [(); 2].map(|()| format!("http://{}", free_address())),
            _dir_cleanup: Some(dir_cleanup),
        };
        plane.launch_all().await;
        plane
    }

    async fn launch_all(&mut self) {
        let (client, [etcd, peer]) = (self.admin.client().await, self.etcd.clone());
        let flags = format!(
            "--data-dir=etcd --logger=zap --listen-client-urls={etcd} --advertise-client-urls={etcd}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
             --heartbeat-interval=20 --election-timeout=200"
        );
        self.launch("etcd", &flags).logs("serving client traffic").await;

        // PodNodeSelector keeps a test's pods on that test's node.
        // The other plugin is on because some distributions enable it.
        let flags = format!(
            "--etcd-servers={etcd} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
             --endpoint-reconciler-type=none --tls-cert-file=server.crt --tls-private-key-file=server.key
             --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged=true
             --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/16
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key
             --enable-admission-plugins=PodNodeSelector,OwnerReferencesPermissionEnforcement {}",
            self.address().port(),
            self.server_flags
        );
        self.launch("kube-apiserver", &flags);
        self.wait_until("the API server is ready", async || responds(&client, "/readyz").await).await;

        // At their default request rates these two would be the slowest part of every test.
        std::fs::rename(self.admin.kubeconfig(), self.admin.dir.join("admin.conf")).unwrap();
        let common =
            "--kubeconfig=admin.conf --leader-elect=false --secure-port=0 --kube-api-qps=1000 --kube-api-burst=2000";
        let flags = format!(
            "{common} --root-ca-file=ca.crt --service-account-private-key-file=accounts.key
             --flex-volume-plugin-dir=flexvolume {}",
            self.controller_flags
        );
        self.launch("kube-controller-manager", &flags);
        self.launch("kube-scheduler", common);
        let accounts = Api::<ServiceAccount>::default_namespaced(client);
        self.wait_until("the controller manager is running", async || accounts.get("default").await.is_ok()).await;
    }

    fn launch(&mut self, program: &str, flags: &str) -> &mut Process {
        let mut command = Command::new(self.tools.join(program));
        command.args(flags.split_whitespace()).current_dir(&self.admin.dir).env_clear();
        self.processes.push_mut(Process::start_in(&self.admin.dir, &mut command))
    }

    async fn wait_until(&mut self, what: &str, condition: impl AsyncFn() -> bool) {
        until(what, async || {
            self.processes.iter_mut().for_each(Process::assert_running);
            condition().await
        })
        .await;
    }
}

async fn responds(client: &Client, path: &str) -> bool {
    client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.is_ok()
}

fn write_credentials(dir: &Path, admin_token: &str) {
    let [ca_key, server_key, accounts_key] = [(); 3].map(|()| KeyPair::generate().unwrap());
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "test-ca");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, ca_key).unwrap();
    let server = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&server_key, &ca).unwrap();
    for (name, content) in [
        ("ca.crt", ca.pem()),
        ("server.crt", server.pem()),
        ("server.key", server_key.serialize_pem()),
        ("accounts.key", accounts_key.serialize_pem()),
        ("accounts.pub", accounts_key.public_key_pem()),
        ("tokens.csv", format!("{admin_token},admin,admin,system:masters\n")),
    ] {
        std::fs::write(dir.join(name), content).unwrap();
    }
}
