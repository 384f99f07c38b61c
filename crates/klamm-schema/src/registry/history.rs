//! Looks at the other versions of a subject.

use std::sync::Arc;

use reqwest::StatusCode;

use super::answer::{Answer, Refusal};
use super::call::Call;
use super::http::Client;
use super::references::complete;
use super::schema::{Encryption, Query, Schema, Wanted};

/// Of a subject with more versions, half as many of the oldest and of the newest are fetched.
const MAX_VERSIONS: u32 = 256;

/// The subject's latest version, with those before it. `None` if there is no such subject, or it is not ours to see.
pub(super) async fn fetch(client: &Client, query: &Query) -> Result<Option<Schema>, Refusal> {
    let subject = &query.subject;
    let Some(answer) = if_there(client.call(Call::latest(subject)).await)? else { return Ok(None) };
    let last = answer.schema.version.unwrap_or(1);
    let Some(mut latest) = if_there(complete(client, query, answer).await)? else { return Ok(None) };
    let oldest = last.min(MAX_VERSIONS / 2);
    for version in (1..oldest).chain(oldest.max(last - oldest).max(1)..last) {
        let fetched = async { complete(client, query, client.call(Call::Version { subject, version }).await?).await };
        latest.earlier.extend(if_there(fetched.await)?.map(Arc::new));
    }
    Ok(Some(latest))
}

fn if_there<T>(result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Err(Refusal { status: Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN), .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// What the rules encrypt that bind an encoder with a schema of its own, beyond those in `answer`.
///
/// The registry finds the text under a version that may be older than a rule, and answers a registration with little
/// more than an id, though the new version may have inherited rules.
pub(super) async fn further_rules(client: &Client, query: &Query, answer: &Answer) -> Result<Encryption, Refusal> {
    let latest = match client.call(Call::latest(&query.subject)).await {
        Err(Refusal { not_found: Some(_), .. }) => None,
        other => Some(other?),
    };
    let mut rules = latest.as_ref().map_or(Encryption::Nothing, |latest| latest.encryption);
    let is_latest = latest.is_some_and(|latest| latest.schema.id == answer.schema.id);
    if let (Wanted::Registered(_), Some(id), false) = (&query.wanted, answer.schema.id, is_latest) {
        let own = client.call(Call::ById { id, subject: Some(&query.subject) }).await?;
        rules = rules.max(own.encryption);
    }
    Ok(rules)
}
