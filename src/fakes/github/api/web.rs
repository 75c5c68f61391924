//! The web pages on which a user creates an App from a manifest and installs it. The visitor is treated as an owner of
//! every account.

use std::collections::BTreeMap;

use axum::Router;
use axum::extract::{Form, Path, Query, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::LOCATION;
use url::Url;

use crate::fakes::github::GitHub;
use crate::fakes::github::scope::Scope;
use crate::fakes::github::world::{App, Manifest, World};

type Fields = BTreeMap<String, String>;

pub fn routes() -> Router<GitHub> {
    Router::new()
        .route("/settings/apps/new", post(propose_for_user))
        .route("/organizations/{login}/settings/apps/new", post(propose_for_organisation))
        .route("/settings/apps/manifests/{draft}", post(confirm))
        .route("/apps/{slug}/installations/new", get(offer_installation).post(install))
        .route("/github-apps/{slug}/installations/new", get(offer_installation).post(install))
}

async fn propose_for_user(
    State(github): State<GitHub>,
    Query(query): Query<Fields>,
    Form(form): Form<Fields>,
) -> Response {
    let mut world = github.world();
    match world.signed_in.clone() {
        Some(login) => world.offer_draft(&login, &query, &form),
        None => page(StatusCode::UNAUTHORIZED, "Sign in to GitHub", ""),
    }
}

async fn propose_for_organisation(
    State(github): State<GitHub>,
    Path(login): Path<String>,
    Query(query): Query<Fields>,
    Form(form): Form<Fields>,
) -> Response {
    let mut world = github.world();
    if world.is_user(&Scope::of(&login)) { missing() } else { world.offer_draft(&login, &query, &form) }
}

async fn confirm(State(github): State<GitHub>, Path(draft): Path<String>, Form(form): Form<Fields>) -> Response {
    let mut world = github.world();
    if world.draft(&draft).is_none() {
        return missing();
    }
    match world.confirm(&draft, field(&form, "name")) {
        Ok(target) => redirect(&target),
        Err(problem) => world.confirmation(&draft, problem),
    }
}

async fn offer_installation(State(github): State<GitHub>, Path(slug): Path<String>) -> Response {
    let world = github.world();
    let Some((_, app)) = world.app_by_slug(&slug) else { return missing() };
    let form = r#"<form method="post">
        <label>Only these repositories, or else all <input name="repositories"></label>
        <button>Install</button></form>"#;
    page(StatusCode::OK, &format!("Install {} on {}", app.name, app.owner), form)
}

async fn install(State(github): State<GitHub>, Path(slug): Path<String>, Form(form): Form<Fields>) -> Response {
    let mut world = github.world();
    let Some((issuer, app)) = world.app_by_slug(&slug) else { return missing() };
    let (issuer, owner, setup_url) = (issuer.clone(), app.owner.clone(), app.setup_url.clone());
    let id = world.install(&issuer, Scope::of(&owner));
    let selected: Vec<Scope> =
        field(&form, "repositories").split_whitespace().map(|name| Scope::of(&format!("{owner}/{name}"))).collect();
    if let Some(installation) = world.credentials.installations.get_mut(&id).filter(|_| !selected.is_empty()) {
        installation.repositories = Some(selected);
    }
    let Some(mut target) = setup_url.and_then(|url| Url::parse(&url).ok()) else {
        return page(StatusCode::OK, "The App is installed", "");
    };
    target.query_pairs_mut().append_pair("installation_id", &id.to_string()).append_pair("setup_action", "install");
    redirect(&target)
}

impl World {
    fn offer_draft(&mut self, owner: &str, query: &Fields, form: &Fields) -> Response {
        match Manifest::parse(field(form, "manifest")) {
            Ok(manifest) => {
                let draft = self.propose(manifest, owner, query.get("state").cloned());
                self.confirmation(&draft, "")
            }
            Err(problem) => {
                page(StatusCode::UNPROCESSABLE_ENTITY, "Invalid GitHub App configuration", &alert(&problem))
            }
        }
    }

    fn confirmation(&self, id: &str, problem: &str) -> Response {
        let Some(draft) = self.draft(id) else { return missing() };
        let (alert, name, owner) = (alert(problem), escape(&draft.manifest.name), escape(&draft.owner));
        let form = format!(
            r#"{alert}<form method="post" action="/settings/apps/manifests/{id}">
            <label>GitHub App name <input name="name" value="{name}"></label>
            <button>Create GitHub App for {owner}</button></form>"#
        );
        page(StatusCode::OK, "Create GitHub App", &form)
    }

    fn app_by_slug(&self, slug: &str) -> Option<(&String, &App)> {
        self.credentials.apps.iter().find(|(_, app)| app.slug() == slug)
    }
}

fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}

fn redirect(target: &Url) -> Response {
    (StatusCode::FOUND, [(LOCATION, target.as_str())]).into_response()
}

fn missing() -> Response {
    page(StatusCode::NOT_FOUND, "Page not found", "")
}

fn alert(problem: &str) -> String {
    if problem.is_empty() { String::new() } else { format!(r#"<p role="alert">{}</p>"#, escape(problem)) }
}

fn page(status: StatusCode, title: &str, body: &str) -> Response {
    let title = escape(title);
    let head = r#"<!doctype html><meta charset="utf-8"><link rel="icon" href="data:,">"#;
    (status, Html(format!("{head}<title>{title}</title><h1>{title}</h1>{body}"))).into_response()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;")
}
