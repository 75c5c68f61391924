//! An installation's whole life, by the commands of `docs/install.md`: the real image, Helm, kubelet and Traefik.
//!
//! With `FULL_TIMES=1` the upgrade happens under 50 running jobs, and `--nocapture` shows what was measured.

mod guide;
mod upgrade;
mod world;

use reqwest::StatusCode;
use reqwest::redirect::Policy;
use serde_json::{Value, json};
use startline::fakes::github::{AppKey, Conclusion, Hook, Job, JobState};
use world::{WEBHOOK_URL, World};

use super::launcher::{RealNode, is_available};
use crate::harness::{Process, eventually, until};
use crate::installation::job;
use crate::setup::visitor;

const IMAGE_LIMIT: u64 = 30 << 20;

#[tokio::test]
async fn the_guide_leads_from_nothing_through_an_upgrade_and_a_rotation_to_nothing_left() {
    if super::plane().is_none() {
        if is_available() {
            // A node of its own, on which nothing is installed yet.
            RealNode::start().unwrap().run_twin();
        }
        return;
    }
    let world = World::start().await;
    let size = world.build_image().await;
    println!("MEASURED the image: {:.1} MiB", size as f64 / f64::from(1 << 20));

    let app = create_app(&world).await;
    install(&world).await;
    only_the_webhook_is_reachable(&world).await;
    the_commands_follow_a_failover(&world).await;
    upgrade::under_load(&world).await;
    rotate(&world, &app).await;
    a_second_release_lacks_its_secret_and_then_serves_tls(&world).await;
    uninstall(&world).await;
    assert!(size < IMAGE_LIMIT);
}

/// Gives the App's id.
async fn create_app(world: &World) -> String {
    let World { github, terminal, authority, .. } = world;
    let mut setup = Process::start(&mut terminal.shell(&format!("exec {}", guide::command("startline setup"))));
    let browser = authority.builder().redirect(Policy::none()).build().unwrap();
    let _returning = visitor::come_back(visitor::confirm_with(&browser, &mut setup).await);
    setup.logs("Waiting for the installation").await;
    let app = github.apps().remove(0);
    github.route_app_hook(&app.id, &hook(world, ""));
    github.install_app(&app.id, "acme");

    assert!(setup.exit().await.success());
    assert_eq!(app.webhook_url.as_deref(), Some(WEBHOOK_URL));
    assert_eq!(serde_saphyr::from_str::<Value>(&terminal.run("cat values.yaml").await).unwrap(), guide::values());
    app.id
}

fn hook(world: &World, secret: &str) -> Hook {
    Hook::url(WEBHOOK_URL, secret, Some(&world.authority.pem())).unwrap()
}

async fn install(world: &World) {
    let terminal = &world.terminal;
    world.prepare("startline").await;
    world.write_values(&json!({}));
    let notes = terminal.run(&guide::command("helm install")).await;
    assert!(notes.contains(&guide::command("startline doctor")) && notes.contains(WEBHOOK_URL), "{notes}");
    until("the Ingress leads to the receiver", async || {
        post(world, "/webhook").await == Some(StatusCode::UNAUTHORIZED)
    })
    .await;
    println!("{}", terminal.run(&guide::command("startline doctor")).await);

    let first = run_job(world).await;
    assert!(world.github.job(first).unwrap().reported_by_webhook.is_some());
    assert!(terminal.run(&guide::command("startline status")).await.contains("linux"));
    assert_eq!(
        terminal.run("kubectl get clusterroles,clusterrolebindings -l app.kubernetes.io/name -o name").await,
        ""
    );
    for right in ["get secrets -n startline", "list secrets -n startline-runners", "create pods -n default"] {
        let answer = terminal
            .attempt(&format!("kubectl auth can-i {right} --as system:serviceaccount:startline:startline"))
            .await;
        assert_eq!(answer, Err("no\n".into()), "{right}");
    }
}

async fn post(world: &World, path: &str) -> Option<StatusCode> {
    let request = world.authority.client().post(format!("https://ci.example.com{path}"));
    request.body("{}").send().await.ok().map(|answer| answer.status())
}

async fn only_the_webhook_is_reachable(world: &World) {
    for path in ["/", "/metrics", "/healthz", "/readyz", "/api/status", "/webhook/", "/webhook/..%2fmetrics"] {
        let answer = world.authority.client().get(format!("https://ci.example.com{path}")).send().await.unwrap();
        let (status, body) = (answer.status(), answer.text().await.unwrap());
        // In Traefik's own words, so the request never reached us.
        assert!(status == StatusCode::BAD_REQUEST || body == "404 page not found\n", "{path}: {status} {body}");
    }
}

async fn until_jobs_are(world: &World, jobs: &[u64], state: JobState) {
    let all_are = async || jobs.iter().all(|job| world.github.job(*job).unwrap().state == state);
    until(&format!("{} jobs are {state:?}", jobs.len()), all_are).await;
}

async fn run_job(world: &World) -> u64 {
    let job = world.github.queue(job("linux"));
    until_jobs_are(world, &[job], JobState::Finished(Conclusion::Success)).await;
    job
}

async fn hold_jobs(world: &World, count: usize) -> Vec<u64> {
    let jobs: Vec<_> = (0..count).map(|_| world.github.queue(Job::new("acme/shop", &["linux"]).held())).collect();
    until_jobs_are(world, &jobs, JobState::Running).await;
    jobs
}

