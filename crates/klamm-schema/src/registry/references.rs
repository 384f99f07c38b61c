//! Makes a whole schema of the registry's answer, by fetching what it refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::answer::{Answer, Refusal, Registered};
use super::call::Call;
use super::http::Client;
use super::schema::{Format, LATEST, Query, Reference, Schema, Supplied, Wanted};
use crate::SchemaId;

/// Real chains of references are a few links long, and real graphs have some dozens of schemas.
const MAX_REFERENCE_DEPTH: usize = 64;

const MAX_REFERENCES: usize = 1000;

/// A subject with no context of its own is in the context of the schema that mentions it.
fn qualify(subject: &str, parent: &str) -> String {
    match parent.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
        Some((context, _)) if !subject.starts_with(":.") => format!(":.{context}:{subject}"),
        _ => subject.to_owned(),
    }
}

fn contents(answer: Registered, subject: &str) -> Result<Supplied, Refusal> {
    let parent = answer.subject.as_deref().filter(|named| named.starts_with(":.")).unwrap_or(subject);
    let references = answer
        .references
        .into_iter()
        .map(|reference| Reference { subject: qualify(&reference.subject, parent), ..reference });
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
            let schema = client
                .call(Call::Version { subject: &subject, version })
                .await
                .and_then(|it| contents(it.schema, &subject));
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
