//! From install to uninstall, using the commands in `docs/install.md` and the real image, Helm, kubelet and Traefik.
//!
//! With `FULL_TIMES=1` the upgrade happens under 50 running jobs, and `--nocapture` shows what was measured.

mod environment;
mod guide;
mod history;
mod upgrade;

use environment::{Environment, WEBHOOK_URL};
use reqwest::StatusCode;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use startline::fakes::github::{AppKey, Conclusion, Hook, Job, JobState};

use super::launcher::{RealNode, is_available};
use crate::harness::{Process, eventually, until};
use crate::setup::fake_browser;
use crate::test_env::job;

const IMAGE_LIMIT: u64 = 30 << 20;

#[tokio::test]
async fn the_guide_installs_upgrades_rotates_credentials_and_uninstalls_cleanly() {
    if super::local_control_plane().is_none() {
        if is_available() {
            // This test gets its own node, because it must start from an empty cluster.
            RealNode::start().unwrap().rerun_current_test();
        }
        return;
    }
    let env = Environment::start().await;
    let size = env.build_image().await;
    println!("MEASURED the image: {:.1} MiB", size as f64 / f64::from(1 << 20));

    history::add_storage(&env).await;
    let _metrics_server = history::start_metrics_server(&env).await;
    let app = create_app(&env).await;
    install(&env).await;
    only_the_webhook_is_reachable(&env).await;
    history::what_a_job_uses_is_recorded(&env).await;
    the_commands_follow_a_failover(&env).await;
    upgrade::under_load(&env).await;
    history::every_job_is_there_once(&env).await;
    rotate(&env, &app).await;
    a_second_release_lacks_its_secret_and_then_serves_tls(&env).await;
    uninstall(&env).await;
    assert!(size < IMAGE_LIMIT);
}

/// Returns the App's id.
async fn create_app(env: &Environment) -> String {
    let Environment { github, terminal, ca, .. } = env;
    let mut setup = Process::start(&mut terminal.shell(&format!("exec {}", guide::command("startline setup"))));
    let browser = ca.builder().redirect(Policy::none()).build().unwrap();
    let _tab = fake_browser::follow_redirect(fake_browser::confirm_with(&browser, &mut setup).await);
    setup.logs("Waiting for the installation").await;
    let app = github.apps().remove(0);
    github.route_app_hook(&app.id, &hook(env, ""));
    github.install_app(&app.id, "acme");

    assert!(setup.exit().await.success());
    assert_eq!(app.webhook_url.as_deref(), Some(WEBHOOK_URL));
    assert_eq!(serde_saphyr::from_str::<Value>(&terminal.run("cat values.yaml").await).unwrap(), guide::values());
    app.id
}

fn hook(env: &Environment, secret: &str) -> Hook {
    Hook::url(WEBHOOK_URL, secret, Some(&env.ca.pem())).unwrap()
}

async fn install(env: &Environment) {
    let terminal = &env.terminal;
    env.prepare("startline").await;
    env.write_values(&json!({}));
    let notes = terminal.run(&guide::command("helm install")).await;
    assert!(notes.contains(&guide::command("startline doctor")) && notes.contains(WEBHOOK_URL), "{notes}");
    history::connect_database(env).await;
    until("the Ingress leads to the receiver", async || post(env, "/webhook").await == Some(StatusCode::UNAUTHORIZED))
        .await;
    println!("{}", terminal.run(&guide::command("startline doctor")).await);

    let first = run_job(env).await;
    assert!(env.github.job(first).unwrap().reported_by_webhook.is_some());
    let status = terminal.json(&format!("{} -o json", guide::command("startline status"))).await;
    assert_eq!(status["pools"].as_array().unwrap().len(), 1);
    assert_eq!(
        terminal.run("kubectl get clusterroles,clusterrolebindings -l app.kubernetes.io/name -o name").await,
        "clusterrole.rbac.authorization.k8s.io/startline:startline-view\n"
    );
    for permission in ["get secrets -n startline", "list secrets -n startline-runners", "create pods -n default"] {
        let answer = terminal
            .try_run(&format!("kubectl auth can-i {permission} --as system:serviceaccount:startline:startline"))
            .await;
        assert_eq!(answer, Err("no\n".into()), "{permission}");
    }
}

