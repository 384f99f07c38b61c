//! Carries out one lookup: the schema, then its references.

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use tokio::time::Instant;

use super::answer::{Answer, Refusal};
use super::call::Call;
use super::history;
use super::http::Client;
use super::references::complete;
use super::schema::{Query, Schema, Wanted};
use crate::schema_id::Id;
use crate::{SchemaId, Unavailable};

/// The registry's own code for "schema not found".
const SCHEMA_NOT_FOUND: u32 = 40403;

/// A replica can lag behind the one that took a new schema, so one "not found" proves nothing.
const CONFIRMATION: Duration = Duration::from_secs(5);

/// The first pause between such answers. It doubles, so that an id costs six calls at most.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) enum Outcome {
    Found(Arc<Schema>),
    Missing,
    Failed(Unavailable),
}

/// `was_missing` says that this id has been confirmed missing before, so that one answer is enough.
pub(super) async fn run(client: &Client, query: &Query, was_missing: bool) -> Outcome {
    let outcome = match query.wanted {
        Wanted::History => history::fetch(client, query).await,
        _ => find(client, query, was_missing).await,
    };
    match outcome {
        Ok(Some(schema)) => Outcome::Found(Arc::new(schema)),
        Ok(None) => Outcome::Missing,
        Err(Refusal { cause, .. }) => {
            Outcome::Failed(Unavailable::new(format_args!("the schema registry could not {query}: {cause}")))
        }
    }
}

async fn find(client: &Client, query: &Query, was_missing: bool) -> Result<Option<Schema>, Refusal> {
    let mut first_denial = None;
    let mut pause = FIRST_PAUSE;
    loop {
        let asked = Instant::now();
        match (ask(client, query).await, &query.wanted) {
            (Ok(mut answer), Wanted::Existing(_) | Wanted::Registered(_)) => {
                answer.encryption = answer.encryption.max(history::further_rules(client, query, &answer).await?);
                return complete(client, query, answer).await.map(Some);
            }
            (Ok(answer), _) => return complete(client, query, answer).await.map(Some),
            (Err(refusal), Wanted::Id(id)) if is_denial(client, *id, &refusal).await => {
                let confirmed = *first_denial.get_or_insert_with(Instant::now) + CONFIRMATION;
                if was_missing || asked >= confirmed {
                    return Ok(None);
                }
                tokio::time::sleep_until(confirmed.min(Instant::now() + pause)).await;
                pause *= 2;
            }
            (Err(refusal @ Refusal { not_found: Some(_), .. }), Wanted::Latest | Wanted::Existing(_)) => {
                let cause = format!("{}; register it, or give the encoder .schema(..) and .register()", refusal.cause);
                return Err(Refusal { cause, ..refusal });
            }
            (Err(refusal), _) => return Err(refusal),
        }
    }
}

/// Whether the registry has said that it has no such schema.
///
/// One that has no GUIDs answers as a wrong URL would. It is told from that by its own error for an id that cannot be.
async fn is_denial(client: &Client, id: SchemaId, refusal: &Refusal) -> bool {
    let lacks_path = matches!(
        refusal.status,
        Some(StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED)
    );
    if refusal.not_found != Some(SCHEMA_NOT_FOUND) && id.number().is_none() && lacks_path {
        let probe = client.call(Call::ById { id: i32::MAX.unsigned_abs(), subject: None }).await;
        return probe.err().is_none_or(|refusal| refusal.not_found == Some(SCHEMA_NOT_FOUND));
    }
    refusal.not_found == Some(SCHEMA_NOT_FOUND)
}

async fn ask(client: &Client, query: &Query) -> Result<Answer, Refusal> {
    let subject = &query.subject;
    let call = match &query.wanted {
        Wanted::Id(SchemaId(Id::Number(id))) => Call::ById { id: *id, subject: Some(subject) },
        Wanted::Id(guid) => Call::ByGuid(*guid),
        Wanted::Latest | Wanted::History => Call::latest(subject),
        Wanted::Existing(schema) => Call::Find { subject, schema },
        Wanted::Registered(schema) => Call::Register { subject, schema },
    };
    client.call(call).await
}
