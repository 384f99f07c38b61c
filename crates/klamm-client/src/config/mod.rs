//! How to reach a cluster and a registry, in Kafka's own property names.

mod address;
mod file;
mod foreign;
mod jaas;
#[cfg(feature = "keystores")]
mod jks;
#[cfg(feature = "keystores")]
mod locked;
mod lookup;
mod material;
#[cfg(feature = "msk-iam")]
mod msk;
mod oidc;
mod parsed;
mod properties;
mod registry;
mod sasl;
mod secret;
mod security;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod tokens;
#[cfg(not(feature = "keystores"))]
mod unlocked;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use futures_util::FutureExt;

pub use self::address::Address;
use self::lookup::Outcome;
pub use self::registry::RegistrySettings;
pub use self::sasl::{Credentials, OAuth, Sasl};
pub use self::secret::Secret;
pub use self::security::Security;
pub use self::settings::{Assignor, Engine, GroupProtocol, OffsetReset, Settings};
use self::tokens::Tokens;
pub use crate::batch::Compression;
use crate::env::Env;
use crate::error::{Error, ErrorKind, Result};

/// How to reach Kafka and the schema registry. `Debug` shows no secret.
///
/// Properties have the names that Java's client and librdkafka give them; `docs/configuration.md` lists them all.
/// The error of each method prints what to change, and `?` turns it into a `klamm::Error`.
#[derive(Clone, Debug)]
pub struct Config {
    settings: Arc<Settings>,
    oauth: Option<Tokens>,
    env: Env,
}

impl Config {
    /// Starts from the defaults, with brokers given as `host:port,host:port`.
    pub fn new(bootstrap: impl AsRef<str>) -> Self {
        let settings = Settings { bootstrap: value::servers(bootstrap.as_ref()), ..Settings::default() };
        Self { settings: Arc::new(settings), oauth: None, env: Env::default() }
    }

    /// Reads `KAFKA_BOOTSTRAP_SERVERS`, `SCHEMA_REGISTRY_URL`, and each property as `KAFKA_` and its name in capitals.
    ///
    /// Other variables, such as the `KAFKA_PORT` that Kubernetes sets, are passed over.
    pub fn from_env() -> Result<Self> {
        let config = Self::new("").with_variables(std::env::vars_os())?;
        Address::bootstrap(&config.settings.bootstrap)?;
        Ok(config)
    }

    /// Reads a `client.properties` file, as written for Java's client or for librdkafka.
    pub fn from_properties(path: impl AsRef<Path>) -> Result<Self> {
        Self::new("").with_properties(path.as_ref())
    }

    /// Sets the schema registry's URL, or several with commas between.
    #[must_use]
    pub fn schema_registry(mut self, url: impl AsRef<str>) -> Self {
        Arc::make_mut(&mut self.settings).registry.urls = value::list(url.as_ref()).map(Into::into).collect();
        self
    }

    /// Sets one property.
    ///
    /// An unknown name is refused, as is a value that would change klamm's guarantees. Harmless tuning that klamm
    /// lacks is logged and ignored.
    pub fn set(mut self, property: impl AsRef<str>, value: impl ToString) -> Result<Self> {
        let name = property.as_ref().trim().to_ascii_lowercase();
        let why = match lookup::apply(Arc::make_mut(&mut self.settings), &name, &value.to_string()) {
            Ok(Outcome::Known) => return Ok(self),
            Ok(Outcome::Unknown) => lookup::objection(&name).unwrap_or_else(|| lookup::NO_SUCH_PROPERTY.into()),
            Err(why) => why,
        };
        Err(Error::new(ErrorKind::Config, why).about(name.escape_debug()))
    }

