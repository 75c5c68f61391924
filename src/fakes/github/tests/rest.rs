use jsonwebtoken::{Algorithm, EncodingKey, Header};

use super::*;

const RUNNERS: &str = "orgs/acme/actions/runners";

/// `issued` and `expires` are in seconds from now.
fn jwt(github: &GitHub, pem: &str, issued: i64, expires: i64) -> String {
    jwt_of("42", github, pem, issued, expires)
}

pub fn jwt_of(app: &str, github: &GitHub, pem: &str, issued: i64, expires: i64) -> String {
    let now = github.world().now.as_second();
    let claims = json!({"iss": app, "iat": now + issued, "exp": now + expires});
    let key = EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap();
    format!("Bearer {}", jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &key).unwrap())
}

#[tokio::test(start_paused = true)]
async fn an_app_jwt_needs_the_apps_key_and_valid_times() {
    let (github, key) = (github(), AppKey::shared());
    github.add_app_key("42", key);
    github.install_app("42", "acme");
    let find = async |jwt: String| rest(&github, "GET", "repos/acme/web/installation", &jwt).await.status;
    assert_eq!(find(jwt(&github, &key.pkcs1, -60, 480)).await, 200);
    assert_eq!(find(jwt(&github, &key.pkcs8, -60, 480)).await, 200);
    for (issued, expires) in [(5, 480), (-60, 601), (-60, 0)] {
        assert_eq!(find(jwt(&github, &key.pkcs1, issued, expires)).await, 401);
    }
    assert_eq!(find(jwt(&github, &AppKey::generate().pkcs1, -60, 480)).await, 401);
    github.revoke_app_key("42", key);
    assert_eq!(find(jwt(&github, &key.pkcs1, -60, 480)).await, 401);
}

#[tokio::test(start_paused = true)]
async fn an_installation_token_reaches_its_account_for_an_hour() {
    let (github, key) = (github(), AppKey::shared());
    github.add_app_key("42", key);
    let path = format!("app/installations/{}/access_tokens", github.install_app("42", "acme"));
    let reply = rest(&github, "POST", &path, &jwt(&github, &key.pkcs1, -60, 480)).await;
    assert_eq!((reply.status, &*reply.string("expires_at")), (201, "2026-01-05T10:00:00Z"));
    let token = format!("Bearer {}", reply.string("token"));
    for (scope, status) in [("orgs/ACME", 200), ("repos/acme/web", 200), ("orgs/other", 404), ("enterprises/acme", 403)]
    {
        assert_eq!(rest(&github, "GET", &format!("{scope}/actions/runners"), &token).await.status, status, "{scope}");
    }
    sleep(secs(3600)).await;
    assert_eq!(rest(&github, "GET", RUNNERS, &token).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn github_com_answers_on_its_api_host_only() {
    let github = GitHub::new("https://github.com", Clock::system(), 1);
    github.add_token("ghp_test");
    for (base, status) in [("api.github.com", 200), ("github.com/api/v3", 404), ("api.github.com/api/v3", 404)] {
        let url = format!("https://{base}/{RUNNERS}");
        assert_eq!(send(&github, "GET", &url, &[("authorization", TOKEN)], Value::Null).await.status, status, "{base}");
    }
}

#[tokio::test(start_paused = true)]
async fn runners_come_in_pages_of_at_most_a_hundred() {
    let github = github();
    (0..130).for_each(|number| _ = github.add_plain_runner("acme", &format!("r{number}"), &["x"]));
    let first = rest(&github, "GET", &format!("{RUNNERS}?per_page=500"), TOKEN).await;
    assert_eq!((first.json["runners"].as_array().unwrap().len(), &first.json["total_count"]), (100, &json!(130)));
    let next = first.headers["link"].to_str().unwrap().split(['<', '>']).nth(1).unwrap();
    let second = send(&github, "GET", next, &[("authorization", TOKEN)], Value::Null).await;
    assert_eq!((&second.json["runners"][0]["name"], second.headers.get("link")), (&json!("r100"), None));
    assert_eq!(rest(&github, "GET", &format!("{RUNNERS}/"), TOKEN).await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_applies_until_its_reset_and_a_304_is_free() {
    let github = github();
    github.consume_rate_limit(4998);
    let first = rest(&github, "GET", RUNNERS, TOKEN).await;
    let headers = [("authorization", TOKEN), ("if-none-match", first.headers["etag"].to_str().unwrap())];
    let again = async || {
        let reply = send(&github, "GET", &format!("{URL}/api/v3/{RUNNERS}"), &headers, Value::Null).await;
        (reply.status, reply.headers["x-ratelimit-remaining"].to_str().unwrap().parse::<u32>().unwrap())
    };
    assert_eq!(again().await, (304, 1));
    github.add_plain_runner("acme", "new", &["x"]);
    assert_eq!([again().await, again().await], [(200, 0), (403, 0)]);
    sleep(secs(3600)).await;
    assert_eq!(again().await, (200, 4999));
    assert_eq!((github.stats().rest_calls(), github.stats().service_calls()), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn groups_are_listed_by_the_repositories_they_admit() {
    let github = github();
    github.set_group(Group::named("web").only(&["acme/web"]));
    for (repository, count) in [("web", 2), ("api", 1)] {
        let path = format!("orgs/acme/actions/runner-groups?visible_to_repository={repository}");
        assert_eq!(rest(&github, "GET", &path, TOKEN).await.json["total_count"], count);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_is_found_under_its_own_repository_and_waits_a_day_at_most() {
    let github = github();
    let id = github.queue(job().gated());
    let get = async |repository| rest(&github, "GET", &format!("repos/{repository}/actions/jobs/{id}"), TOKEN).await;
    assert_eq!((get("acme/api").await.status, &*get("acme/web").await.string("status")), (404, "waiting"));
    github.approve(id);
    assert_eq!(get("acme/web").await.string("status"), "queued");
    sleep(secs(24 * 3600 + 1)).await;
    assert_eq!(get("acme/web").await.string("conclusion"), "cancelled");
}

#[tokio::test]
async fn it_serves_https_with_a_given_certificate() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let github = GitHub::new(URL, Clock::system(), 1);
    github.add_token("ghp_test");
    let tls = Tls { certificate: issued.cert.pem(), key: issued.signing_key.serialize_pem() };
    let _server = github.serve(Some(tls)).await.unwrap();
    let root = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let request = || client.get(format!("{}/api/v3/{RUNNERS}", github.url())).header("authorization", TOKEN);
    assert_eq!(request().send().await.unwrap().status(), 403, "there is no User-Agent");
    assert_eq!(request().header("user-agent", "test").send().await.unwrap().status(), 200);
}
