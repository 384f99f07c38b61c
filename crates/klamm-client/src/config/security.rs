//! The properties for TLS, SASL and the registry, as they were given.

use super::pem::Pem;
use super::secret::Secret;

/// `security.protocol`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Protocol {
    #[default]
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

/// `sasl.mechanism`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
    OAuthBearer,
}

/// How brokers are reached. `Cluster::sasl` has the credentials.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    pub(super) protocol: Protocol,
    pub(super) tls: Tls,
    pub(super) mechanism: Option<Mechanism>,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) jaas: Option<Login>,
    pub(super) token_url: Option<Secret>,
    pub(super) extensions: Vec<(String, String)>,
}

impl Security {
    /// Whether connections are encrypted.
    pub fn uses_tls(&self) -> bool {
        matches!(self.protocol, Protocol::Ssl | Protocol::SaslSsl)
    }

    /// Whether connections authenticate with SASL.
    pub fn uses_sasl(&self) -> bool {
        matches!(self.protocol, Protocol::SaslPlaintext | Protocol::SaslSsl)
    }

    /// Whether they do neither.
    pub fn is_plaintext(&self) -> bool {
        self.protocol == Protocol::Plaintext
    }

    /// The user and password. librdkafka's properties win over `sasl.jaas.config`.
    pub(super) fn credentials(&self) -> Option<(&str, &Secret)> {
        let jaas = self.jaas.as_ref();
        let username = self.username.as_ref().or(jaas.and_then(|login| login.username.as_ref()))?;
        Some((username, self.password.as_ref().or(jaas.and_then(|login| login.password.as_ref()))?))
    }
}

/// What `sasl.jaas.config` says.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Login {
    /// The mechanism, if the login module serves only one.
    pub(super) mechanism: Option<Mechanism>,
    pub(super) username: Option<String>,
    pub(super) password: Option<Secret>,
    pub(super) extensions: Vec<(String, String)>,
}

/// The `ssl.*` properties, of the brokers or of the registry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tls {
    pub(super) ca: Option<Pem>,
    pub(super) certificate: Option<Pem>,
    pub(super) key: Option<Pem>,
    /// One file with the key and the certificate.
    pub(super) keystore: Option<Pem>,
    pub(super) any_host_name: bool,
    pub(super) only_tls13: bool,
}

/// How the schema registry is reached.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    /// They may hold a password.
    pub(super) urls: Vec<Secret>,
    pub(super) user_info: Option<Secret>,
    pub(super) inherit_sasl: bool,
    pub(super) bearer: Option<Secret>,
    pub(super) logical_cluster: Option<String>,
    pub(super) identity_pool: Option<String>,
    pub(super) key_strategy: Option<String>,
    pub(super) value_strategy: Option<String>,
    pub(super) tls: Tls,
}
