//! A private certificate authority, like that of a company with GitHub Enterprise Server.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use startline::fakes::github::Tls;

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("test-ca-{:x}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback.
    pub fn issue(&self) -> Tls {
        self.issue_for(&["127.0.0.1"])
    }

    pub fn issue_for(&self, names: &[&str]) -> Tls {
        let key = KeyPair::generate().unwrap();
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &self.0).unwrap();
        Tls { certificate: certificate.pem(), key: key.serialize_pem() }
    }

    /// A client that trusts only this CA, and opens a new connection for each request.
    pub fn client(&self) -> reqwest::Client {
        self.builder().build().unwrap()
    }

    pub fn builder(&self) -> reqwest::ClientBuilder {
        let root = reqwest::Certificate::from_pem(self.pem().as_bytes()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([root]).pool_max_idle_per_host(0)
    }
}
