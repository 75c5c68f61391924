//! The server's certificate and key, reloaded when their files change.

use std::{
    convert::Infallible,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::model::{Diagnostic, Reason, text::decode};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const FILE_LIMIT: u64 = 1 << 20;

/// The PEM files of a certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// The last valid certificate and key.
pub struct Identity {
    files: Tls,
    current: watch::Sender<Loaded>,
}

struct Loaded {
    chain: Vec<CertificateDer<'static>>,
    acceptor: TlsAcceptor,
}

impl Identity {
    pub fn load(files: Tls) -> Result<Self, Diagnostic> {
        Ok(Self { current: watch::Sender::new(files.load()?), files })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.borrow().acceptor.clone()
    }

    /// The two files cannot change atomically, so the last valid pair stays in use while they do not match.
    pub async fn run_reloader(&self) -> Infallible {
        let mut reported = None;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let files = self.files.clone();
            let Ok(result) = tokio::task::spawn_blocking(move || files.load()).await else { continue };
            match result {
                Ok(loaded) => {
                    reported = None;
                    if loaded.chain != self.current.borrow().chain {
                        self.current.send_replace(loaded);
                        tracing::info!(file = %self.files.cert.display(), "serving a new certificate");
                    }
                }
                Err(diagnostic) if reported.as_ref() != Some(&diagnostic) => {
                    tracing::warn!("keeping the old certificate: {diagnostic}");
                    reported = Some(diagnostic);
                }
                Err(_) => {}
            }
        }
    }
}

impl Tls {
    fn load(&self) -> Result<Loaded, Diagnostic> {
        let (cert, key) = (self.cert.display(), self.key.display());
        let cert_fix = "give --tls-cert a PEM file with the server's certificate, followed by its issuers'";
        let key_fix = "give --tls-key that certificate's private key, as PEM and with no passphrase";

        // The parser's own errors are dropped, as they quote lines of the file.
        let chain =
            CertificateDer::pem_slice_iter(read(&self.cert, cert_fix)?.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = (chain.ok().filter(|chain| !chain.is_empty()))
            .ok_or_else(|| diagnostic(format!("{cert} contains no complete certificate"), cert_fix))?;
        let private = PrivateKeyDer::from_pem_slice(read(&self.key, key_fix)?.as_bytes())
            .map_err(|_| diagnostic(format!("{key} contains no complete, unencrypted private key"), key_fix))?;

        let mut config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), private))
            .map_err(|error| match error {
                rustls::Error::InconsistentKeys(_) => diagnostic(format!("{key} is not the key of {cert}"), key_fix),
                rustls::Error::InvalidCertificate(why) => diagnostic(format!("{cert} cannot be used: {why}"), cert_fix),
                other => diagnostic(format!("{key} cannot be used: {other}"), key_fix),
            })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Loaded { chain, acceptor: Arc::new(config).into() })
    }
}

fn read(path: &Path, fix: &str) -> Result<String, Diagnostic> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_LIMIT).read_to_end(&mut bytes))
        .map_err(|error| diagnostic(format!("cannot read {}: {error}", path.display()), fix))?;
    Ok(decode(&bytes).into_owned())
}

fn diagnostic(message: String, fix: &str) -> Diagnostic {
    Diagnostic::new(Reason::Unknown, message, fix)
}
