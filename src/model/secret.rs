use secrecy::SecretString;

use super::CredentialName;

/// One line of a credential's `webhook_secret` file.
#[derive(Clone, Debug)]
pub struct WebhookSecret {
    pub credential: CredentialName,
    pub secret: SecretString,
}
