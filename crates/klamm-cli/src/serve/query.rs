//! The fields of a link or a form, and the letters that they select.

use std::collections::BTreeSet;
use std::str::FromStr;

use klamm_dlq::State;

use super::index::{Index, Kind, Row, fingerprint};
use crate::args;

/// The fields that narrow a DLQ's letters, beside `state`, with what a person calls each. All but the error
/// group have the names of the command line's flags.
pub const FILTERS: [(&str, &str); 7] = [
    ("error", "Error text"),
    ("reason", "Reason"),
    ("key", "Key"),
    ("schema-id", "Schema id"),
    ("since", "Since"),
    ("until", "Until"),
    ("error-group", "Error group"),
];

#[derive(Clone, Default, serde::Deserialize)]
#[serde(transparent)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// As it was typed.
    pub fn exact(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// A field that was left empty is absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.exact(name).map(str::trim).filter(|value| !value.is_empty())
    }

    /// A number, which may have the separators that the pages print.
    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, String> {
        let parse = |text: &str| {
            let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
            let number = text.replace(',', "").parse().ok().filter(|_| is_grouped);
            number.ok_or_else(|| format!("The {name} must be a number, and {text:?} is not one that fits."))
        };
        self.get(name).map(parse).transpose()
    }

    /// With one field changed, or removed if `value` is empty. The page number goes too, since it meant other letters.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let kept = self.0.iter().filter(|(found, _)| found != name && found != "page").cloned();
        Self(kept.chain([(name.into(), value.to_string())]).filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

/// The command line's filters, and an error group.
#[derive(Clone)]
pub struct Query {
    /// `None` is every state.
    pub state: Option<State>,
    /// It chooses the index, and so is not tested here.
    pub error: Option<String>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub ids: BTreeSet<(i32, i64)>,
    reason: Option<String>,
    schema_id: Option<String>,
    kind: Option<String>,
    key: Option<u64>,
}

impl Query {
    pub fn new(fields: &Fields) -> Result<Self, String> {
        // Whoever takes this for `--group` must not get a job on every group's letters.
        if fields.get("group").is_some() {
            return Err("The console has no filter by consumer group. For an error group, use error-group.".into());
        }
        let text = |name| fields.get(name).map(str::to_owned);
        let time = |name, label| fields.get(name).map(args::time).transpose().map_err(|why| format!("{label}: {why}."));
        let ids = fields.0.iter().filter(|(name, _)| name == "id").map(|(_, id)| args::letter_id(id));
        Ok(Self {
            state: args::state(fields.get("state").unwrap_or("pending")).map_err(|why| format!("State: {why}."))?,
            error: text("error"),
            since: time("since", "Since")?,
            until: time("until", "Until")?,
            ids: ids.collect::<Result<_, _>>()?,
            reason: text("reason"),
            schema_id: text("schema-id"),
            kind: text("error-group"),
            key: fields.exact("key").filter(|key| !key.is_empty()).map(|key| fingerprint(Some(key.as_bytes()))),
        })
    }

    pub fn has_state(&self, row: &Row) -> bool {
        self.state.is_none_or(|state| state == row.state)
    }

    /// The rows that pass, whatever their state, oldest first.
    pub fn rows<'a>(&'a self, index: &'a Index) -> impl DoubleEndedIterator<Item = &'a Row> {
        let agree = |wanted: &Option<String>, found: Option<&String>| {
            wanted.as_ref().is_none_or(|wanted| found.is_some_and(|found| found.eq_ignore_ascii_case(wanted)))
        };
        let passes = |kind: &Kind| {
            agree(&self.reason, Some(&kind.reason))
                && agree(&self.schema_id, kind.schema_id.as_ref())
                && agree(&self.kind, Some(&kind.id))
        };
        let kinds: Vec<_> = index.kinds.iter().map(passes).collect();
        index.rows.iter().filter(move |row| {
            kinds[usize::from(row.kind)]
                && self.since.is_none_or(|since| row.time >= since)
                && self.until.is_none_or(|until| row.time < until)
                && self.key.is_none_or(|key| row.key == key)
                && (self.ids.is_empty() || self.ids.contains(&(row.partition, row.offset)))
        })
    }
}
