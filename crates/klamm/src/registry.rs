//! The schema registry that a configuration names.

use klamm_schema::{Conventions, Registry, RegistryOptions};

use crate::{Config, Error};

pub(crate) fn registry(config: &Config) -> Result<Option<Registry>, Error> {
    let Some(it) = config.registry()? else { return Ok(None) };
    let options =
        RegistryOptions { urls: it.urls, basic: it.basic, bearer: it.bearer, tls: it.tls, http: config.env().http() };
    let conventions = Conventions {
        headers: it.headers,
        tokens: it.tokens,
        key_strategy: it.key_strategy,
        value_strategy: it.value_strategy,
    };
    Registry::with(options, conventions).map(Some).map_err(Error::config)
}
