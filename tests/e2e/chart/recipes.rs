//! Runs the recipes of the manual, with the values and commands that it prints.

use std::time::Duration;

use serde_json::{Value, json};
use startline::fakes::github::Job;

use super::release::Release;
use super::{Helm, example, of_kind, values, with};
use crate::harness::until;
use crate::pods::runner_pod;
use crate::test_env::{Auth, EnvOptions, TestEnv, job};

/// One `##` section of a page.
struct Recipe(String);

impl Recipe {
    fn of(page: &str, title: &str) -> Self {
        let text = std::fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let section = text.split("\n## ").find_map(|section| section.strip_prefix(title)?.strip_prefix('\n'));
        Self(section.unwrap_or_else(|| panic!("{page} has no section {title}")).to_owned())
    }

    fn named(title: &str) -> Self {
        Self::of("recipes.md", title)
    }

    fn blocks(&self, language: &str) -> Vec<&str> {
        self.0.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
    }

    fn yaml(&self) -> Vec<Value> {
        self.blocks("yaml").into_iter().map(|block| serde_saphyr::from_str(block).unwrap()).collect()
    }
}

/// Runs `kubectl VERB` on the test's node.
async fn change_node(env: &TestEnv, verb: &str, changes: &[&str]) {
    let selector = format!("{}={}", startline::fakes::node::SERVES_LABEL, env.namespace.name);
    let exists = async || !env.kubectl(&["get", "nodes", "-l", &selector, "-oname"], "").await.unwrap().is_empty();
    until("the node has joined", exists).await;
    env.kubectl(&[&[verb, "nodes", "-l", &selector], changes].concat(), "").await.unwrap();
}

#[tokio::test]
async fn sixteen_sizes_take_under_sixty_lines_and_a_job_gets_the_one_that_it_asks_for() {
    let Some(env) = TestEnv::new().await else { return };
    let (recipe, text) = (Recipe::named("Sizes"), example("sizes-values.yaml"));
    assert!(recipe.0.contains("(../charts/startline/ci/sizes-values.yaml)"));
    assert!(text.lines().count() < 60 && text.lines().all(|line| line.len() <= 120));
    let sizes: Value = serde_saphyr::from_str(&text).unwrap();
    assert_eq!(super::drift(&recipe.yaml()[0], &sizes, ""), [""; 0], "the page quotes the file");

    change_node(&env, "label", &["kubernetes.io/arch=arm64", "karpenter.sh/capacity-type=spot"]).await;
    let _serve = env.serve().await;
    Release(&env).upgrade(&sizes, "").await.unwrap();
    let mut kinds = std::collections::BTreeSet::new();
    for name in sizes["pools"].as_object().unwrap().keys() {
        env.until_ready(name).await;
        let pool = env.pools().get(name).await.unwrap().data;
        assert!(!pool["status"].to_string().contains("Label"), "SharedLabels or LabelOverlap: {pool}");
        assert!(pool["spec"]["template"]["spec"]["containers"][0]["image"].is_string(), "not inherited: {pool}");
        kinds.insert(pool["spec"]["template"].to_string());
    }
    assert_eq!(kinds.len(), 16);

    let labels: Vec<String> = serde_json::from_value(recipe.yaml()[1]["runs-on"].clone()).unwrap();
    let held = env.github.queue(Job::new("acme/shop", &Vec::from_iter(labels.iter().map(String::as_str))).held());
    let runner = json!(runner_pod(&env, held).await.spec)["containers"][0].take();
    assert_eq!(runner["resources"]["requests"], json!({"cpu": "8", "memory": "32Gi"}));
    assert_eq!(env.github.job(held).unwrap().scale_set.unwrap(), "large-arm64-spot");
}

