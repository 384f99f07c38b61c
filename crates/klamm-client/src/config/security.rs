//! The properties for TLS, SASL and the registry, as they were given.

use std::collections::BTreeMap;

use super::material::{Material, Passwords};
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
    /// MSK's listener takes a signed token through OAUTHBEARER too.
    AwsMskIam,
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
    pub(super) oidc: Oidc,
    /// For the token endpoint.
    pub(super) https_ca: Option<Material>,
    /// Whether a callback handler's class is MSK's: for the login, and for the client.
    pub(super) is_msk_login: bool,
    pub(super) is_msk_client: bool,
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

    /// An option of `sasl.jaas.config`.
    pub(super) fn option(&self, name: &str) -> Option<&str> {
        self.jaas.as_ref()?.options.get(name).map(Secret::expose)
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
    /// The other options.
    pub(super) options: BTreeMap<String, Secret>,
}

/// How to get tokens with a client's credentials.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Oidc {
    pub(super) url: Option<Secret>,
    pub(super) client_id: Option<String>,
    pub(super) secret: Option<Secret>,
    pub(super) scope: Option<String>,
    /// Whether the id and the secret are form-encoded in the header.
    pub(super) is_encoded: bool,
}

/// `bearer.auth.credentials.source`
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum TokenSource {
    #[default]
    Static,
    Issuer,
    Brokers,
}

/// The `ssl.*` properties, of the brokers or of the registry.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Tls {
    pub(super) ca: Option<Material>,
    pub(super) certificate: Option<Material>,
    pub(super) key: Option<Material>,
    /// One file with the key and the certificate.
    pub(super) keystore: Option<Material>,
    pub(super) ca_password: Option<Secret>,
    pub(super) passwords: Passwords,
    /// Whether the system's roots count beside a named CA.
    pub(super) keeps_system_roots: bool,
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
    pub(super) token_source: TokenSource,
    pub(super) oidc: Oidc,
    pub(super) logical_cluster: Option<String>,
    pub(super) identity_pool: Option<String>,
    pub(super) key_strategy: Option<String>,
    pub(super) value_strategy: Option<String>,
    pub(super) tls: Tls,
}
