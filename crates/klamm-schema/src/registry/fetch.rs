//! Carries out one lookup: the schema, then its references.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, SrCall};
use tokio::time::Instant;

use super::history;
use super::http::{Answer, Client, Refusal};
use super::schema::{Format, LATEST, Query, Reference, Schema, Supplied, Wanted};
use crate::framing::Id;
use crate::{SchemaId, Unavailable};

/// The registry's own code for "schema not found".
const SCHEMA_NOT_FOUND: u32 = 40403;

/// A replica can lag behind the one that took a new schema, so one "not found" proves nothing.
const CONFIRMATION: Duration = Duration::from_secs(5);

/// The first pause between such answers. It doubles, so that an id costs six calls at most.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// Real chains of references are a few links long, and real graphs have some dozens of schemas.
const MAX_REFERENCE_DEPTH: usize = 64;
const MAX_REFERENCES: usize = 1000;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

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
        let probe = client.call(SrCall::GetById(i32::MAX.unsigned_abs()), None).await;
        return probe.err().is_none_or(|refusal| refusal.not_found == Some(SCHEMA_NOT_FOUND));
    }
    refusal.not_found == Some(SCHEMA_NOT_FOUND)
}

pub(super) fn escape(subject: &str) -> String {
    utf8_percent_encode(subject, ESCAPED).to_string()
}

fn body(Supplied { format, text, references }: &Supplied) -> String {
    serde_json::json!({ "schemaType": format.name(), "schema": &**text, "references": references }).to_string()
}

async fn ask(client: &Client, query: &Query) -> Result<Answer, Refusal> {
    let subject = escape(&query.subject);
    match &query.wanted {
        Wanted::Id(SchemaId(Id::Number(number))) => {
            client.call(SrCall::GetById(*number), Some(("subject", query.subject.clone()))).await
        }
        Wanted::Id(guid) => client.call(SrCall::GetByGuid(&guid.to_string()), None).await,
        Wanted::Latest | Wanted::History => client.call(SrCall::GetLatest(&subject), None).await,
        Wanted::Existing(schema) => client.call(SrCall::PostForVersion(&subject, &body(schema)), None).await,
        Wanted::Registered(schema) => client.call(SrCall::PostNew(&subject, &body(schema)), None).await,
    }
}

/// A subject with no context of its own is in the context of the schema that mentions it.
fn qualify(subject: &str, parent: &str) -> String {
    match parent.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject.to_owned(),
    }
}

fn contents(answer: RawRegisteredSchema, subject: &str) -> Result<Supplied, Refusal> {
    let parent = answer.subject.as_deref().filter(|named| named.starts_with(":.")).unwrap_or(subject);
    let references = answer.references.into_iter().flatten().map(|reference| Reference {
        subject: qualify(&reference.subject, parent),
        name: reference.name,
        version: reference.version,
    });
    Ok(Supplied {
        format: Format::named(answer.schema_type.as_deref()),
        text: answer.schema.ok_or("its answer has no schema; check the URL")?.into(),
        references: references.collect(),
    })
}

pub(super) async fn complete(client: &Client, query: &Query, answer: Answer) -> Result<Schema, Refusal> {
    let Answer { schema: answer, encryption } = answer;
    let guid = answer.guid.as_ref().and_then(|guid| guid.parse().ok()).map(SchemaId::guid);
    let id = match &query.wanted {
        Wanted::Id(id) => *id,
        Wanted::History => answer.id.unwrap_or_default().into(),
        _ => answer.id.ok_or("its answer has no id; check the URL")?.into(),
    };
    let Supplied { format, text, references } = match &query.wanted {
        Wanted::Existing(schema) | Wanted::Registered(schema) => schema.clone(),
        Wanted::Id(_) | Wanted::Latest | Wanted::History => contents(answer, &query.subject)?,
    };
    let imports = imports(client, references).await?;
    Ok(Schema { id, guid, format, text, imports, earlier: Vec::new(), encryption, compiled: OnceLock::new() })
}

/// Walks the references depth first, and fetches each subject and version once. A cycle is walked once too.
///
/// Where two versions share a name, the first that is met stands, as it did for the Confluent serializer that wrote.
async fn imports(client: &Client, references: Vec<Reference>) -> Result<Vec<(String, Arc<str>)>, Refusal> {
    let (mut fetched, mut seen, mut imports) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    let mut stack = vec![(None, references.into_iter())];
    while let Some((import, unvisited)) = stack.last_mut() {
        let Some(reference) = unvisited.next() else {
            imports.extend(import.take());
            stack.pop();
            continue;
        };
        if !seen.insert(reference.name.clone()) {
            continue;
        }
        if stack.len() > MAX_REFERENCE_DEPTH || seen.len() > MAX_REFERENCES {
            let cause =
                format!("its references pass the limit of {MAX_REFERENCE_DEPTH} levels or {MAX_REFERENCES} schemas");
            return Err(cause.as_str().into());
        }
        let Reference { name, subject, version } = reference;
        let place = (subject.clone(), version);
        if !fetched.contains_key(&place) {
            let schema = client.version(&escape(&subject), version).await.and_then(|it| contents(it.schema, &subject));
            let broken = |refusal: Refusal| {
                let version = if version == LATEST { "latest".to_owned() } else { version.to_string() };
                let cause = format!("its reference {name} (subject {subject}, version {version}): {}", refusal.cause);
                Refusal { cause, ..refusal }
            };
            fetched.insert(place.clone(), schema.map_err(broken)?);
        }
        let Supplied { text, references, .. } = fetched[&place].clone();
        stack.push((Some((name, text)), references.into_iter()));
    }
    Ok(imports)
}