#[tokio::test]
async fn only_the_spot_pool_runs_on_a_spot_node_and_a_job_that_it_loses_is_run_again() {
    let Some(env) = TestEnv::new().await else { return };
    change_node(&env, "label", &["karpenter.sh/capacity-type=spot"]).await;
    change_node(&env, "taint", &["example.com/spot=true:NoSchedule"]).await;
    let _serve = env.serve().await;
    Release(&env).upgrade(&Recipe::named("Spot nodes").yaml()[0], "").await.unwrap();
    env.until_ready("builds").await;
    env.until_ready("builds-spot").await;

    env.github.queue(job("builds").of_workflow("deploy.yml"));
    let held = env.github.queue(job("builds-spot").held());
    assert_eq!(json!(runner_pod(&env, held).await.spec)["nodeSelector"]["karpenter.sh/capacity-type"], "spot");
    until("the other pool's pod is kept off the node", async || {
        json!(env.pods().await).to_string().contains("Unschedulable")
    })
    .await;

    let (runner, github) = (env.github.job(held).unwrap().runner.unwrap(), env.github.clone());
    env.github.configure(|settings| settings.signal_report_time = std::time::Duration::from_secs(1));
    env.node.on_sigterm(move |pod| github.signal_runner(pod));
    env.node.preempt(&env.namespace.name, &runner).await;
    let run = || env.github.workflow_run(env.github.job(held).unwrap().run_id).unwrap();
    until("its job runs again", async || run().jobs.get(1).is_some_and(|again| again.started_at.is_some())).await;
}

#[tokio::test]
async fn a_canary_image_gets_one_job_in_ten_until_it_is_rolled_back_or_promoted() {
    let Some(env) = TestEnv::new().await else { return };
    let (recipe, release) = (Recipe::named("A canary image"), Release(&env));
    let ([canary], [roll_out, compare, give_up]) = (&recipe.yaml()[..], &recipe.blocks("sh")[..]) else { panic!() };
    let canary = &with(canary.clone(), json!({"poolDefaults": {"spec": {"idleTimeout": "1s"}}}));
    let promoted = with(canary.clone(), json!({"pools": {"builds": {"spec": {"rollout": null}}}}));
    let before: Value = serde_json::from_str(&promoted.to_string().replace("runner:8", "runner:7")).unwrap();
    let jobs_on_new_image = async |count: usize| {
        let jobs = env.queue(count, job("builds").held());
        let mut on_new = 0;
        for job in &jobs {
            on_new += usize::from(json!(runner_pod(&env, *job).await.spec).to_string().contains("runner:8"));
        }
        env.finish(&jobs).await;
        env.until_pods(0).await;
        on_new
    };
    let _serve = env.serve().await;
    release.upgrade(&before, "").await.unwrap();
    env.until_ready("builds").await;
    assert_eq!(jobs_on_new_image(1).await, 0);
    env.until_up_to_date("builds").await;

    release.write_values(canary);
    release.run(roll_out).await.unwrap();
    // The trial runner may take a job too.
    let on_new = jobs_on_new_image(20).await;
    assert!((2..=3).contains(&on_new), "{on_new}");
    until("the status has each image's results", async || {
        let revisions: Vec<Value> = serde_json::from_str(&release.run(compare).await.unwrap()).unwrap();
        revisions.iter().any(|it| it["percent"] == 10 && it["jobsSucceeded"] == on_new && it["jobsFailed"] == 0)
    })
    .await;

    release.run(give_up).await.unwrap();
    env.until_up_to_date("builds").await;
    assert_eq!(jobs_on_new_image(10).await, 0);

    for values in [canary, &promoted] {
        release.write_values(values);
        release.run(roll_out).await.unwrap();
    }
    assert_eq!(jobs_on_new_image(3).await, 3);
}

#[tokio::test]
async fn the_external_secret_makes_the_secret_that_the_controller_mounts_with_the_files_that_it_needs() {
    let options = EnvOptions { auth: Auth::AppPkcs1, ..EnvOptions::default() };
    let (Some(helm), Some(env)) = (Helm::new(), TestEnv::with(options).await) else { return };
    let objects = helm.objects(&values(Recipe::named("External Secrets").yaml().remove(0)));
    let external = of_kind(&objects, "ExternalSecret")[0];
    let deployment = of_kind(&objects, "Deployment")[0];
    let mounted = &deployment["spec"]["template"]["spec"]["volumes"][0]["projected"]["sources"][0]["secret"];
    assert_eq!(external["spec"]["target"]["name"], mounted["name"].as_str().unwrap());
    assert_eq!(external["metadata"]["namespace"], deployment["metadata"]["namespace"]);

    std::fs::rename(env.path("credentials/default"), env.path("store")).unwrap();
    env.write_credential("github_url", &env.github.url());
    for key in external["spec"]["data"].as_array().unwrap().iter().map(|item| item["secretKey"].as_str().unwrap()) {
        env.write_credential(key, &std::fs::read_to_string(env.path("store").join(key)).unwrap());
    }
    let _serve = env.serve_linux(json!({})).await;
    env.until_succeeded(&env.queue(1, job("linux"))).await;
    until("a delivery is accepted", async || env.github.stats().deliveries_accepted > 0).await;
}

