//! SASL: the first authentication, and each renewal on the same socket (KIP-368).

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::time::Instant;

use super::link::Link;
use crate::config::{Credentials, OAuth, Sasl};
use crate::env::Env;
use crate::error::{Error, ErrorKind, Result};

/// RFC 7677 asks for the first as the least. Brokers allow 16,384; a false count must not buy minutes of hashing.
const SCRAM_ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=65_536;

/// A session is renewed after this share of its lifetime, give or take the jitter.
const RENEW_AFTER: f64 = 0.65;

/// Authenticates, and says when to do so again if the broker limits the session.
pub(super) async fn authenticate(link: &mut Link, sasl: &Sasl, env: &Env) -> Result<Option<Instant>> {
    let last = match sasl {
        Sasl::Plain(user) => plain(link, user).await,
        Sasl::ScramSha256(user) | Sasl::ScramSha512(user) => scram(link, sasl.mechanism(), user).await,
        Sasl::OAuthBearer(oauth) => bearer(link, oauth).await,
    };
    let last = last.map_err(|error| match (error.code(), sasl) {
        (Some(ResponseError::SaslAuthenticationFailed), Sasl::OAuthBearer(oauth)) => {
            error.adding(format_args!("check the token that {} gives, and its rights", oauth.origin()))
        }
        (Some(ResponseError::SaslAuthenticationFailed), _) => {
            error.adding("check sasl.username and sasl.password (or sasl.jaas.config), and sasl.mechanism")
        }
        _ => error,
    })?;
    let lifetime = u64::try_from(last.session_lifetime_ms).ok().filter(|&millis| millis > 0).map(Duration::from_millis);
    Ok(lifetime.and_then(|lifetime| Instant::now().checked_add(env.jitter(lifetime.mul_f64(RENEW_AFTER)))))
}

async fn handshake(link: &mut Link, mechanism: &'static str) -> Result<()> {
    let answer = link.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into())).await?;
    Error::check(answer.error_code, format_args!("authenticate with {mechanism}")).map_err(|error| match error.code() {
        Some(ResponseError::UnsupportedSaslMechanism) => {
            error.adding(format_args!("set sasl.mechanism to one of {:?}", answer.mechanisms))
        }
        _ => error.adding("this listener does not use SASL, so check security.protocol and the port"),
    })
}

async fn exchange(link: &mut Link, message: impl Into<Bytes>) -> Result<SaslAuthenticateResponse> {
    let answer = link.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into())).await?;
    Error::check(answer.error_code, "authenticate").map_err(|error| error.quoting(answer.error_message.as_deref()))?;
    Ok(answer)
}

async fn plain(link: &mut Link, user: &Credentials) -> Result<SaslAuthenticateResponse> {
    handshake(link, "PLAIN").await?;
    exchange(link, format!("\0{}\0{}", user.username, user.password.expose())).await
}

async fn bearer(link: &mut Link, oauth: &OAuth) -> Result<SaslAuthenticateResponse> {
    let token = oauth.token().await?;
    handshake(link, "OAUTHBEARER").await?;
    let extensions: String = oauth.extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
    let answer = exchange(link, format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await?;
    if answer.auth_bytes.is_empty() {
        return Ok(answer);
    }
    // RFC 7628 sends a refusal as a challenge.
    let refusal = Error::broker(ResponseError::SaslAuthenticationFailed, "authenticate");
    Err(refusal.quoting(Some(&String::from_utf8_lossy(&answer.auth_bytes))))
}

async fn scram(link: &mut Link, mechanism: &'static str, user: &Credentials) -> Result<SaslAuthenticateResponse> {
    fn failed(why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Authentication, format_args!("SCRAM failed: {why}"))
    }
    handshake(link, mechanism).await?;
    let config = SASLConfig::with_credentials(None, user.username.clone(), user.password.expose().into());
    let name = Mechname::parse(mechanism.as_bytes()).map_err(failed)?;
    let mut session = SASLClient::new(config.map_err(failed)?).start_suggested(&[name]).map_err(failed)?;
    let mut first = Vec::new();
    session.step(None, &mut first).map_err(failed)?;

    let challenge = exchange(link, first).await?.auth_bytes;
    let text = String::from_utf8_lossy(&challenge);
    let iterations = text.split(',').find_map(|field| field.strip_prefix("i=")?.parse().ok());
    if !iterations.is_some_and(|count| SCRAM_ITERATIONS.contains(&count)) {
        return Err(failed(format_args!("the broker's iteration count is not within {SCRAM_ITERATIONS:?}")));
    }
    // Hashing the password takes long enough to delay other connections' heartbeats.
    let hashing = tokio::task::spawn_blocking(move || {
        let mut proof = Vec::new();
        session.step(Some(&challenge), &mut proof).map_err(failed).map(|_| (session, proof))
    });
    let (mut session, proof) = hashing.await.map_err(failed)??;

    let answer = exchange(link, proof).await?;
    let unproved = |_| failed("the broker did not prove that it knows the password");
    session.step(Some(&answer.auth_bytes), &mut Vec::new()).map_err(unproved)?;
    Ok(answer)
}
