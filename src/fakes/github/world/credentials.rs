//! Issues and verifies tokens and App JWTs.

use std::collections::BTreeMap;

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::apps::{App, Installation, Permissions};
use super::{Timer, World};
use crate::fakes::github::scope::Scope;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Personal,
    /// The installation's id, and its permissions at the time the token was issued.
    Installation(u64, Permissions),
    Registration(Scope),
    Admin(Scope),
    Queue {
        scale_set: u64,
        session: String,
    },
}

pub struct Token {
    pub grant: Grant,
    pub expires: Timestamp,
    pub classic_scopes: Option<Vec<String>>,
}

impl Token {
    /// The expiry that a personal token's owner has set, if any.
    pub fn chosen_expiry(&self) -> Option<Timestamp> {
        Some(self.expires).filter(|at| matches!(self.grant, Grant::Personal) && *at != Timestamp::MAX)
    }
}

#[derive(Default)]
pub struct Credentials {
    pub tokens: BTreeMap<String, Token>,
    pub apps: BTreeMap<String, App>,
    pub installations: BTreeMap<u64, Installation>,
}

impl Credentials {
    pub fn add_personal(&mut self, token: &str) {
        self.tokens
            .insert(token.into(), Token { grant: Grant::Personal, expires: Timestamp::MAX, classic_scopes: None });
    }
}

impl World {
    pub fn issue(&mut self, grant: Grant) -> (String, Timestamp) {
        let expires = self.after(match grant {
            Grant::Personal | Grant::Installation(..) => self.settings.installation_token_ttl,
            Grant::Registration(_) => self.settings.registration_token_ttl,
            Grant::Admin(_) => self.settings.admin_token_ttl,
            Grant::Queue { .. } => self.settings.queue_token_ttl,
        });
        let secret = format!("{:032x}", self.random.u128(..));
        let jwt = |audience: &str| {
            let header = BASE64.encode(r#"{"typ":"JWT","alg":"RS256"}"#);
            let claims = json!({"aud": audience, "nbf": self.skewed(self.now).as_second(), "exp": self.skewed(expires).as_second()});
            format!("{header}.{}.{}", BASE64.encode(claims.to_string()), BASE64.encode(&secret))
        };
        let token = match grant {
            Grant::Personal | Grant::Installation(..) => format!("ghs_{secret}.a-b_c"),
            Grant::Registration(_) => format!("AREG{}", secret.to_uppercase()),
            Grant::Admin(_) => jwt("admin"),
            Grant::Queue { .. } => jwt("queue"),
        };
        self.credentials.tokens.insert(token.clone(), Token { grant, expires, classic_scopes: None });
        self.timers.add(expires, Timer::TokenExpires(token.clone()));
        (token, expires)
    }

    pub fn grant(&self, token: &str) -> Option<&Grant> {
        self.credentials.tokens.get(token).filter(|token| self.now < token.expires).map(|token| &token.grant)
    }

    /// The App that signed `jwt`, or why it is refused.
    pub fn verify_app(&self, jwt: &str) -> Result<String, &'static str> {
        const UNREADABLE: &str = "A JSON web token could not be decoded";
        let read = |part: &str| serde_json::from_slice::<Value>(&BASE64.decode(part).ok()?).ok();
        let (signed, signature) = jwt.rsplit_once('.').ok_or(UNREADABLE)?;
        let (header, claims) = signed.split_once('.').ok_or(UNREADABLE)?;
        let (header, claims) = read(header).zip(read(claims)).ok_or(UNREADABLE)?;
        let signature = BASE64.decode(signature).map_err(|_| UNREADABLE)?;

        let issuer = claims["iss"].as_str().map_or_else(|| claims["iss"].to_string(), str::to_owned);
        let (name, app) = (self.credentials.apps.iter())
            .find(|(_, app)| issuer == app.client_id || issuer.parse() == Ok(app.id))
            .ok_or(UNREADABLE)?;
        let signed_by = |key| {
            UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(signed.as_bytes(), &signature).is_ok()
        };
        if header["alg"] != "RS256" || !app.public_keys.iter().any(signed_by) {
            return Err(UNREADABLE);
        }
        let now = self.skewed(self.clock.wall()).as_second();
        match (claims["iat"].as_i64().filter(|issued| *issued <= now), claims["exp"].as_i64()) {
            (None, _) => {
                Err("'Issued at' claim ('iat') must be an Integer representing the time that the assertion was issued")
            }
            (_, Some(expires)) if expires > now + 600 => {
                Err("'Expiration time' claim ('exp') is too far in the future")
            }
            (_, Some(expires)) if expires > now => Ok(name.clone()),
            _ => Err(
                "'Expiration time' claim ('exp') must be a numeric value representing the future time at which the assertion expires",
            ),
        }
    }
}