#[tokio::test]
async fn a_pool_is_renamed_under_a_stream_of_jobs_and_loses_none() {
    let Some(env) = TestEnv::new().await else { return };
    let (recipe, release) = (Recipe::named("Renaming a pool"), Release(&env));
    let ([both, renamed], [switch, remove]) = (&recipe.yaml()[..], &recipe.blocks("sh")[..]) else { panic!() };
    let _serve = env.serve().await;
    release.upgrade(&json!({"pools": {"old": both["pools"]["old"]}}), "").await.unwrap();
    env.until_ready("old").await;
    let held = env.queue(1, job("old").held());
    env.until_running(&held).await;

    let rename = async {
        release.write_values(both);
        let finish_once_drained = async {
            env.until_reason("old", "PoolDrained").await;
            env.finish(&held).await;
        };
        tokio::join!(release.run(switch), finish_once_drained).0.unwrap();
        release.write_values(renamed);
        release.run(remove).await.unwrap();
        until("the old scale set is gone", async || env.github.scale_set("old").is_none()).await;
    };
    let mut jobs = Vec::new();
    let stream = async {
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        loop {
            ticks.tick().await;
            if env.github.waiting_jobs().len() < 5 {
                jobs.push(env.github.queue(job("old")));
            }
        }
    };
    tokio::select! { () = rename => {}, () = stream => {} }

    jobs.extend([job("old"), job("new")].map(|job| env.github.queue(job)));
    env.until_succeeded(&jobs).await;
    assert_eq!(env.status("new").await["risks"], json!([]));
}

#[tokio::test]
async fn a_backup_brings_back_every_pool_with_its_scale_set_after_the_cluster_is_lost() {
    let Some(env) = TestEnv::new().await else { return };
    let (recipe, release) = (Recipe::named("Backup and restore"), Release(&env));
    let [back_up, restore] = recipe.blocks("sh")[..] else { panic!() };
    let create = "kubectl create secret generic startline-github -n startline --from-file credentials/default";
    release.run(create).await.unwrap();
    let serve = env.serve().await;
    let pools = json!({"pools": {"charted": {"spec": {"github": {"url": "https://github.com/acme"}}}}});
    release.upgrade(&pools, "").await.unwrap();
    env.apply_pool("by-hand", json!({})).await;
    let names = ["charted", "by-hand"];
    for name in names {
        env.until_ready(name).await;
    }
    let ids = || Vec::from_iter(env.github.scale_sets().into_iter().map(|set| set.id));
    let before = ids();
    std::fs::remove_file(env.path("values.yaml")).unwrap();
    release.run(back_up).await.unwrap();

    drop(serve);
    let lose = "kubectl delete -n startline --all runnerpools,deployments,configmaps,secrets,leases; rm -r credentials";
    release.run(lose).await.unwrap();
    let jobs = names.map(|name| env.github.queue(job(name)));

    release.run(restore).await.unwrap();
    let secret = env.namespace.api::<k8s_openapi::api::core::v1::Secret>().get("startline-github").await.unwrap();
    for (file, content) in secret.data.unwrap() {
        env.write_credential(&file, str::from_utf8(&content.0).unwrap());
    }
    // GitHub ends the lost controller's sessions after about 90 s. The simulation covers the wait.
    assert!(names.iter().all(|name| env.github.drop_session(name)));
    let _serve = env.serve().await;
    env.until_succeeded(&jobs).await;
    assert_eq!(ids(), before);
}

#[test]
fn the_recipes_for_security_render_as_they_are_written() {
    let Some(helm) = Helm::new() else { return };
    let mut recipes = Recipe::of("security.md", "Recipes").yaml();
    recipes.retain(|block| block.get("runs-on").is_none());
    assert!(recipes.len() >= 2);
    for recipe in recipes {
        let objects = helm.objects(&values(recipe.clone()));
        let ([pool], Some((name, wanted))) =
            (&of_kind(&objects, "RunnerPool")[..], recipe["pools"].as_object().unwrap().iter().next())
        else {
            panic!("{recipe}")
        };
        assert_eq!((&pool["metadata"]["name"], &pool["spec"]), (&json!(name), &wanted["spec"]));
        assert!(of_kind(&objects, "Namespace").iter().any(|it| it["metadata"]["name"] == wanted["namespace"]));
    }
}
