//! Turns the `sasl.*` properties and the OAuth callback into credentials.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::Secret;
use super::security::{Mechanism, Security};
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
    callback: Callback,
    runtime: Handle,
}

#[derive(Clone)]
pub(super) struct Callback(pub(super) Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>);

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

impl OAuth {
    /// Asks for a token. The callback is the program's code, so it runs on the program's runtime, whoever calls this.
    pub async fn token(&self) -> Result<String> {
        let callback = self.callback.clone();
        let asked = join_or_abort(self.runtime.spawn(async move { Ok(callback.0().await) })).await;
        let why = match asked {
            Ok(Ok(token)) if !token.trim().is_empty() && token.trim().bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Ok(token.trim().into());
            }
            Ok(Ok(_)) => {
                "it is empty, or has spaces or control characters; give the bare token, without \"Bearer\"".into()
            }
            Ok(Err(why)) => why,
            Err(ended) => ended.to_string(),
        };
        // An identity provider's outage passes.
        Err(Error::new(ErrorKind::Authentication, format_args!("no OAuth token (Config::oauth_token): {why}"))
            .passing())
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
    pub(super) fn new(security: &Security, callback: Option<&Callback>) -> Result<Option<Self>> {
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
            None => return Err(refuse("set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")),
            Some(Mechanism::Plain) => Self::Plain,
            Some(Mechanism::ScramSha256) => Self::ScramSha256,
            Some(Mechanism::ScramSha512) => Self::ScramSha512,
            Some(Mechanism::OAuthBearer) => {
                let callback = callback.cloned().or_else(|| token_file(security)).ok_or_else(|| {
                    refuse(
                        "OAUTHBEARER and MSK's IAM need tokens, which klamm does not fetch or sign itself; give \
                         Config::oauth_token a callback, or set sasl.oauthbearer.token.endpoint.url to a file: URL",
                    )
                })?;
                let mut extensions = security.extensions.clone();
                extensions.extend(jaas.into_iter().flat_map(|login| login.extensions.clone()));
                return Ok(Some(Self::OAuthBearer(OAuth { extensions, callback, runtime: Handle::current() })));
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

/// As in Java, a `file:` URL names a file that something else keeps fresh.
fn token_file(security: &Security) -> Option<Callback> {
    let path = security.token_url.as_ref()?.expose().strip_prefix("file:")?;
    let path = PathBuf::from(path.strip_prefix("//").unwrap_or(path));
    Some(Callback(Arc::new(move || std::future::ready(super::file::read_text(&path)).boxed())))
}
