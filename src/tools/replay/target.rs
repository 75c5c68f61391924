//! The receiver that deliveries are sent to.

use std::{fmt, path::Path, time::Duration};

use http::{StatusCode, header};
use reqwest::{Client, redirect::Policy};
use url::Url;

use super::{diagnostic, message::Message};
use crate::{
    model::{
        Diagnostic,
        text::{decode, plain},
    },
    webhook::client::{cause, client_for, redact_url},
};

/// The same as GitHub's own delivery timeout.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Target {
    client: Client,
    url: Url,
}

pub struct Response {
    status: StatusCode,
    text: String,
}

impl Target {
    pub fn new(url: Url, ca_file: Option<&Path>) -> Result<Self, Diagnostic> {
        // GitHub does not follow redirects either.
        Ok(Self { client: client_for(&url, ca_file, Policy::none)?, url })
    }

    pub(super) async fn send(&self, message: &Message) -> Result<Response, Diagnostic> {
        let request = self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let request = message.headers().iter().fold(request, |request, (name, value)| request.header(*name, value));
        let sent = request.body(message.body.clone()).timeout(DELIVERY_TIMEOUT).send().await;
        let mut response = sent.map_err(|error| self.unreachable(&cause(&error)))?;

        // A receiver's answer is one line, so the first chunk is all that is worth reading.
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        let status = response.status();
        let text = match plain(&decode(&start), 200) {
            _ if matches!(status.as_u16(), 404 | 405) => {
                "no receiver is there; --to needs the controller's --listen port and the path /webhook".into()
            }
            text if text.is_empty() => status.canonical_reason().unwrap_or_default().into(),
            text => text,
        };
        Ok(Response { status, text })
    }

    fn unreachable(&self, cause: &str) -> Diagnostic {
        let fix = match cause.contains("certificate") {
            true => "pass --ca-file with the CA that signed its certificate, and use a host name that it lists",
            false => "start the controller or forward its webhook port, and check the scheme and port in --to",
        };
        diagnostic(format!("cannot reach {self}: {cause}"), fix)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&redact_url(&self.url))
    }
}

impl Response {
    pub fn is_accepted(&self) -> bool {
        self.status.is_success()
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.status.as_u16(), self.text)
    }
}
