//! Whatever gives bearer tokens.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

/// Gives a token, or why there is none.
pub type Ask = Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Tokens {
    /// What a user would check: the function or the property that set it up.
    pub(super) origin: &'static str,
    pub(super) ask: Ask,
}

impl Tokens {
    pub(super) fn new<F>(origin: &'static str, ask: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        Self { origin, ask: Arc::new(move || ask().map(|token| bare(&token?)).boxed()) }
    }
}

/// Anything else could pass for another part of a SASL message, or of an HTTP request.
fn bare(token: &str) -> Result<String, String> {
    match token.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(token.to_owned()),
        _ => Err("it is empty, or has spaces or control characters; give the bare token, without \"Bearer\"".into()),
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tokens({})", self.origin)
    }
}

/// An error and its causes, on one line.
pub(super) fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
