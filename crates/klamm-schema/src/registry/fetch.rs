//! Carries out one lookup: the schema, then its references.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schema_registry_converter::schema_registry_common::{RawRegisteredSchema, SrCall};
use tokio::time::Instant;

use super::http::{Answer, Client, NO_SUCH_PATH, Refusal};
use super::schema::{Format, Query, Reference, Schema, Supplied, Wanted};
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
    let (mut first_denial, mut pause) = (None, FIRST_PAUSE);
    let cause = loop {
        let asked = Instant::now();
        match (ask(client, query).await, &query.wanted) {
            (Ok(answer), _) => match complete(client, query, answer).await {
                Ok(schema) => return Outcome::Found(Arc::new(schema)),
                Err(cause) => break cause,
            },
            (Err(Refusal { not_found: Some(SCHEMA_NOT_FOUND), .. }), Wanted::Id(_)) => {
                let confirmed = *first_denial.get_or_insert_with(Instant::now) + CONFIRMATION;
                if was_missing || asked >= confirmed {
                    return Outcome::Missing;
                }
                tokio::time::sleep_until(confirmed.min(Instant::now() + pause)).await;
                pause *= 2;
            }
            (Err(Refusal { not_found: Some(_), cause }), Wanted::Latest | Wanted::Existing(_)) => {
                break format!("{cause}; register it, or give the encoder .schema(..) and .register()");
            }
            (Err(Refusal { cause, .. }), Wanted::Id(SchemaId(Id::Guid(..)))) if cause == NO_SUCH_PATH => {
                break format!("{cause}, or skip the record if this registry has no GUIDs");
            }
            (Err(refusal), _) => break refusal.cause,
        }
    };
    Outcome::Failed(Unavailable::new(format_args!("the schema registry could not {query}: {cause}")))
}

fn escape(subject: &str) -> String {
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
        Wanted::Latest => client.call(SrCall::GetLatest(&subject), None).await,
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

fn contents(answer: RawRegisteredSchema, subject: &str) -> Result<Supplied, String> {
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

async fn complete(client: &Client, query: &Query, answer: Answer) -> Result<Schema, String> {
    let Answer { schema: answer, encryption } = answer;
    let guid = answer.guid.as_ref().and_then(|guid| guid.parse().ok()).map(SchemaId::guid);
    let id = match &query.wanted {
        Wanted::Id(id) => *id,
        _ => answer.id.ok_or("its answer has no id; check the URL")?.into(),
    };
    let Supplied { format, text, references } = match &query.wanted {
        Wanted::Existing(schema) | Wanted::Registered(schema) => schema.clone(),
        Wanted::Id(_) | Wanted::Latest => contents(answer, &query.subject)?,
    };
    let imports = imports(client, references).await?;
    Ok(Schema { id, guid, format, text, imports, encryption, compiled: OnceLock::new() })
}

/// Walks the references depth first, and fetches each subject and version once. A cycle is walked once too.
///
/// Where two versions share a name, the first that is met stands, as it did for the Confluent serializer that wrote.
async fn imports(client: &Client, references: Vec<Reference>) -> Result<Vec<(String, Arc<str>)>, String> {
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
            return Err(format!(
                "its references pass the limit of {MAX_REFERENCE_DEPTH} levels or {MAX_REFERENCES} schemas"
            ));
        }
        let Reference { name, subject, version } = reference;
        let place = (subject.clone(), version);
        if !fetched.contains_key(&place) {
            let deleted_too = Some(("deleted", "true".to_owned()));
            let answer = client.call(SrCall::GetBySubjectAndVersion(&escape(&subject), version), deleted_too).await;
            let schema = answer.map_err(|refusal| refusal.cause).and_then(|answer| contents(answer.schema, &subject));
            let broken = |cause| format!("its reference {name} (subject {subject}, version {version}): {cause}");
            fetched.insert(place.clone(), schema.map_err(broken)?);
        }
        let Supplied { text, references, .. } = fetched[&place].clone();
        stack.push((Some((name, text)), references.into_iter()));
    }
    Ok(imports)
}
