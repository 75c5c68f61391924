//! Jobs that run containers: through Docker, and as pods.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, EvictParams};
use serde_json::{Value, json};

use super::runners::{
    BUSYBOX_IMAGE, DIND_IMAGE, NESTED_CONTAINER, output_of, queue, runner_of, step, storage_class, template, until_busy,
};
use super::{enter, install, on_node};
use crate::harness::{ControlPlane, until};
use crate::installation::{Installation, Serve, rules};

#[tokio::test]
async fn a_job_runs_a_nested_container_that_sees_its_work_folder_and_the_externals() {
    let Some(site) = on_node().await else { return };
    // The daemon looks both paths up in its own container.
    let steps = format!(
        "{NESTED_CONTAINER}
        echo checked-out >_work/file
        docker run --rm -v $PWD/_work:/work -v $PWD/externals:/externals nested \
            /bin/busybox cat /work/file /externals/node"
    );
    let mode = json!({"type": "dind", "image": DIND_IMAGE});
    let _serve = site.serve_linux(json!({"containerMode": mode, "template": template(&site, &steps)})).await;

    let job = queue(&site, "linux");
    assert_eq!(output_of(&site, job).await, ["inside", "checked-out"]);

    site.finish(&[job]).await;
    site.assert_nothing_left().await;
}
