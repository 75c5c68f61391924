//! Volumes that outlive runners.

use serde_json::json;

use super::on_node;
use super::runners::{DIND_IMAGE, NESTED_CONTAINER, output_of, queue, runner_of, storage_class, template};
use crate::installation::Installation;

/// Runs one job to its end, and gives its runner's name and what it printed.
async fn run_job(site: &Installation) -> (String, Vec<String>) {
    let job = queue(site, "linux");
    let seen = (runner_of(site, job).await, output_of(site, job).await);
    site.finish(&[job]).await;
    site.assert_nothing_left().await;
    seen
}

#[tokio::test]
async fn a_file_that_one_job_writes_to_a_cache_is_read_by_the_next_under_a_new_name() {
    let Some(site) = on_node().await else { return };
    // With a volume to spare, a second claim would bind too, and be empty.
    let caches = json!([{"name": "tools", "claim": {"storageClassName": storage_class(&site, 2).await}}]);
    let mut template = template(&site, "hostname >>/tools/visitors; cat /tools/visitors");
    template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "tools", "mountPath": "/tools"}]);
    let _serve = site.serve_linux(json!({"caches": caches, "template": template})).await;

    let (first, _) = run_job(&site).await;
    let (second, visitors) = run_job(&site).await;

    assert_ne!(first, second);
    assert_eq!(visitors, [first, second]);
}

#[tokio::test]
async fn an_image_that_one_job_makes_is_there_for_the_next_through_the_cache_named_docker() {
    let Some(site) = on_node().await else { return };
    let _serve = site
        .serve_linux(json!({
            "containerMode": {"type": "dind", "image": DIND_IMAGE},
            "caches": [{"name": "docker", "claim": {"storageClassName": storage_class(&site, 2).await}}],
            "template": template(&site, &format!("docker images --format {{{{.Repository}}}}; {NESTED_CONTAINER}")),
        }))
        .await;

    assert_eq!(run_job(&site).await.1, ["inside"]);
    assert_eq!(run_job(&site).await.1, ["nested", "inside"]);
}
