//! Turns the registry's properties into what its client needs.

use percent_encoding::percent_decode_str;

use super::security::TokenSource;
use super::tokens::{Ask, Tokens};
use super::{Settings, oidc, sasl, tls};
use crate::error::{Error, ErrorKind, Result};

/// What a registry client needs. It has no `Debug`, since it holds secrets.
#[derive(Clone)]
pub struct RegistrySettings {
    /// Base URLs, without credentials.
    pub urls: Vec<String>,
    /// A user and password.
    pub basic: Option<(String, String)>,
    /// A bearer token.
    pub bearer: Option<String>,
    /// Gives tokens that do not last.
    pub tokens: Option<Ask>,
    /// Headers for each call.
    pub headers: Vec<(&'static str, String)>,
    /// The Java class in `key.subject.name.strategy`.
    pub key_strategy: Option<String>,
    /// The Java class in `value.subject.name.strategy`.
    pub value_strategy: Option<String>,
    /// For `https` URLs.
    pub tls: rustls::ClientConfig,
}

impl RegistrySettings {
    pub(super) fn new(settings: &Settings, callback: Option<&Tokens>) -> Result<Option<Self>> {
        let registry = &settings.registry;
        let refuse = |why: &str| Error::new(ErrorKind::Config, why);
        let (mut urls, mut in_url) = (Vec::new(), None);
        for url in &registry.urls {
            let (url, credentials) = split(url.expose()).ok_or_else(|| {
                refuse("schema.registry.url: expected http://host:port or https://host:port, with an optional path")
            })?;
            urls.push(url);
            in_url = in_url.or(credentials);
        }
        if urls.is_empty() {
            return Ok(None);
        }
        let owned = |(user, password): (&str, &str)| (user.to_owned(), password.to_owned());
        let basic = if registry.inherit_sasl {
            let missing = || refuse("basic.auth.credentials.source is SASL_INHERIT, but no SASL password is set");
            let (user, password) = settings.security.credentials().ok_or_else(missing)?;
            Some(owned((user, password.expose())))
        } else {
            registry.user_info.as_ref().and_then(|info| info.expose().split_once(':')).map(owned).or(in_url)
        };
        let bearer = registry.bearer.as_ref().map(|token| token.expose().to_owned());
        let tokens = match registry.token_source {
            TokenSource::Static => None,
            TokenSource::Issuer => {
                let tokens = oidc::tokens("bearer.auth.issuer.endpoint.url", &registry.oidc, &registry.tls);
                let missing =
                    || refuse("bearer.auth.credentials.source=OAUTHBEARER needs bearer.auth.issuer.endpoint.url");
                Some(tokens.map_err(|why| refuse(&why))?.ok_or_else(missing)?)
            }
            TokenSource::Brokers => Some(sasl::tokens(settings, callback).map_err(|why| refuse(&why))?),
        };
        if basic.is_some() && (bearer.is_some() || tokens.is_some()) {
            return Err(refuse("the registry takes basic.auth.user.info or a bearer token; remove one of them"));
        }
        let security = &settings.security;
        let mut extensions = security.extensions.iter().chain(security.jaas.iter().flat_map(|login| &login.extensions));
        let inherited_pool =
            extensions.find(|(name, _)| name == "identityPoolId" && registry.token_source == TokenSource::Brokers);
        let pool = registry.identity_pool.clone().or(inherited_pool.map(|(_, pool)| pool.clone()));
        let secure = urls.iter().any(|url| url.starts_with("https:"));
        let tls = if secure { registry.tls.client_config("schema.registry.")? } else { tls::unused()? };
        let headers = [("target-sr-cluster", &registry.logical_cluster), ("confluent-identity-pool-id", &pool)];
        Ok(Some(Self {
            urls,
            basic,
            bearer,
            tokens: tokens.map(|tokens| tokens.ask),
            headers: headers.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect(),
            key_strategy: registry.key_strategy.clone(),
            value_strategy: registry.value_strategy.clone(),
            tls,
        }))
    }
}

/// Takes the `user:password@` out of a URL, so that the rest can be logged.
fn split(url: &str) -> Option<(String, Option<(String, String)>)> {
    let (scheme, rest) = url.split_once("://")?;
    let (user_info, rest) = rest.rsplit_once('@').map_or((None, rest), |(user_info, rest)| (Some(user_info), rest));
    let url = format!("{}://{rest}", scheme.to_ascii_lowercase());
    url.parse::<http::Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let credentials = user_info.map(|info| info.split_once(':').unwrap_or((info, "")));
    Some((url, credentials.map(|(user, password)| (decode(user), decode(password)))))
}
