//! Two replicas, each behind the real oauth2-proxy with the chart's flags. The steps are in `tests/browser/sign-in.cjs`.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::job_url;
use crate::chart::Helm;
use crate::harness::{Process, browse, free_address, tools, until};
use crate::test_env::{Serve, TestEnv, job};

const HOST: &str = "builds.example.com";
/// The tests put their own provider in its place.
const PROVIDER: &str = "https://id.example.com";

#[tokio::test]
async fn only_a_member_of_the_github_organisation_sees_a_job_through_a_follower_and_a_failover() {
    sign_in(json!({"github": {"org": "acme", "url": PROVIDER}})).await;
}

#[tokio::test]
async fn only_a_member_of_the_oidc_group_sees_a_job_through_a_follower_and_a_failover() {
    sign_in(json!({"oidc": {"issuerUrl": PROVIDER, "groups": ["acme"]}})).await;
}

async fn sign_in(mut sign_in: Value) {
    let (Some(env), Some(helm)) = (TestEnv::new().await, Helm::new()) else { return };
    json_patch::merge(&mut sign_in, &json!({"enabled": true, "secretName": "sign-in"}));
    let values = json!({"image": {"repository": "startline"}, "dashboard": {"host": HOST, "signIn": sign_in}});
    let deployment = helm.objects(&values.to_string()).into_iter().find(|it| it["kind"] == "Deployment").unwrap();
    let containers = &deployment["spec"]["template"]["spec"]["containers"];
    let url = containers[0]["env"].as_array().unwrap().iter().find(|it| it["name"] == "STARTLINE_CONSOLE_URL").unwrap();

    let replica = async |pod: &str| {
        let mut command = env.command();
        command.env("HOSTNAME", pod).env("STARTLINE_LEASE_DURATION", "45s");
        let serve = Serve::start(command.env("STARTLINE_CONSOLE_URL", url["value"].as_str().unwrap())).await;
        until("the replica is ready", async || serve.ops("/readyz").await.0.is_success()).await;
        serve
    };
    let [mut leader, mut follower] = [replica("first").await, replica("second").await];
    env.deliver_to(&follower);
    env.apply_pool("linux", json!({})).await;
    env.until_ready("linux").await;
    let jobs = env.queue(1, job("linux").named("compile <img src=x>").held());
    env.until_running(&jobs).await;

    let (addresses, tls) = ([(); 3].map(|()| free_address()), env.ca.issue_for(&[HOST]));
    let settings = json!({
        "ports": addresses.map(|address| address.port()), "cert": tls.certificate, "key": tls.key,
        "client": {"id": "dashboard", "secret": "of the test"}, "jobPath": job_url(&env, jobs[0]).replace(&env.github.url(), ""),
    });
    let mut browser = browse(&tools().unwrap(), "sign-in.cjs", "", &settings.to_string());
    browser.logs("awaits the proxies").await;
    let _proxies = [(&leader, addresses[1]), (&follower, addresses[2])].map(|(serve, address)| {
        let args = containers[1]["args"].as_array().unwrap().iter().map(|arg| {
            let arg = arg.as_str().unwrap().replace(PROVIDER, &format!("http://{}", addresses[0]));
            arg.replace("http://127.0.0.1:8081", &serve.address("console")).replace("[::]:4180", &address.to_string())
        });
        let mut proxy = Command::new(tools().unwrap().join("oauth2-proxy"));
        proxy.args(args).env_clear().env("OAUTH2_PROXY_COOKIE_SECRET", "c".repeat(32));
        Process::start(
            proxy.env("OAUTH2_PROXY_CLIENT_ID", "dashboard").env("OAUTH2_PROXY_CLIENT_SECRET", "of the test"),
        )
    });

    browser.logs("awaits a failover").await;
    leader.signal(Signal::TERM);
    follower.logs(r#""message":"leading""#).await;
    env.finish(&jobs).await;
    assert!(browser.exit().await.success());
}
