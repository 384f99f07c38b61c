//! Turns the `sasl.*` properties and the OAuth callback into credentials.

use tokio::runtime::Handle;

use super::material::Material;
use super::parsed::Parsed;
use super::security::{Mechanism, Oidc, Security, Tls};
use super::settings::Settings;
use super::tokens::Tokens;
use super::{Secret, oidc};
use crate::env::join_or_abort;
use crate::error::{Error, ErrorKind, Result};

/// How connections authenticate.
#[derive(Clone, Debug)]
pub enum Sasl {
    /// PLAIN
    Plain(Credentials),
    /// SCRAM-SHA-256
    ScramSha256(Credentials),
    /// SCRAM-SHA-512
    ScramSha512(Credentials),
    /// OAUTHBEARER
    OAuthBearer(OAuth),
}

/// A user and password.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The user.
    pub username: String,
    /// The password.
    pub password: Secret,
}

/// Where OAuth tokens come from.
#[derive(Clone, Debug)]
pub struct OAuth {
    /// Sent with each token, such as Confluent Cloud's `logicalCluster`.
    pub extensions: Vec<(String, String)>,
    tokens: Tokens,
    runtime: Handle,
}

impl OAuth {
    /// Asks for a token. That may be the program's code, so it runs on the program's runtime, whoever calls this.
    pub async fn token(&self) -> Result<String> {
        let ask = self.tokens.ask.clone();
        let asked = join_or_abort(self.runtime.spawn(async move { Ok(ask().await) })).await;
        asked.unwrap_or_else(|ended| Err(ended.to_string())).map_err(|why| {
            // An identity provider's outage passes.
            Error::new(ErrorKind::Authentication, format_args!("no OAuth token ({}): {why}", self.origin())).passing()
        })
    }

    /// The function or the property that its tokens come from.
    pub fn origin(&self) -> &'static str {
        self.tokens.origin
    }
}

impl Sasl {
    /// The mechanism's name in Kafka's handshake.
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::ScramSha256(_) => "SCRAM-SHA-256",
            Self::ScramSha512(_) => "SCRAM-SHA-512",
            Self::OAuthBearer(_) => "OAUTHBEARER",
        }
    }

    /// Must be called on the runtime that the callback is to run on.
    pub(super) fn new(settings: &Settings, callback: Option<&Tokens>) -> Result<Option<Self>> {
        let security = &settings.security;
        let refuse = |why: &str| Error::new(ErrorKind::Config, why);
        if !security.uses_sasl() {
            if callback.is_some() || security.credentials().is_some() {
                tracing::warn!(
                    "SASL credentials are not used, since security.protocol is not SASL_SSL or SASL_PLAINTEXT"
                );
            }
            return Ok(None);
        }
        let jaas = security.jaas.as_ref();
        let implied = jaas.and_then(|login| login.mechanism).or(callback.map(|_| Mechanism::OAuthBearer));
        let with = match security.mechanism.or(implied) {
            None => {
                return Err(refuse(
                    "set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM",
                ));
            }
            Some(Mechanism::Plain) => Self::Plain,
            Some(Mechanism::ScramSha256) => Self::ScramSha256,
            Some(Mechanism::ScramSha512) => Self::ScramSha512,
            Some(Mechanism::OAuthBearer | Mechanism::AwsMskIam) => {
                let tokens = tokens(settings, callback).map_err(|why| refuse(&why))?;
                let mut extensions = security.extensions.clone();
                extensions.extend(jaas.into_iter().flat_map(|login| login.extensions.clone()));
                return Ok(Some(Self::OAuthBearer(OAuth { extensions, tokens, runtime: Handle::current() })));
            }
        };
        let missing =
            || refuse("SASL needs a user and password; set sasl.username and sasl.password, or sasl.jaas.config");
        let (username, password) = security.credentials().ok_or_else(missing)?;
        if username.contains('\0') || password.expose().contains('\0') {
            return Err(refuse("sasl.username and sasl.password cannot hold a NUL character"));
        }
        Ok(Some(with(Credentials { username: username.into(), password: password.clone() })))
    }
}

/// Where the brokers' tokens come from: the program's callback, or else a URL, or else MSK's IAM.
pub(super) fn tokens(settings: &Settings, callback: Option<&Tokens>) -> Parsed<Tokens> {
    let security = &settings.security;
    if let Some(callback) = callback {
        return Ok(callback.clone());
    }
    let (oidc, trust) = endpoint(security)?;
    if let Some(tokens) = oidc::tokens("sasl.oauthbearer.token.endpoint.url", &oidc, &trust)? {
        return Ok(tokens);
    }
    let mechanisms = [security.mechanism, security.jaas.as_ref().and_then(|login| login.mechanism)];
    if mechanisms.contains(&Some(Mechanism::AwsMskIam)) || security.is_msk_login || security.is_msk_client {
        #[cfg(feature = "msk-iam")]
        return super::msk::tokens(settings);
        #[cfg(not(feature = "msk-iam"))]
        return Err(
            "MSK's IAM needs the cargo feature `msk-iam` of klamm; turn it on, or sign in Config::oauth_token".into()
        );
    }
    Err("OAUTHBEARER needs tokens; set sasl.oauthbearer.token.endpoint.url, or give Config::oauth_token a callback"
        .into())
}

/// The properties win over what `sasl.jaas.config` says, as in Java.
fn endpoint(security: &Security) -> Parsed<(Oidc, Tls)> {
    let mut oidc = security.oidc.clone();
    oidc.client_id = oidc.client_id.or(security.option("clientId").map(Into::into));
    oidc.secret = oidc.secret.or(security.option("clientSecret").map(Into::into));
    oidc.scope = oidc.scope.or(security.option("scope").map(Into::into));
    let store = Material::file(security.option("ssl.truststore.location").unwrap_or_default())?;
    let ca_password = security.option("ssl.truststore.password").map(Into::into);
    Ok((oidc, Tls { ca: security.https_ca.clone().or(store), ca_password, ..Tls::default() }))
}
