//! RSA keys for GitHub Apps.

use std::sync::LazyLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::KeyPair as _;
use base64::prelude::{BASE64_STANDARD, Engine};

/// In PKCS#8, a 2048-bit RSA key follows a header of this fixed length.
const PKCS8_HEADER: usize = 26;

#[derive(Clone)]
pub struct AppKey {
    /// PEM, as GitHub offers it for download.
    pub pkcs1: String,
    /// PEM, in the format that users often convert it to.
    pub pkcs8: String,
    pub(super) public: Vec<u8>,
}

impl AppKey {
    /// One key for the whole process, because generating one is slow.
    pub fn shared() -> &'static Self {
        static KEY: LazyLock<AppKey> = LazyLock::new(AppKey::generate);
        &KEY
    }

    #[expect(clippy::expect_used, reason = "no input is involved")]
    pub fn generate() -> Self {
        let pair = KeyPair::generate(KeySize::Rsa2048).expect("an RSA key can be generated");
        let pkcs8 = pair.as_der().expect("an RSA key can be encoded");
        Self {
            pkcs1: pem("RSA PRIVATE KEY", &pkcs8.as_ref()[PKCS8_HEADER..]),
            pkcs8: pem("PRIVATE KEY", pkcs8.as_ref()),
            public: pair.public_key().as_ref().to_vec(),
        }
    }
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}
