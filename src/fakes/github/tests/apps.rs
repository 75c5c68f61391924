use http::StatusCode;
use jiff::SignedDuration;

use super::rest::jwt_of;
use super::*;

const REGISTER: &str = "orgs/acme/actions/runners/registration-token";

/// App 42, installed on `acme`.
fn installed() -> (GitHub, u64) {
    let github = github();
    github.add_app_key("42", AppKey::shared());
    let installation = github.install_app("42", "acme");
    (github, installation)
}

async fn as_app(github: &GitHub, method: &str, path: &str) -> Reply {
    rest(github, method, path, &jwt_of("42", github, &AppKey::shared().pkcs1, -60, 480)).await
}

async fn mint(github: &GitHub, installation: u64) -> String {
    let reply = as_app(github, "POST", &format!("app/installations/{installation}/access_tokens")).await;
    format!("Bearer {}", reply.string("token"))
}

async fn deliveries(github: &GitHub) -> Vec<Value> {
    settle().await;
    as_app(github, "GET", "app/hook/deliveries").await.json.as_array().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn a_token_has_only_the_permissions_accepted_before_it_was_issued() {
    let (github, id) = installed();
    github.set_installation_permissions(id, &[("organization_self_hosted_runners", "read")]);
    assert_eq!(as_app(&github, "GET", "app").await.json["permissions"]["organization_self_hosted_runners"], "write");
    let early = mint(&github, id).await;
    assert_eq!(rest(&github, "GET", "orgs/acme/actions/runners", &early).await.status, 200);
    assert_eq!(rest(&github, "GET", "repos/acme/web/actions/runners", &early).await.status, 403);

    github.set_app_permissions("42", &[("organization_self_hosted_runners", "write")]);
    let refusal = rest(&github, "POST", REGISTER, &early).await;
    assert_eq!(refusal.headers["x-accepted-github-permissions"], "organization_self_hosted_runners=write");
    assert_eq!(rest(&github, "POST", REGISTER, &mint(&github, id).await).await.status, 201);
}

#[tokio::test(start_paused = true)]
async fn a_suspended_installation_is_listed_and_can_do_nothing() {
    let (github, id) = installed();
    let token = mint(&github, id).await;
    github.set_suspended(id, true);
    assert_eq!(as_app(&github, "GET", "app/installations").await.json[0]["suspended_at"], "2026-01-05T09:00:00Z");
    assert_eq!(as_app(&github, "POST", &format!("app/installations/{id}/access_tokens")).await.status, 403);
    assert_eq!(rest(&github, "POST", REGISTER, &token).await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn an_app_gets_events_only_for_jobs_that_its_installation_allows() {
    let (github, id) = installed();
    assert_eq!(as_app(&github, "GET", "app/hook/config").await.status, 404);
    github.set_app_hook("42", Hook::unreachable("https://ci.example/webhook", "secret"));
    assert_eq!(as_app(&github, "GET", "app/hook/config").await.json["url"], "https://ci.example/webhook");
    let received = async |repository| {
        github.queue(Job::new(repository, &["linux"]));
        deliveries(&github).await.len()
    };
    github.select_repositories(id, &["acme/web"]);
    assert_eq!([received("acme/web").await, received("acme/api").await], [1, 1]);
    github.set_app_events("42", &[]);
    assert_eq!(received("acme/web").await, 1);
}

#[tokio::test(start_paused = true)]
async fn deliveries_are_listed_newest_first_with_their_results() {
    let (github, id) = installed();
    github.set_app_hook("42", Hook::unreachable("https://ci.example/webhook", "secret"));
    github.queue(job());
    settle().await;
    for status in [StatusCode::UNAUTHORIZED, StatusCode::ACCEPTED] {
        github.route_app_hook("42", &Hook::function("", move |_| async move { status }));
        assert_eq!(github.redeliver_failures("42"), 1);
        settle().await;
    }
    assert_eq!(github.redeliver_failures("42"), 0);
    let listed = deliveries(&github).await;
    let summary: Value =
        listed.iter().map(|one| json!([one["status"], one["status_code"], one["redelivery"]])).collect();
    let expected = json!([
        ["OK", 202, true],
        ["Invalid HTTP Response: 401", 401, true],
        ["failed to connect to host", 502, false]
    ]);
    assert_eq!(summary, expected);
    assert!(listed.iter().all(|one| one["guid"] == listed[0]["guid"] && one["installation_id"] == id));

    let first = as_app(&github, "GET", "app/hook/deliveries?per_page=2").await;
    let next = first.headers["link"].to_str().unwrap().split(['<', '>']).nth(1).unwrap();
    let second = as_app(&github, "GET", next.split_once("/api/v3/").unwrap().1).await;
    assert_eq!((second.json, second.headers.get("link")), (json!([listed[2]]), None));
}

#[tokio::test(start_paused = true)]
async fn a_skewed_clock_shows_in_the_date_and_refuses_a_jwt() {
    let (github, _) = installed();
    for (minutes, date, status) in [(5, "09:05", 200), (9, "09:09", 401), (-2, "08:58", 401)] {
        github.configure(|settings| settings.clock_skew = Some(SignedDuration::from_mins(minutes)));
        let reply = as_app(&github, "GET", "app").await;
        assert_eq!(reply.headers["date"], format!("Mon, 05 Jan 2026 {date}:00 GMT"));
        assert_eq!(reply.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_classic_tokens_scopes_and_expiry_are_reported_and_enforced() {
    let github = github();
    github.set_token_scopes("ghp_test", &["repo", "workflow"]);
    github.set_token_expiry("ghp_test", "2026-01-05T10:00:00Z".parse().unwrap());
    let reply = rest(&github, "GET", "repos/acme/web/actions/runners", TOKEN).await;
    assert_eq!(reply.headers["x-oauth-scopes"], "repo, workflow");
    assert_eq!(reply.headers["github-authentication-token-expiration"], "2026-01-05 10:00:00 UTC");
    assert_eq!((reply.status, rest(&github, "POST", REGISTER, TOKEN).await.status), (200, 403));
    sleep(secs(3600)).await;
    assert_eq!(rest(&github, "GET", "rate_limit", TOKEN).await.status, 401);
}
