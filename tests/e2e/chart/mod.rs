//! The chart, as real Helm renders it. `real_node::install` installs it.

mod api_server;
mod credentials;
mod dashboard;
mod extras;
mod families;
mod history;
mod installed;
mod invalid_values;
mod network_policy;
mod rbac;
mod recipes;
mod release;
mod risks;
mod wait;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use api_server::drift;
use serde_json::{Value, json};

use crate::harness::tools;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/startline");

pub struct Helm {
    program: PathBuf,
    kubeconfig: PathBuf,
}

impl Helm {
    /// Helm without access to a cluster. `None` means that the test was skipped.
    pub fn new() -> Option<Self> {
        Some(Self { program: tools()?.join("helm"), kubeconfig: "/dev/null".into() })
    }

    fn connected(self, kubeconfig: PathBuf) -> Self {
        Self { kubeconfig, ..self }
    }

    fn run(&self, arguments: &[&str], values: &str) -> Result<String, String> {
        let cache = tempfile::tempdir().unwrap();
        let mut command = Command::new(&self.program);
        command.args(arguments).args([CHART, "--namespace", "startline", "--values", "-"]);
        command.env_clear().env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", cache.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(values.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if output.status.success() { Ok(out) } else { Err(out + &err) }
    }

    pub fn objects(&self, values: &str) -> Vec<Value> {
        self.objects_with(&[], values)
    }

    fn objects_with(&self, flags: &[&str], values: &str) -> Vec<Value> {
        let text = self.run(&[&["template", "startline"], flags].concat(), values).unwrap();
        serde_saphyr::from_multiple(&text).unwrap()
    }

    /// The notes that an install prints, on one line.
    fn notes(&self, values: &str) -> String {
        let text = self.run(&["install", "startline", "--dry-run=client"], values).unwrap();
        text.split_once("\nNOTES:").unwrap().1.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// Adds an image to the values, because that is the only required one.
fn values(mut more: Value) -> String {
    if more["image"].is_null() {
        more["image"] = json!({"repository": "localhost/startline"});
    }
    more.to_string()
}

/// A pool's spec with this container mode.
fn in_mode(mode: &str) -> Value {
    json!({"github": {"url": "https://github.com/acme"}, "containerMode": {"type": mode}})
}

/// Applies `changes` as a JSON merge patch.
fn with(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

fn example(name: &str) -> String {
    std::fs::read_to_string(Path::new(CHART).join("ci").join(name)).unwrap()
}

fn examples() -> Vec<String> {
    let files = std::fs::read_dir(Path::new(CHART).join("ci")).unwrap();
    let examples: Vec<_> = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(examples.len() >= 5);
    examples
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

fn controller(objects: &[Value]) -> &Value {
    &of_kind(objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0]
}

fn settings<'a>(objects: &'a [Value], name: &str) -> Vec<&'a str> {
    let variables = controller(objects)["env"].as_array().unwrap().iter();
    variables.filter(|it| it["name"] == name).map(|it| it["value"].as_str().unwrap()).collect()
}

#[test]
fn each_example_lints_and_renders_the_same_twice_with_no_cluster() {
    let Some(helm) = Helm::new() else { return };
    for example in examples() {
        helm.run(&["lint", "--strict"], &example).unwrap();
        let [first, second] =
            [(); 2].map(|()| helm.run(&["template", "startline", "--include-crds"], &example).unwrap());
        assert_eq!(first, second);
    }
}

#[test]
fn the_service_exposes_the_webhook_port_alone_and_none_when_webhooks_are_off() {
    let Some(helm) = Helm::new() else { return };
    let open = helm.objects(&values(json!({"service": {"type": "LoadBalancer"}, "serviceMonitor": {"enabled": true}})));
    let reachable: Vec<_> =
        of_kind(&open, "Service").into_iter().filter(|it| it["spec"]["clusterIP"] != "None").collect();
    let ports: Vec<_> = reachable.iter().flat_map(|it| it["spec"]["ports"].as_array().unwrap()).collect();
    assert_eq!(ports.iter().map(|port| &port["targetPort"]).collect::<Vec<_>>(), ["webhook"]);

    let closed = helm.objects(&values(json!({"webhook": {"enabled": false}, "networkPolicy": {"enabled": true}})));
    assert!(of_kind(&closed, "Service").is_empty());
    assert_eq!(settings(&closed, "STARTLINE_LISTEN"), ["127.0.0.1:8080"]);
    let policy = &of_kind(&closed, "NetworkPolicy")[0]["spec"];
    let replicas_only =
        json!({"ports": [{"port": 9090, "protocol": "TCP"}], "from": [{"podSelector": policy["podSelector"]}]});
    assert_eq!(policy["ingress"], json!([replicas_only]));
}

#[test]
fn a_users_variable_replaces_the_charts_and_a_users_label_cannot_change_the_selector() {
    let Some(helm) = Helm::new() else { return };
    let objects = helm.objects(&values(json!({
        "extraEnv": [{"name": "STARTLINE_LOG_LEVEL", "value": "debug"}],
        "quota": {"cpu": 2.5, "memory": 8_000_000_000_u64, "nvidia.com/gpu": "8"},
        "commonLabels": {"app.kubernetes.io/name": "ci"}, "podLabels": {"team": "007"},
    })));
    assert_eq!(settings(&objects, "STARTLINE_LOG_LEVEL"), ["debug"]);
    assert_eq!(settings(&objects, "STARTLINE_QUOTA"), ["cpu=2.5,memory=8000000000,nvidia.com/gpu=8"]);
    let labels = &of_kind(&objects, "Deployment")[0]["spec"]["template"]["metadata"]["labels"];
    assert_eq!([&labels["app.kubernetes.io/name"], &labels["team"]], ["startline", "007"]);
    assert_eq!(objects.iter().filter(|object| object["metadata"]["labels"]["team"] == "007").count(), 0);
}

#[test]
fn the_alerts_and_the_dashboard_arrive_unchanged() {
    let Some(helm) = Helm::new() else { return };
    let objects = helm.objects(&values(json!({"alerts": {"enabled": true}, "grafanaDashboard": {"enabled": true}})));
    let file = |name| std::fs::read_to_string(Path::new(CHART).join("files").join(name)).unwrap();
    assert_eq!(
        of_kind(&objects, "PrometheusRule")[0]["spec"],
        serde_saphyr::from_str::<Value>(&file("alerts.yaml")).unwrap()
    );
    assert_eq!(of_kind(&objects, "ConfigMap")[0]["data"]["startline.json"], file("grafana-dashboard.json"));
}

#[test]
fn every_example_pool_can_be_given_in_values() {
    let Some(helm) = Helm::new() else { return };
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/pools")).unwrap();
    let specs = files.map(|file| {
        let path = file.unwrap().path();
        let pool: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path).unwrap()).unwrap();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let uses_hooks = pool["spec"]["containerMode"]["type"].as_str().is_some_and(|mode| mode != "dind");
        let namespace = if uses_hooks { &name } else { "startline-runners" };
        let pool = json!({"namespace": namespace, "createNamespace": uses_hooks, "spec": pool["spec"]});
        (name, pool)
    });
    let pools: Value = specs.collect();

    let objects = helm.objects(&values(json!({"pools": pools})));

    let rendered = of_kind(&objects, "RunnerPool");
    assert_eq!(rendered.len(), pools.as_object().unwrap().len());
    for pool in rendered {
        assert_eq!(pool["spec"], pools[pool["metadata"]["name"].as_str().unwrap()]["spec"]);
    }
}