async fn post(env: &Environment, path: &str) -> Option<StatusCode> {
    let request = env.ca.client().post(format!("https://ci.example.com{path}"));
    request.body("{}").send().await.ok().map(|answer| answer.status())
}

async fn only_the_webhook_is_reachable(env: &Environment) {
    for path in ["/", "/metrics", "/healthz", "/readyz", "/api/status", "/webhook/", "/webhook/..%2fmetrics"] {
        let answer = env.ca.client().get(format!("https://ci.example.com{path}")).send().await.unwrap();
        let (status, body) = (answer.status(), answer.text().await.unwrap());
        // These responses are Traefik's, which shows that the request never reached Startline.
        assert!(status == StatusCode::BAD_REQUEST || body == "404 page not found\n", "{path}: {status} {body}");
    }
}

async fn until_jobs_are(env: &Environment, jobs: &[u64], state: JobState) {
    let all_are = async || jobs.iter().all(|job| env.github.job(*job).unwrap().state == state);
    until(&format!("{} jobs are {state:?}", jobs.len()), all_are).await;
}

async fn run_job(env: &Environment) -> u64 {
    let job = env.github.queue(job("startline"));
    until_jobs_are(env, &[job], JobState::Finished(Conclusion::Success)).await;
    job
}

async fn hold_jobs(env: &Environment, count: usize) -> Vec<u64> {
    let jobs: Vec<_> = (0..count).map(|_| env.github.queue(Job::new("acme/shop", &["startline"]).held())).collect();
    until_jobs_are(env, &jobs, JobState::Running).await;
    jobs
}

async fn finish(env: &Environment, jobs: &[u64]) {
    jobs.iter().for_each(|job| assert!(env.github.finish(*job), "the job {job} had ended"));
    until_jobs_are(env, jobs, JobState::Finished(Conclusion::Success)).await;
}

async fn the_commands_follow_a_failover(env: &Environment) {
    let terminal = &env.terminal;
    let jobs = hold_jobs(env, 1).await;
    let mut dashboard = Process::start(&mut terminal.shell("exec startline dashboard -n startline --port 18081"));
    dashboard.logs("The dashboard is at").await;
    let url = format!(
        "https://github.com/acme/shop/actions/runs/{}/job/{}",
        env.github.job(jobs[0]).unwrap().run_id,
        jobs[0]
    );
    let all_see_the_job = async || {
        let parse =
            |text: Result<String, String>| serde_json::from_str::<Value>(&text.unwrap_or_default()).unwrap_or_default();
        let status = parse(terminal.try_run("startline status -n startline -o json").await);
        let why = parse(terminal.try_run(&format!("startline why -n startline {url} -o json")).await);
        let page = async { env.ca.client().get("http://127.0.0.1:18081/api/status").send().await?.text().await };
        let page = parse(page.await.map_err(|error| error.to_string()));
        status["pools"][0]["busy"] == 1 && page["pools"][0]["busy"] == 1 && why["reason"] == "Running"
    };
    until("status, why and the dashboard see the job", all_see_the_job).await;

    let holder = terminal.run("kubectl -n startline get lease startline -o 'jsonpath={.spec.holderIdentity}'").await;
    terminal.run(&format!("kubectl -n startline delete pod {}", holder.split_once('_').unwrap().0)).await;

    until("they see it through the new leader", all_see_the_job).await;
    finish(env, &jobs).await;
    terminal.run("kubectl -n startline rollout status deployment startline").await;
}

