//! The dashboard's files. A job's GitHub path, put after the dashboard's address, opens that job.

use axum::{Router, response::IntoResponse, routing::get};
use http::{StatusCode, Uri, header};

use super::Question;

const PAGE: &str = include_str!("dashboard/index.html");
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/address.js", SCRIPT, include_str!("dashboard/address.js")),
    ("/answer.js", SCRIPT, include_str!("dashboard/answer.js")),
    ("/chart.js", SCRIPT, include_str!("dashboard/chart.js")),
    ("/console.js", SCRIPT, include_str!("dashboard/console.js")),
    ("/dom.js", SCRIPT, include_str!("dashboard/dom.js")),
    ("/finished.js", SCRIPT, include_str!("dashboard/finished.js")),
    ("/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/now.js", SCRIPT, include_str!("dashboard/now.js")),
    ("/pools.js", SCRIPT, include_str!("dashboard/pools.js")),
    ("/trends.js", SCRIPT, include_str!("dashboard/trends.js")),
    ("/words.js", SCRIPT, include_str!("dashboard/words.js")),
];

pub(super) fn routes() -> Router {
    let page = async |uri: Uri| match is_page(uri.path()) {
        true => ([(header::CONTENT_TYPE, "text/html; charset=utf-8")], PAGE).into_response(),
        false => (StatusCode::NOT_FOUND, "There is no such page. A job is at /OWNER/REPO/actions/runs/RUN/job/JOB.\n")
            .into_response(),
    };
    FILES.iter().fold(Router::new().fallback(get(page)), |router, &(path, kind, body)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], body)))
    })
}

/// No path of the API has the form of a job's. A pull request's checks name the job in their query.
pub(super) fn is_page(path: &str) -> bool {
    path == "/" || format!("https://github.com{path}?check_run_id=1").parse::<Question>().is_ok()
}
