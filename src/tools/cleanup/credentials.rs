//! The GitHub credentials to clean up with.

use std::path::Path;

use crate::{
    cluster::Cluster,
    github::Credentials,
    model::{Diagnostic, Reason},
};

/// Reads `secrets`, each given as `SECRET` or `CREDENTIAL=SECRET`, or else `dir`. Secrets win because they come from a
/// flag, while the directory may come from the environment.
pub async fn load_credentials(
    cluster: &Cluster,
    namespace: &str,
    secrets: &[String],
    dir: Option<&Path>,
) -> Result<Credentials, Diagnostic> {
    let unusable = |message: &str, fix| Diagnostic::new(Reason::CredentialsRejected, message, fix);
    if secrets.is_empty() {
        let missing = || unusable("there is no credential to ask GitHub with", "pass --credentials or --secret");
        return Credentials::open(dir.ok_or_else(missing)?);
    }
    let mut read = Vec::new();
    for secret in secrets {
        let (credential, secret) = secret.split_once('=').unwrap_or(("default", secret));
        let files = cluster.read_secret_files(namespace, secret).await.map_err(|error| {
            let message = format!("cannot read the Secret {namespace}/{secret}: {error}");
            unusable(&message, "give the controller's namespace with -n, and a Secret there that you may read")
        })?;
        read.push((credential.into(), files));
    }
    Ok(Credentials::from_secrets(read))
}
