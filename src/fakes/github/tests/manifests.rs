use super::rest::jwt_of;
use super::*;

fn manifest() -> Value {
    json!({
        "name": "Runners",
        "url": "https://ci.example",
        "redirect_url": "http://127.0.0.1:1/created",
        "setup_url": "http://127.0.0.1:1/installed",
        "hook_attributes": {"url": "https://ci.example/webhook"},
        "default_events": ["workflow_job"],
        "default_permissions": {"actions": "read"},
    })
}

async fn submit(github: &GitHub, path: &str, fields: &[(&str, &str)]) -> (u16, String) {
    let form = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = Request::post(format!("{URL}{path}")).header("content-type", "application/x-www-form-urlencoded");
    let service = TowerToHyperService::new(github.router());
    let (head, body) = service.call(request.body(Body::from(form)).unwrap()).await.unwrap().into_parts();
    let page = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let text = head.headers.get("location").map_or(&page[..], |target| target.as_bytes());
    (head.status.as_u16(), String::from_utf8_lossy(text).into())
}

async fn propose(github: &GitHub, manifest: &Value) -> (u16, String) {
    submit(github, "/organizations/acme/settings/apps/new?state=s", &[("manifest", &manifest.to_string())]).await
}

/// The path at which the confirmed manifest is converted.
async fn confirmed(github: &GitHub) -> String {
    let (_, page) = propose(github, &manifest()).await;
    let action = page.split("action=\"").nth(1).unwrap().split('"').next().unwrap();
    let (status, target) = submit(github, action, &[("name", "Our Runners")]).await;
    let code = target.strip_prefix("http://127.0.0.1:1/created?code=").and_then(|rest| rest.strip_suffix("&state=s"));
    format!("app-manifests/{}/conversions", code.unwrap_or_else(|| panic!("{status} {target}")))
}

#[tokio::test(start_paused = true)]
async fn a_code_is_exchanged_once_for_an_app_that_can_be_installed() {
    let github = github();
    let conversion = confirmed(&github).await;
    let app = rest(&github, "POST", &conversion, "").await;
    assert_eq!((app.status, rest(&github, "POST", &conversion, "").await.status), (201, 404));
    assert_eq!(app.string("html_url"), format!("{URL}/github-apps/our-runners"));

    let jwt = jwt_of(&app.string("client_id"), &github, &app.string("pem"), -60, 480);
    assert_eq!(rest(&github, "GET", "orgs/acme/installation", &jwt).await.status, 404);
    let (_, target) = submit(&github, "/github-apps/our-runners/installations/new", &[]).await;
    let found = rest(&github, "GET", "orgs/acme/installation", &jwt).await.json;
    assert_eq!(target, format!("http://127.0.0.1:1/installed?installation_id={}&setup_action=install", found["id"]));
    assert_eq!(found["permissions"], json!({"actions": "read", "metadata": "read"}));
}

#[tokio::test(start_paused = true)]
async fn a_code_lasts_an_hour() {
    let github = github();
    let conversion = confirmed(&github).await;
    sleep(secs(3600)).await;
    assert_eq!(rest(&github, "POST", &conversion, "").await.status, 404);
}

#[tokio::test(start_paused = true)]
async fn a_manifest_is_refused_for_what_github_refuses() {
    for (key, value, problem) in [
        ("hook_attributes", Value::Null, "Hook url cannot be blank"),
        ("hook_attributes", json!({"active": false}), "url"),
        ("hook_attributes", json!({"url": "http://localhost/", "active": false}), "public Internet"),
        ("default_permissions", json!({"metadata": "read"}), "not supported by permissions: workflow_job"),
        ("default_events", json!(["installation"]), "Default events unsupported: installation"),
    ] {
        let mut manifest = manifest();
        manifest[key] = value;
        let (status, page) = propose(&github(), &manifest).await;
        assert!(status == 422 && page.contains(problem), "{page}");
    }
}