    /// Supplies tokens for SASL OAUTHBEARER, in place of any that the properties would lead to.
    ///
    /// `callback` is asked whenever a connection authenticates or renews its session, so let it cache. It runs on the
    /// runtime that started the pipeline. If it fails, the connection is tried again.
    #[must_use]
    pub fn oauth_token<F, Fut>(self, callback: F) -> Self
    where
        F: FnOnce() -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<String, Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let ask = move || callback.clone()().map(|token| token.map_err(|error| error.to_string()));
        Self { oauth: Some(Tokens::new("Config::oauth_token", ask)), ..self }
    }

    /// Lays environment variables over what is set so far.
    #[doc(hidden)]
    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let variables = variables.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let variables: BTreeMap<_, _> = variables.collect();
        for (variable, value) in &variables {
            let registry = variable.starts_with("SCHEMA_REGISTRY_").then_some(variable.as_str());
            let Some(name) = variable.strip_prefix("KAFKA_").or(registry) else { continue };
            let name = name.to_ascii_lowercase().replace('_', ".");
            // Templates leave unused variables empty, but Java gives one empty value a meaning.
            if value.is_empty() && !name.ends_with("ssl.endpoint.identification.algorithm") {
                continue;
            }
            let refuse = |why: String| Error::new(ErrorKind::Config, why).about(variable);
            let outcome = lookup::apply(Arc::make_mut(&mut self.settings), &name, &value.to_string_lossy());
            match outcome.map_err(refuse)? {
                Outcome::Known if value.to_str().is_none() => return Err(refuse("it is not UTF-8 text".into())),
                Outcome::Known => {}
                Outcome::Unknown => {
                    let Some(meant) = lookup::misspelling_of(&name) else { continue };
                    let meant = format!("{}{}", &variable[..variable.len() - name.len()], meant.replace('.', "_"));
                    // With the right name set too, the odd one is another program's.
                    if !variables.contains_key(&meant.to_ascii_uppercase()) {
                        return Err(refuse(format!("no such setting; did you mean {}?", meant.to_ascii_uppercase())));
                    }
                }
            }
        }
        Ok(self)
    }

    /// Lays a properties file over what is set so far.
    #[doc(hidden)]
    pub fn with_properties(mut self, path: &Path) -> Result<Self> {
        let refuse = |why: String| Error::new(ErrorKind::Config, why);
        let text = file::read_text(path).map_err(refuse)?;
        let entries = file::entries(&text).map_err(|why| refuse(format!("{}, {why}", path.display())))?;

        for file::Entry { line, name, value } in entries {
            let name = name.trim().to_ascii_lowercase();
            let place = format_args!("{}, line {line}: {}", path.display(), lookup::shown(&name));
            let objection = match lookup::apply(Arc::make_mut(&mut self.settings), &name, &value) {
                Ok(Outcome::Known) => continue,
                Ok(Outcome::Unknown) => lookup::objection(&name),
                Err(why) => Some(why),
            };
            match objection {
                Some(why) => return Err(refuse(why).about(place)),
                // Programs keep settings of their own in these files.
                None => tracing::warn!("{place}: ignored, since klamm has no such property"),
            }
        }
        Ok(self)
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_env(self, env: Env) -> Self {
        Self { env, ..self }
    }

    #[doc(hidden)]
    pub fn env(&self) -> &Env {
        &self.env
    }

    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[doc(hidden)]
    pub fn registry(&self) -> Result<Option<RegistrySettings>> {
        RegistrySettings::new(&self.settings, self.oauth.as_ref())
    }

    /// The brokers' TLS configuration, if they use TLS.
    pub(crate) fn tls(&self) -> Result<Option<rustls::ClientConfig>> {
        let security = &self.settings.security;
        if !security.uses_tls() && security.tls != Default::default() {
            tracing::warn!("ssl.* properties are not used, since security.protocol is not SSL or SASL_SSL");
        }
        security.uses_tls().then(|| security.tls.client_config("")).transpose()
    }

    /// Call this on the program's runtime.
    pub(crate) fn sasl(&self) -> Result<Option<Sasl>> {
        Sasl::new(&self.settings, self.oauth.as_ref())
    }
}
