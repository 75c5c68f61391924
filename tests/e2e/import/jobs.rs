//! Every imported pool passes the API server's strict validation, and runs a job.
//!
//! `STARTLINE_TEST_IMPORTS` may name another folder that is laid out like `fixtures/import`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use regex::Regex;
use serde_json::{Value, json};
use startline::fakes::github::{Group, Job};

use super::{fixtures, import_folder, sorted_entries};
use crate::harness::ControlPlane;
use crate::installation::{Installation, Serve, Setup, TOKEN, rules};

#[tokio::test]
async fn jobs_run_on_imported_pools() {
    let Some(plane) = ControlPlane::shared().await else { return };
    let root = std::env::var_os("STARTLINE_TEST_IMPORTS").map_or_else(fixtures, PathBuf::from);
    futures::stream::iter(sorted_entries(&root))
        .for_each_concurrent(4, async |folder| run_jobs(plane, &folder).await)
        .await;
}

async fn run_jobs(plane: &ControlPlane, folder: &Path) {
    let site = Installation::on(plane, Setup::default()).await;
    // The pools get a namespace apart from the controller's, as the Kubernetes modes demand.
    let controller = plane.namespace().await.service_account("importer", rules()).await;
    site.namespace.grant("importer", &controller, rules()).await;

    let output = import_folder(folder, &["--namespace", &site.namespace.name]);
    assert!(output.status.success(), "{folder:?}: {}", String::from_utf8_lossy(&output.stderr));
    let pools = fill_placeholders(&String::from_utf8(output.stdout).unwrap());
    let strictly = ["apply", "--validate=strict", "-f", "-"];
    site.kubectl(&[&strictly[..], &["--dry-run=server"]].concat(), &pools)
        .await
        .unwrap_or_else(|error| panic!("{folder:?}: {error}"));

    let mut pools: Vec<Value> = serde_saphyr::from_multiple(&pools).unwrap();
    for pool in &mut pools {
        provide(&site, &mut pool["spec"]).await;
        fit_stand_in_node(&mut pool["spec"]);
        site.kubectl(&strictly, &pool.to_string()).await.unwrap();
    }
    let mut command = site.command();
    command.env("KUBECONFIG", controller.kubeconfig()).args(["--namespace", &site.namespace.name]);
    let _serve = Serve::start(&mut command).await;
    for pool in &pools {
        let name = pool["metadata"]["name"].as_str().unwrap();
        site.until_ready(name).await;
        site.until_succeeded(&site.queue(1, job_for(pool))).await;
        println!("a job ran on {name}, from {}", folder.display());
    }
}

fn fill_placeholders(pools: &str) -> String {
    let url = Regex::new(r#"(?m)^(    url: )"\$[^/\n]*"$"#).unwrap().replace_all(pools, "${1}https://github.com/acme");
    Regex::new(r"\$\{[^{}]+\}").unwrap().replace_all(&url, "1").into_owned()
}

/// What the report tells the user to provide, with the stand-in in the place of GitHub.
async fn provide(site: &Installation, spec: &mut Value) {
    let url: url::Url = spec["github"]["url"].as_str().unwrap().parse().unwrap();
    spec["github"]["url"] = json!(site.github.url() + &url.path().to_lowercase());
    if let Some(name) = spec["github"]["credentials"].as_str() {
        site.write(&format!("credentials/{name}/github_token"), TOKEN);
        site.write(&format!("credentials/{name}/github_url"), &site.github.url());
    }
    if let Some(group) = spec["github"]["runnerGroup"].as_str() {
        site.github.set_group(Group::named(group));
    }
    if let Some(name) = spec["template"]["spec"]["serviceAccountName"].as_str().filter(|name| *name != "default") {
        site.namespace.apply::<ServiceAccount>(json!({"metadata": {"name": name}})).await;
    }
}

/// The stand-in node has no labels, devices or disks, and the cluster has no classes.
fn fit_stand_in_node(spec: &mut Value) {
    let mut disks: Vec<Value> =
        spec["caches"].as_array().into_iter().flatten().map(|cache| json!({"name": cache["name"]})).collect();
    spec.as_object_mut().unwrap().remove("caches");
    if spec["containerMode"]["type"] == "kubernetes" {
        spec["containerMode"].as_object_mut().unwrap().remove("workVolumeClaim");
        disks.push(json!({"name": "work"}));
    }
    let pod = &mut spec["template"]["spec"];
    let mut volumes = pod["volumes"].as_array().cloned().unwrap_or_default();
    disks.retain(|disk| volumes.iter().all(|volume| volume["name"] != disk["name"]));
    volumes.extend(disks);
    pod["volumes"] = json!(volumes);
    drop_needs(spec);
}

fn drop_needs(value: &mut Value) {
    let needs = "nodeSelector nodeAffinity nodeName runtimeClassName priorityClassName schedulerName resourceClaims \
                 claims persistentVolumeClaim ephemeral";
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_needs),
        Value::Object(fields) => {
            fields.retain(|key, _| !needs.split(' ').any(|need| need == key));
            for (key, field) in fields {
                match (key.as_str(), field) {
                    ("requests" | "limits", Value::Object(amounts)) => amounts.retain(|name, _| !name.contains('/')),
                    ("topologyKey", field) => *field = json!("kubernetes.io/hostname"),
                    (_, field) => drop_needs(field),
                }
            }
        }
        _ => {}
    }
}

/// Names the scale set as workflows did, and every label.
fn job_for(pool: &Value) -> Job {
    let github = &pool["spec"]["github"];
    let name = github["scaleSetName"].as_str().or(pool["metadata"]["name"].as_str());
    let labels = pool["spec"]["labels"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let repository = match github["url"].as_str().unwrap().split('/').skip(3).collect::<Vec<_>>()[..] {
        ["enterprises", _] => "acme/shop".to_owned(),
        [owner, name] => format!("{owner}/{name}"),
        ref owner => format!("{}/shop", owner[0]),
    };
    let job =
        Job::new(&repository, &name.into_iter().chain(labels).collect::<Vec<_>>()).lasting(Duration::from_millis(100));
    github["runnerGroup"].as_str().map_or(job.clone(), |group| job.in_group(group))
}