async fn finish(world: &World, jobs: &[u64]) {
    jobs.iter().for_each(|job| assert!(world.github.finish(*job), "the job {job} had ended"));
    until_jobs_are(world, jobs, JobState::Finished(Conclusion::Success)).await;
}

async fn the_commands_follow_a_failover(world: &World) {
    let terminal = &world.terminal;
    let jobs = hold_jobs(world, 1).await;
    let mut dashboard = Process::start(&mut terminal.shell("exec startline dashboard -n startline --port 18081"));
    dashboard.logs("The dashboard is at").await;
    let url = format!(
        "https://github.com/acme/shop/actions/runs/{}/job/{}",
        world.github.job(jobs[0]).unwrap().run_id,
        jobs[0]
    );
    let all_see_the_job = async || {
        let parse =
            |text: Result<String, String>| serde_json::from_str::<Value>(&text.unwrap_or_default()).unwrap_or_default();
        let status = parse(terminal.attempt("startline status -n startline -o json").await);
        let why = parse(terminal.attempt(&format!("startline why -n startline {url} -o json")).await);
        let page =
            async { world.authority.client().get("http://127.0.0.1:18081/api/status").send().await?.text().await };
        let page = parse(page.await.map_err(|error| error.to_string()));
        status["pools"][0]["busy"] == 1 && page["pools"][0]["busy"] == 1 && why["reason"] == "Running"
    };
    until("status, why and the dashboard see the job", all_see_the_job).await;

    let holder = terminal.run("kubectl -n startline get lease startline -o 'jsonpath={.spec.holderIdentity}'").await;
    terminal.run(&format!("kubectl -n startline delete pod {}", holder.split_once('_').unwrap().0)).await;

    until("they see it through the new leader", all_see_the_job).await;
    finish(world, &jobs).await;
    terminal.run("kubectl -n startline rollout status deployment startline").await;
}

async fn rotate(world: &World, app: &str) {
    let World { github, terminal, .. } = world;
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
        let logs = terminal.attempt("kubectl -n startline logs --tail -1 -l app.kubernetes.io/name").await.unwrap();
        logs.matches("the credential changed").count() >= 2
    })
    .await;
    github.revoke_older_app_keys(app);
    github.revoke_derived_tokens();
    github.set_app_hook(app, hook(world, "second"));

    let refused = github.ledger().deliveries_failed;
    let job = run_job(world).await;
    assert!(github.job(job).unwrap().reported_by_webhook.is_some());
    assert_eq!(github.ledger().deliveries_failed, refused);
    assert_eq!(terminal.run(replicas).await, before);
}

async fn a_second_release_lacks_its_secret_and_then_serves_tls(world: &World) {
    let terminal = &world.terminal;
    terminal.run("kubectl create namespace second").await;
    world.prepare("second").await;
    world.write_values(
        &json!({"pools": null, "ingress": null, "replicas": 1, "webhook": {"tlsSecretName": "startline-tls"}}),
    );
    // As of a later version, whose definition differs from the one that the first release's Job applied.
    let later = "cp -rL charts/startline later; sed -i 's/maxItems: 50/maxItems: 60/' later/crds/*";
    terminal.run(&format!("{later}; helm install startline later -n second -f values.yaml")).await;
    let said = terminal.attempt("startline doctor -n second").await.unwrap_err();
    assert!(said.contains("startline-github") && said.contains("startline setup"), "{said}");

    let steps = "kubectl -n second create secret generic startline-github --from-literal github_token=x --from-literal webhook_secret=y
        kubectl -n second rollout status deployment startline
        kubectl -n second get service startline -o 'jsonpath={.spec.clusterIP}' > address";
    terminal.run(steps).await;
    let address = format!("{}:443", std::fs::read_to_string(terminal.path("address")).unwrap()).parse().unwrap();
    let client = world.authority.builder().resolve("ci.example.com", address).build().unwrap();
    let answer =
        eventually("the Service answers", async || client.post(WEBHOOK_URL).body("{}").send().await.ok()).await;
    assert_eq!(answer.status(), StatusCode::UNAUTHORIZED);
}

async fn uninstall(world: &World) {
    let World { github, terminal, .. } = world;
    let jobs = hold_jobs(world, 2).await;
    terminal.run(&guide::command("helm uninstall")).await;
    terminal.run("kubectl -n startline wait --for delete pods -l app.kubernetes.io/name --timeout 90s").await;
    let cleanup = format!("echo y | {}", guide::command("startline cleanup"));
    let early = terminal.attempt(&cleanup).await.unwrap_err();
    assert!(early.contains("it is running a job"), "{early}");

    finish(world, &jobs).await;
    terminal
        .run("kubectl -n startline-runners wait --for 'jsonpath={.status.phase}=Succeeded' pods --all --timeout 90s")
        .await;
    println!("{}", terminal.run(&cleanup).await);

    let kinds = "all,secrets,configmaps,leases,roles,rolebindings,poddisruptionbudgets,ingresses,runnerpools";
    let left = format!("kubectl get {kinds} -o name -n startline; kubectl get {kinds} -o name -n startline-runners");
    let not_ours = ["configmap/kube-root-ca.crt", "configmap/roots", "secret/startline-github", "secret/startline-tls"];
    until("nothing is left in the cluster", async || {
        terminal.run(&left).await.lines().all(|it| not_ours.contains(&it))
    })
    .await;
    let ledger = github.ledger();
    assert_eq!((github.scale_sets().len(), ledger.registrations_present, ledger.open_sessions), (0, 0, 0));
    assert_eq!((ledger.killed_jobs, ledger.jobs_completed), (vec![], ledger.jobs_created));
}
