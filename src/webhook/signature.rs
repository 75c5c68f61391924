//! HMAC-SHA256 over a body's exact bytes.

use std::collections::BTreeSet;

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName};
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use crate::model::{CredentialName, Signers, WebhookSecret};

pub const SIGNATURE_HEADER: HeaderName = HeaderName::from_static("x-hub-signature-256");

/// What a sender claims the body's digest to be.
#[derive(Clone, Copy)]
pub struct Signature(pub [u8; 32]);

impl Signature {
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let digits = headers.get(SIGNATURE_HEADER)?.as_bytes().strip_prefix(b"sha256=")?;
        let mut digest = [0; 32];
        hex::decode_to_slice(digits, &mut digest).ok()?;
        Some(Self(digest))
    }
}

/// Hashes a body with every secret as it arrives, so that it can be verified even if it is not kept in memory.
pub struct Verifier(Vec<(CredentialName, Hmac<Sha256>)>);

impl Verifier {
    pub fn new(secrets: &[WebhookSecret]) -> Self {
        Self(secrets.iter().filter_map(|line| Some((line.credential.clone(), keyed(&line.secret)?))).collect())
    }

    pub fn has_secret(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.iter_mut().for_each(|(_, mac)| mac.update(bytes));
    }

    /// The credentials whose secret signed the body, if any did. Compares in constant time.
    pub fn signers(self, signature: Signature) -> Option<Signers> {
        let signed =
            |(credential, mac): (_, Hmac<Sha256>)| mac.verify_slice(&signature.0).is_ok().then_some(credential);
        let signers: BTreeSet<CredentialName> = self.0.into_iter().filter_map(signed).collect();
        (!signers.is_empty()).then(|| signers.into_iter().collect())
    }
}

/// The value of `X-Hub-Signature-256` for a body, or `None` if the secret is empty.
pub fn sign(secret: &SecretString, body: &[u8]) -> Option<String> {
    Some(format!("sha256={}", hex::encode(keyed(secret)?.chain_update(body).finalize().into_bytes())))
}

/// Anyone can sign with an empty secret, so it counts as none.
fn keyed(secret: &SecretString) -> Option<Hmac<Sha256>> {
    let key = Some(secret.expose_secret()).filter(|key| !key.trim().is_empty())?;
    Hmac::new_from_slice(key.as_bytes()).ok()
}
