//! Setup's pages. They are self-contained, so the final page still renders after the server has stopped.

use super::server::{CREATED, INSTALLED, Stage, WebServer};
use crate::{github::manifest::Manifest, model::Diagnostic};

const STEPS: [&str; 3] = ["Create the App", "Install it", "Deploy"];

/// `origin` is this server's address as the browser sees it.
pub fn render(server: &WebServer, stage: &Stage, origin: &str) -> String {
    let (owner, destination) = (escape(&server.manifest.owner), escape(&server.destination));
    match stage {
        Stage::Create { notice } => {
            let notice = notice.as_ref().map(alert).unwrap_or_default();
            page(Some(0), &format!("Create a GitHub App for {owner}"), &(notice + &create_form(server, origin)))
        }
        Stage::Redeem(_) | Stage::Store => {
            let body =
                r#"<meta http-equiv="refresh" content="1"><p>This is taking longer than usual. See the terminal.</p>"#;
            page(Some(0), "Storing the App's key", body)
        }
        Stage::Install { app, page: link, hint } => {
            let hint = hint.as_ref().map(|hint| format!(r#"<div role="alert"><p>{}</p></div>"#, escape(hint)));
            let (hint, link, advice) =
                (hint.unwrap_or_default(), escape(link), escape(&install_advice(&server.manifest)));
            let body = format!(
                r#"{hint}<p>The App's key is stored in {destination}.</p><p>{advice}</p>
                <a class="button" href="{link}">Install on GitHub</a>"#
            );
            page(Some(1), &format!("Install {} on {owner}", escape(app)), &body)
        }
        Stage::Done { app } => {
            let body = format!(
                "<p>Its key is in {destination}.</p>
                <p>Go back to the terminal, which has the install command and a first pool. You can close this tab.</p>"
            );
            page(Some(2), &format!("{} is installed", escape(app)), &body)
        }
        Stage::Failed(diagnostic) => page(None, "Setup has stopped", &alert(diagnostic)),
    }
}

pub fn error_page(diagnostic: &Diagnostic) -> String {
    page(None, "Wrong address", &alert(diagnostic))
}

pub fn install_advice(manifest: &Manifest) -> String {
    match manifest.repository() {
        Some(repository) => format!("Select {repository}, and any other repository that will have a pool."),
        None => "Choose all repositories, or at least those whose jobs will run here.".into(),
    }
}

fn create_form(server: &WebServer, origin: &str) -> String {
    let WebServer { manifest, destination, state, .. } = server;
    let rows = manifest.permissions().map(|permission| {
        format!("<tr><th>{}</th><td>{}</td><td>{}</td></tr>", permission.title, permission.level, permission.purpose)
    });
    let webhook = match &manifest.webhook {
        Some(url) => format!("It sends the event Workflow job to <code>{}</code>.", escape(url.as_str())),
        None => "It sends no webhooks: Startline will ask GitHub for jobs, and needs no inbound port.".into(),
    };
    let json = manifest.json(&format!("{origin}{CREATED}"), &format!("{origin}{INSTALLED}")).to_string();
    format!(
        r#"<p>The App is private, and may do only this:</p><table>{rows}</table>
        <p>{webhook}</p><p>Its key will be stored in {destination}.</p>
        <form method="post" action="{action}"><input type="hidden" name="manifest" value="{json}">
        <button class="button" autofocus>Continue on GitHub</button></form>
        <p class="faint">Be signed in to {host} as {who}{owner}. You can change the App's name there.</p>"#,
        rows = rows.concat(),
        destination = escape(destination),
        action = escape(&manifest.form_action(state)),
        json = escape(&json),
        host = escape(manifest.account.host()),
        who = if manifest.owner_is_user { "" } else { "an owner of " },
        owner = escape(&manifest.owner),
    )
}

fn alert(diagnostic: &Diagnostic) -> String {
    let mut message = diagnostic.message.trim_end_matches('.').to_owned();
    if let Some(first) = message.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    format!(r#"<div role="alert"><p>{}.</p><p><b>Fix:</b> {}</p></div>"#, escape(&message), escape(&diagnostic.fix))
}

/// `title` and `body` must already be escaped.
fn page(step: Option<usize>, title: &str, body: &str) -> String {
    let item = |(number, name)| match step {
        Some(step) if step == number => format!(r#"<li aria-current="step">{name}</li>"#),
        Some(_) => format!("<li>{name}</li>"),
        None => String::new(),
    };
    let steps: String = STEPS.into_iter().enumerate().map(item).collect();
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8">
        <meta name="viewport" content="width=device-width, initial-scale=1">
        <title>{title} · Startline</title><link rel="icon" href="data:,"><style>{style}</style>
        <header><b>Startline setup</b><ol>{steps}</ol></header><main><h1>{title}</h1>{body}</main></html>"#,
        style = include_str!("style.css"),
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