async fn rotate(env: &Environment, app: &str) {
    let Environment { github, terminal, .. } = env;
    let replicas = "kubectl -n startline get pods -o 'jsonpath={..uid} {..restartCount}'";
    let before = terminal.run(replicas).await;
    let key = AppKey::generate();
    github.add_app_key(app, &key);
    terminal.write("new.pem", &key.pkcs1);
    let old_secret =
        "$(kubectl -n startline get secret startline-github -o 'jsonpath={.data.webhook_secret}' | base64 -d)";
    terminal.run(&format!(r#"printf '%s\nsecond\n' "{old_secret}" > secrets"#)).await;

    let steps = "kubectl create secret generic startline-github --dry-run=client -o yaml \
          --from-file github_app_private_key=new.pem --from-file webhook_secret=secrets > patch.yaml
        kubectl -n startline patch secret startline-github --patch-file patch.yaml
        kubectl -n startline annotate pods --all rotated=1";
    terminal.run(steps).await;
    until("both replicas have read the new files", async || {
        let logs = terminal.try_run("kubectl -n startline logs --tail -1 -l app.kubernetes.io/name").await.unwrap();
        logs.matches("the credential changed").count() >= 2
    })
    .await;
    github.revoke_older_app_keys(app);
    github.revoke_derived_tokens();
    github.set_app_hook(app, hook(env, "second"));

    let refused = github.stats().deliveries_failed;
    let job = run_job(env).await;
    assert!(github.job(job).unwrap().reported_by_webhook.is_some());
    assert_eq!(github.stats().deliveries_failed, refused);
    assert_eq!(terminal.run(replicas).await, before);
}

async fn a_second_release_lacks_its_secret_and_then_serves_tls(env: &Environment) {
    let terminal = &env.terminal;
    terminal.run("kubectl create namespace second").await;
    env.prepare("second").await;
    env.write_values(
        &json!({"pools": null, "ingress": null, "history": null, "replicas": 1, "webhook": {"tlsSecretName": "startline-tls"}}),
    );
    // Imitates a later version of the chart, whose CRD differs from the one that the first release's Job applied.
    let later = "cp -rL charts/startline later; sed -i 's/maxItems: 50/maxItems: 60/' later/crds/*";
    terminal.run(&format!("{later}; helm install startline later -n second -f values.yaml")).await;
    let output = terminal.try_run("startline doctor -n second").await.unwrap_err();
    assert!(output.contains("startline-github") && output.contains("startline setup"), "{output}");

    let steps = "kubectl -n second create secret generic startline-github --from-literal github_token=x --from-literal webhook_secret=y
        kubectl -n second rollout status deployment startline
        kubectl -n second get service startline -o 'jsonpath={.spec.clusterIP}' > address";
    terminal.run(steps).await;
    let address = format!("{}:443", std::fs::read_to_string(terminal.path("address")).unwrap()).parse().unwrap();
    let client = env.ca.builder().resolve("ci.example.com", address).build().unwrap();
    let answer =
        eventually("the Service answers", async || client.post(WEBHOOK_URL).body("{}").send().await.ok()).await;
    assert_eq!(answer.status(), StatusCode::UNAUTHORIZED);
}

async fn uninstall(env: &Environment) {
    let Environment { github, terminal, .. } = env;
    let jobs = hold_jobs(env, 2).await;
    terminal.run(&guide::command("helm uninstall")).await;
    terminal.run("kubectl -n startline wait --for delete pods -l app.kubernetes.io/name --timeout 90s").await;
    let cleanup = format!("echo y | {}", guide::command("startline cleanup"));
    let early = terminal.try_run(&cleanup).await.unwrap_err();
    assert!(early.contains("it is running a job"), "{early}");

    finish(env, &jobs).await;
    terminal
        .run("kubectl -n startline-runners wait --for 'jsonpath={.status.phase}=Succeeded' pods --all --timeout 90s")
        .await;
    println!("{}", terminal.run(&cleanup).await);

    let kinds =
        "all,secrets,configmaps,leases,roles,rolebindings,poddisruptionbudgets,ingresses,networkpolicies,runnerpools";
    let left = format!("kubectl get {kinds} -o name -n startline; kubectl get {kinds} -o name -n startline-runners");
    let expected_leftovers =
        ["configmap/kube-root-ca.crt", "configmap/roots", "secret/startline-github", "secret/startline-tls"];
    until("nothing is left in the cluster", async || {
        terminal.run(&left).await.lines().all(|it| expected_leftovers.contains(&it))
    })
    .await;
    assert_eq!(
        terminal.run("kubectl -n startline get pvc -o 'jsonpath={..phase}{..deletionTimestamp}'").await,
        "Bound"
    );
    let stats = github.stats();
    assert_eq!((github.scale_sets().len(), stats.registrations_present, stats.open_sessions), (0, 0, 0));
    assert_eq!((stats.killed_jobs, stats.jobs_completed), (vec![], stats.jobs_created));
}
