//! Performs the browser's steps in plain HTTP, for tests that must pause between two of them.

use reqwest::{Client, Response, Url, redirect};

use super::workstation::address;
use crate::harness::{Background, Process};

pub fn client() -> Client {
    Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none()).build().unwrap()
}

/// Confirms the App at GitHub, and returns the address that GitHub sends the browser back to.
pub async fn confirm(setup: &mut Process) -> Url {
    confirm_with(&client(), setup).await
}

/// Like [`confirm`], with the given client, which must not follow redirects.
pub async fn confirm_with(client: &Client, setup: &mut Process) -> Url {
    let start: Url = address(setup).await.parse().unwrap();
    let start_page = client.get(start.clone()).send().await.unwrap().text().await.unwrap();
    let confirmation = submit(client, &start, &start_page, "manifest", None).await;
    let (github, page) = (confirmation.url().clone(), confirmation.text().await.unwrap());
    let confirmed = submit(client, &github, &page, "name", Some(format!("App {}", fastrand::u32(..)))).await;
    location(&confirmed)
}

/// Installs the App on every repository, and returns the address that GitHub sends the browser back to.
pub async fn install(page: &str) -> Url {
    location(&post(&client(), page.parse().unwrap(), "repositories", "").await)
}

/// Follows GitHub's redirect back to setup in the background, like a tab that is left loading.
pub fn follow_redirect(address: Url) -> Background {
    Background::run(async { drop(client().get(address).send().await) })
}

/// Sends the page's form, which has one field.
async fn submit(client: &Client, at: &Url, page: &str, field: &str, value: Option<String>) -> Response {
    let attribute = |name: &str| {
        let text = page.split(&format!(" {name}=\"")).nth(1).unwrap_or_else(|| panic!("no {name} in {page}"));
        text.split('"').next().unwrap().replace("&quot;", "\"").replace("&amp;", "&")
    };
    post(client, at.join(&attribute("action")).unwrap(), field, &value.unwrap_or_else(|| attribute("value"))).await
}

fn location(answer: &Response) -> Url {
    answer.headers()["location"].to_str().unwrap().parse().unwrap()
}

async fn post(client: &Client, to: Url, field: &str, value: &str) -> Response {
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair(field, value).finish();
    let request = client.post(to);
    request.header("content-type", "application/x-www-form-urlencoded").body(form).send().await.unwrap()
}
