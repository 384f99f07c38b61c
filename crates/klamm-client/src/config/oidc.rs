//! Gets tokens from an identity provider, by OAuth's client credentials grant, or from a file.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::file::read_text;
use super::parsed::Parsed;
use super::security::{Oidc, Tls};
use super::tls;
use super::tokens::{Tokens, chain};

/// Less than a connection waits, so that the cause is what a user sees.
const DEADLINE: Duration = Duration::from_secs(8);
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// For a provider that does not say how long its token lasts, and the most that is believed.
const DEFAULT_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(86_400);
/// A token is replaced after this share of its life. It serves for the rest while the provider is down.
const RENEW_AFTER: f64 = 0.6;
/// After a failure, nobody asks again for this long.
const REST: Duration = Duration::from_secs(1);

struct Provider {
    request: reqwest::RequestBuilder,
    /// Its URL, without what may be secret.
    origin: String,
    state: Mutex<State>,
}

struct State {
    /// With its end.
    token: Option<(String, Instant)>,
    failure: String,
    next_ask: Instant,
}

/// `None` if there is no URL. `origin` is the property that has it.
pub(super) fn tokens(origin: &'static str, oidc: &Oidc, trust: &Tls) -> Parsed<Option<Tokens>> {
    let Some(url) = oidc.url.as_ref().map(|url| url.expose()) else { return Ok(None) };
    // As in Java, this names a file that something else keeps fresh.
    if let Some(path) = url.strip_prefix("file:") {
        let path = PathBuf::from(path.strip_prefix("//").unwrap_or(path));
        return Ok(Some(Tokens::new(origin, move || std::future::ready(read_text(&path)))));
    }
    let provider = Arc::new(Provider::new(url, oidc, trust).map_err(|why| format!("{origin}: {why}"))?);
    Ok(Some(Tokens::new(origin, move || provider.clone().token())))
}

impl Provider {
    fn new(url: &str, oidc: &Oidc, trust: &Tls) -> Parsed<Self> {
        let url = reqwest::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected an https:, http: or file: URL")?;
        let (Some(id), Some(secret)) = (&oidc.client_id, &oidc.secret) else {
            return Err("it needs a client's id and secret: clientId and clientSecret in sasl.jaas.config, or \
                        sasl.oauthbearer.client.id and .secret; for the registry, bearer.auth.client.id and .secret"
                .into());
        };
        let [id, secret] = [id, secret.expose()].map(|text| match oidc.is_encoded {
            true => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
            false => text.to_owned(),
        });
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(oidc.scope.iter().map(|it| ("scope", it)));

        let trust = Tls { keeps_system_roots: true, ..trust.clone() };
        let tls = if url.scheme() == "https" { trust.client_config("") } else { tls::unused() };
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.map_err(|error| error.to_string())?)
            // A redirect would take the secret to where nobody sent it.
            .redirect(reqwest::redirect::Policy::none())
            .timeout(DEADLINE);
        let request = (client.build().map_err(|error| chain(&error))?.post(url.clone()))
            .basic_auth(id, Some(secret))
            .header("content-type", "application/x-www-form-urlencoded")
            .header("accept", "application/json")
            .body(form.finish());
        let state = State { token: None, failure: String::new(), next_ask: Instant::now() };
        Ok(Self { request, origin: url.origin().ascii_serialization(), state: Mutex::new(state) })
    }

    async fn token(self: Arc<Self>) -> Result<String, String> {
        let state = &mut *self.state.lock().await;
        let asked = Instant::now();
        if state.next_ask <= asked {
            match self.ask().await {
                Ok((token, life)) => {
                    state.token = Some((token.clone(), asked + life));
                    state.next_ask = asked + life.mul_f64(RENEW_AFTER);
                    return Ok(token);
                }
                Err(why) => {
                    state.failure = format!("{}: {why}", self.origin);
                    state.next_ask = Instant::now() + REST.max(asked.elapsed());
                    tracing::warn!(why = state.failure, "the identity provider gave no token");
                }
            }
        }
        let token = state.token.clone().filter(|(_, end)| Instant::now() < *end);
        token.map(|(token, _)| token).ok_or_else(|| state.failure.clone())
    }

    async fn ask(&self) -> Result<(String, Duration), String> {
        let failed = |error: reqwest::Error| chain(&error.without_url());
        let request = self.request.try_clone().ok_or("the client's id or secret cannot go in a header")?;
        let mut response = request.send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(format!("its answer is over {MAX_ANSWER_BYTES} bytes"));
            }
            body.extend(chunk);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            // Only the code is quoted: a provider's prose may repeat what it was sent.
            let code = answer["error"].as_str().filter(|code| code.len() <= 40).map(|code| format!(" ({code:?})"));
            let code = code.unwrap_or_default();
            return Err(format!("it answered {}{code}; check the client's id, secret and scope", response.status()));
        }
        let token = answer["access_token"].as_str().ok_or("its answer has no access_token")?;
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        Ok((token.to_owned(), seconds.map_or(DEFAULT_LIFE, Duration::from_secs).min(LONGEST_LIFE)))
    }
}
