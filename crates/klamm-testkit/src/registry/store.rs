//! Schemas, subjects and versions, with Confluent's rules for ids and deletion.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::schema::{Definition, Registered};

/// An error code of Confluent's, whose first three digits are the HTTP status, and its message.
#[derive(Debug)]
pub(super) struct Refusal(pub(super) u32, pub(super) String);

#[derive(Clone)]
pub(super) struct Version {
    pub(super) subject: String,
    pub(super) place: Registered,
    pub(super) schema: Definition,
    pub(super) deleted: bool,
}

#[derive(Default)]
pub(super) struct Store {
    subjects: BTreeMap<String, Vec<Version>>,
    /// Each context numbers its schemas from 1.
    ids: BTreeMap<String, BTreeMap<Uuid, i32>>,
}

/// Splits `:.context:name`. The default context is the empty one.
fn split(subject: &str) -> (&str, &str) {
    subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')).unwrap_or(("", subject))
}

fn guid(schema: &Definition) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, schema.identity().as_bytes())
}

fn schema_not_found() -> Refusal {
    Refusal(40403, "Schema not found".into())
}

impl Store {
    pub(super) fn register(&mut self, subject: &str, schema: Definition) -> Version {
        if let Ok(known) = self.find(subject, &schema, false) {
            return known.clone();
        }
        let (guid, ids) = (guid(&schema), self.ids.entry(split(subject).0.into()).or_default());
        let next = ids.len() as i32 + 1;
        let id = *ids.entry(guid).or_insert(next);
        let versions = self.subjects.entry(subject.into()).or_default();
        let version = versions.last().map_or(1, |last| last.place.version + 1);
        let place = Registered { id, guid: guid.into_bytes(), version };
        let version = Version { subject: subject.into(), place, schema, deleted: false };
        versions.push(version.clone());
        version
    }

    pub(super) fn find(&self, subject: &str, schema: &Definition, deleted: bool) -> Result<&Version, Refusal> {
        let guid = guid(schema).into_bytes();
        self.versions(subject, deleted)?.into_iter().rfind(|v| v.place.guid == guid).ok_or_else(schema_not_found)
    }

    /// A soft-deleted schema is still served by id. An unqualified subject is also sought in other contexts.
    pub(super) fn by_id(&self, id: i32, subject: &str) -> Result<&Version, Refusal> {
        let (context, name) = split(subject);
        let with_id = || self.subjects.values().flatten().filter(|v| v.place.id == id);
        (with_id().find(|v| v.subject == subject))
            .or_else(|| with_id().find(|v| context.is_empty() && split(&v.subject).1 == name))
            .or_else(|| with_id().find(|v| split(&v.subject).0 == context))
            .ok_or_else(schema_not_found)
    }

    pub(super) fn by_guid(&self, guid: Uuid) -> Result<&Version, Refusal> {
        self.subjects.values().flatten().find(|v| v.place.guid == guid.into_bytes()).ok_or_else(schema_not_found)
    }

    pub(super) fn subjects(&self, deleted: bool) -> Vec<&String> {
        self.subjects.keys().filter(|subject| self.versions(subject, deleted).is_ok()).collect()
    }

    pub(super) fn versions(&self, subject: &str, deleted: bool) -> Result<Vec<&Version>, Refusal> {
        let all = self.subjects.get(subject).into_iter().flatten();
        Some(all.filter(|version| deleted || !version.deleted).collect::<Vec<_>>())
            .filter(|versions| !versions.is_empty())
            .ok_or_else(|| Refusal(40401, format!("Subject '{subject}' not found.")))
    }

    /// `None` is the latest.
    pub(super) fn version(&self, subject: &str, number: Option<i32>, deleted: bool) -> Result<&Version, Refusal> {
        let found = self.versions(subject, deleted)?.into_iter().rfind(|v| number.is_none_or(|n| n == v.place.version));
        found.ok_or_else(|| Refusal(40402, format!("Version {} not found.", number.unwrap_or(-1))))
    }

    /// Deletes one version or all, and returns their numbers.
    pub(super) fn delete(&mut self, subject: &str, number: Option<i32>, permanent: bool) -> Result<Vec<i32>, Refusal> {
        self.version(subject, number, permanent)?;
        let versions = self.subjects.entry(subject.into()).or_default();
        let chosen = |version: &Version| number.is_none_or(|number| number == version.place.version);
        if permanent && versions.iter().any(|version| chosen(version) && !version.deleted) {
            let code = if number.is_some() { 40407 } else { 40405 };
            return Err(Refusal(
                code,
                format!("Subject '{subject}' was not deleted first before being permanently deleted"),
            ));
        }
        let numbers = versions.iter().filter(|v| chosen(v)).map(|v| v.place.version).collect();
        versions.iter_mut().filter(|v| chosen(v)).for_each(|v| v.deleted = true);
        versions.retain(|v| !(permanent && chosen(v)));
        Ok(numbers)
    }
}
