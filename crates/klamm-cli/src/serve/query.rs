//! The fields of a link or a form, and the letters that they select.

use std::str::FromStr;

use klamm_dlq::{Filter, State};
use klamm_schema::Registry;

use super::index::{Index, Kind, Row, fingerprint};
use crate::args::Filters;
use crate::select::Wanted;

/// The fields that narrow a DLQ's letters, beside `state`, with what a person calls each. All but the error
/// group are the command line's flags.
pub const FILTERS: [(&str, &str); 11] = [
    ("error", "Error text"),
    ("reason", "Reason"),
    ("key", "Key"),
    ("field", "Field"),
    ("header", "Header"),
    ("origin", "Origin"),
    ("id", "Letter"),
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

    /// Each value of a field, as it was typed. Only a key can be blank.
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let values = self.0.iter().filter(move |(found, _)| found == name).map(|(_, value)| value.as_str());
        values.filter(move |value| !(if name == "key" { value } else { value.trim() }).is_empty())
    }

    /// Only the fields that select letters, in one order.
    pub fn filters(&self) -> Self {
        let names = FILTERS.iter().map(|(name, _)| *name).chain(["state"]);
        Self(names.flat_map(|name| self.all(name).map(move |value| (name.into(), value.into()))).collect())
    }

    pub fn is_filtered(&self) -> bool {
        FILTERS.iter().any(|(name, _)| self.all(name).next().is_some())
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

    /// With one more field. Unlike [`Fields::with`], it keeps those that were left empty.
    pub fn also(mut self, name: &str, value: &str) -> Self {
        self.0.push((name.into(), value.into()));
        self
    }

    pub fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(name, _)| keep(name)).cloned().collect())
    }

    /// With one value of a field removed.
    pub fn without(&self, name: &str, value: &str) -> Self {
        let kept = self.0.iter().filter(|field| field.0 != "page" && (field.0 != name || field.1 != value));
        Self(kept.cloned().collect())
    }

    pub fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

/// The command line's filters, and an error group.
#[derive(Clone)]
pub struct Query {
    pub flags: Filters,
    /// What `klamm dlq list` makes of the flags.
    pub filter: Filter,
    wanted: Wanted,
    kind: Option<String>,
}

/// The filters that take a reading of the letters, since an index holds too little to answer them.
#[derive(Clone, PartialEq)]
pub struct Search {
    headers: Filter,
    wanted: Wanted,
}

impl Search {
    pub fn filter(&self, registry: Option<&Registry>) -> Filter {
        let mut filter = self.headers.clone();
        filter.checker = self.wanted.checker(registry);
        filter
    }
}

impl Query {
    pub fn new(fields: &Fields) -> Result<Self, String> {
        // Whoever takes these for `--group` and `--topic` must not get a job on every group's letters.
        if fields.get("group").or(fields.get("topic")).is_some() {
            return Err(
                "The console has no filter by consumer group or topic. For an error group, use error-group.".into()
            );
        }
        let mut flags = Filters::default();
        let mut kind = None;
        for (name, label) in FILTERS.into_iter().chain([("state", "State")]) {
            for text in fields.all(name) {
                let is_flag = flags.add(name, text).map_err(|why| format!("{label}: {why}."))?;
                if !is_flag && kind.replace(text.trim().to_ascii_lowercase()).is_some() {
                    return Err(format!("{label}: give it only once."));
                }
            }
        }
        Ok(Self { filter: flags.reading(None), wanted: flags.wanted(), flags, kind })
    }

    /// `None` if the index of the whole DLQ can answer, or might once it is there.
    pub fn search(&self, whole: Option<&Index>) -> Option<Search> {
        let mut headers = Filter::default();
        headers.reasons.clone_from(&self.filter.reasons);
        headers.schema_ids.clone_from(&self.filter.schema_ids);
        let knows_kinds = headers == Filter::default() || whole.is_none_or(|index| !index.has_mixed_kind);
        let knows_key = self.wanted.plain_key().is_some() && whole.is_none_or(|index| !index.has_odd_keys);
        headers.error.clone_from(&self.filter.error);
        let is_known = headers.error.is_none() && knows_kinds && (knows_key || self.wanted == Wanted::default());
        (!is_known).then(|| Search { headers, wanted: self.wanted.clone() })
    }

    /// Its state, if it has only one.
    pub fn state(&self) -> Option<State> {
        if let [state] = self.filter.states[..] { Some(state) } else { None }
    }

    pub fn has_state(&self, state: State) -> bool {
        self.filter.states.is_empty() || self.filter.states.contains(&state)
    }

    /// The rows that pass, whatever their state, oldest first.
    pub fn rows<'a>(&'a self, index: &'a Index) -> impl DoubleEndedIterator<Item = &'a Row> {
        self.rows_of_any_age(index).filter(|row| !self.is_too_old(row))
    }

    /// How many undated letters in these states `until` takes, and how many `since` leaves out.
    pub fn undated(&self, index: &Index, has_state: impl Fn(State) -> bool) -> (u64, u64) {
        if self.filter.since.or(self.filter.until).is_none() {
            return (0, 0);
        }
        let rows = self.rows_of_any_age(index).filter(|row| has_state(row.state) && index.source_of(row).is_undated);
        rows.fold((0, 0), |(until, since), row| match self.is_too_old(row) {
            true => (until, since + 1),
            false => (until + u64::from(self.filter.until.is_some()), since),
        })
    }

    fn is_too_old(&self, row: &Row) -> bool {
        self.filter.since.is_some_and(|since| row.time < since)
    }

    fn rows_of_any_age<'a>(&'a self, index: &'a Index) -> impl DoubleEndedIterator<Item = &'a Row> {
        let Filter { reasons, schema_ids, until, ids, .. } = &self.filter;
        let among = |list: &[String], found: Option<&String>| {
            list.is_empty() || found.is_some_and(|found| list.iter().any(|item| item.eq_ignore_ascii_case(found)))
        };
        let passes = |kind: &Kind| {
            self.kind.as_ref().is_none_or(|id| *id == kind.id)
                && (index.is_search || among(reasons, Some(&kind.reason)) && among(schema_ids, kind.schema_id.as_ref()))
        };
        let kinds: Vec<_> = index.kinds.iter().map(passes).collect();
        let key = self.wanted.plain_key().filter(|_| !index.is_search).map(|key| fingerprint(Some(key)));
        index.rows.iter().filter(move |row| {
            kinds[usize::from(row.kind)]
                && until.is_none_or(|until| row.time < until)
                && key.is_none_or(|key| row.key == key)
                && (ids.is_empty() || ids.contains(&row.place()))
        })
    }
}
