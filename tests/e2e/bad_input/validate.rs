//! `startline validate` as a user runs it, on what real Helm and kubectl print, and beside a real API server.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use k8s_openapi::api::core::v1::PodTemplate;
use kube::api::{Api, ApiResource, DynamicObject, PostParams};
use serde_json::{Value, json};

use crate::harness::{startline, tools};
use crate::test_env::TestEnv;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const BAD_POOL: &str = "\
apiVersion: startline.dev/v1alpha1
kind: RunnerPool
metadata: {name: linux}
spec:
  github: {url: 'https://github.com/acme'}
  idleTimeout: 5%0A
  \"a\\n::warning::\\e[2J\": 1
";

/// Returns the exit code and standard output.
fn run(command: &mut Command, input: &[u8]) -> (i32, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}

fn report(input: &[u8]) -> Value {
    let (code, output) = run(startline().args(["validate", "-", "-o", "json"]), input);
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(code, i32::from(report["passed"] == false));
    report
}

#[test]
fn each_format_gives_the_file_the_line_and_the_fix_and_keeps_the_users_text_as_text() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a,b:100%.yaml"), BAD_POOL).unwrap();
    let output = |format| {
        let (code, output) = run(startline().current_dir(&folder).args(["validate", ".", "-o", format]), b"");
        assert_eq!(code, 1);
        assert!(!output.contains('\u{1b}'), "{output}");
        output
    };
    let (cause, fix) =
        (" is not a duration such as 50ms, 90s, 2m, 1h30m or 7d", "write whole numbers with units, up to 365d");
    let message = format!("spec.idleTimeout: \"5%0A\"{cause}");
    let summary = "Failed with 2 errors and 0 warnings. Judged 1 pool in 1 file: 1 invalid.";

    let text = output("text");
    let [first, advice, _, _, last] = text.lines().collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert_eq!(first, format!("a,b:100%.yaml:6: error: default/linux: {message}"));
    assert_eq!([advice, last], [&format!("    Fix: {fix}"), summary]);

    let annotations = output("github");
    let [first, _, last] = annotations.lines().collect::<Vec<_>>()[..] else { panic!("{annotations}") };
    let properties = "title=InvalidPool,file=a%2Cb%3A100%25.yaml,line=6";
    let escaped = format!("a,b:100%25.yaml:6: default/linux: spec.idleTimeout: \"5%250A\"{cause}%0AFix: {fix}");
    assert_eq!([first, last], [&format!("::error {properties}::{escaped}"), summary]);

    let report: Value = serde_json::from_str(&output("json")).unwrap();
    let (file, pool) = ("a,b:100%.yaml", "default/linux");
    assert_eq!(report["pools"], json!([{"pool": pool, "file": file, "line": 1, "status": "invalid"}]));
    let problem = json!({
        "severity": "error", "file": file, "line": 6, "pool": pool, "reason": "InvalidPool", "message": message,
        "fix": fix,
    });
    assert_eq!(report["problems"][0], problem);
}

#[test]
fn a_pipe_that_brings_nothing_fails_and_a_closed_output_does_not_hide_a_failure() {
    assert_eq!(report(b"")["problems"][0]["message"], "standard input is empty");
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(startline().args(["validate", "absent.yaml"]).stdout(closed).status().unwrap().code(), Some(1));
}

#[test]
fn the_fixtures_and_every_example_of_the_chart_pass() {
    // The others in `fixtures` have copies of these pools, with the same names.
    let dirs = ["deliveries", "import", "pools", "recordings"].map(|dir| format!("fixtures/{dir}"));
    let (code, output) = run(startline().current_dir(ROOT).args(["validate", "fixtures/role.yaml"]).args(dirs), b"");
    assert_eq!(code, 0, "{output}");

    let Some(tools) = tools() else { return };
    let mut pools = 0;
    for example in fs::read_dir(format!("{ROOT}/charts/startline/ci")).unwrap() {
        let mut helm = Command::new(tools.join("helm"));
        helm.current_dir(ROOT).env_clear().env("KUBECONFIG", "/dev/null");
        helm.args("template startline charts/startline -n startline --include-crds -f".split(' '));
        let (code, rendered) = run(helm.arg(example.unwrap().path()), b"");
        let report = report(rendered.as_bytes());
        assert!(code == 0 && report["passed"] == true, "{report:#}");
        let judged = report["pools"].as_array().unwrap().len();
        assert_eq!(judged, rendered.matches("\nkind: RunnerPool\n").count());
        pools += judged;
    }
    assert!(pools >= 4, "{pools}");
}

#[tokio::test]
async fn it_agrees_with_the_api_server_and_passes_the_pools_that_kubectl_prints() {
    let Some(env) = TestEnv::new().await else { return };
    let passes = |mut spec: Value| {
        spec["github"]["url"] = json!("https://github.com/acme");
        let pool = json!({
            "apiVersion": "startline.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": "a"}, "spec": spec,
        });
        report(pool.to_string().as_bytes())["passed"] == true
    };
    for duration in json!(["90s", "1h30m", "0s", "0", 0, "1.5h", "2 minutes", "30m1h", "PT1M"]).as_array().unwrap() {
        let spec = json!({"idleTimeout": duration});
        assert_eq!(passes(spec.clone()), env.try_pool("a", spec).await.is_ok(), "{duration}");
    }

    let resource = ApiResource::erase::<PodTemplate>(&());
    let templates = Api::<DynamicObject>::default_namespaced_with(env.namespace.client.clone(), &resource);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    for size in ["4Gi", "4G", " 4Gi ", ".5Gi", "4.Gi", "+4k", "4e3", "Gi", "4GB", "4gi", "4K", "4 Gi", "4e", "1,5", ""]
    {
        let runner = json!({"name": "runner", "image": "a", "resources": {"limits": {"memory": size}}});
        let spec = json!({"template": {"spec": {"containers": [runner]}}});
        let answer = templates.create(&dry_run, &DynamicObject::new("a", &resource).data(spec.clone())).await;
        assert_eq!(passes(spec), answer.is_ok(), "{size:?}: {answer:?}");
    }

    env.apply_fixture("docker.yaml").await;
    for format in ["yaml", "json"] {
        let printed = env.kubectl(&["get", "runnerpools", "--show-managed-fields", "-o", format], "").await.unwrap();
        let report = report(printed.as_bytes());
        assert!(report["passed"] == true && report["pools"].as_array().unwrap().len() == 2, "{report:#}");
    }
}
