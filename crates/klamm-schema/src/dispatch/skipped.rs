//! Warns of the types that are skipped, since a misspelt name would otherwise drop every record in silence.

use std::collections::BTreeSet;

use crate::any::Compiled;
use crate::asker::Asker;
use crate::notices::Notices;
use crate::registry::topic_subject;
use crate::verdict::clip;
use crate::{Payload, Verdict, Wait};

/// Names that one partition remembers having reported. Garbage can bring any number.
const MAX_NAMES: usize = 1000;

#[derive(Clone, Default)]
pub(super) struct Skipped {
    notices: Notices,
    names: BTreeSet<String>,
    asker: Asker,
    has_compared: bool,
}

impl Skipped {
    pub fn note(&mut self, topic: &str, name: &str, listed: &dyn Fn() -> String) {
        if self.names.len() < MAX_NAMES && !self.names.contains(name) && self.names.insert(clip(name)) {
            let name = clip(name);
            self.notices
                .warn(format!("events of type {name:?} in {topic} are skipped unread; only {} are read", listed()));
        }
    }

    /// Looks once for each listed name among the subject's schemas. Records flow whatever the registry answers.
    pub fn compare<'a>(&mut self, payload: Payload<'_>, listed: impl Iterator<Item = &'a str>) -> Result<(), Wait> {
        if self.has_compared {
            return Ok(());
        }
        let versions = match self.asker.versions(payload) {
            Verdict::Wait(wait) => return Err(wait),
            Verdict::Decoded(versions) => versions,
            _ => Vec::new(),
        };
        self.has_compared = true;
        let compiled: Vec<_> = versions.iter().filter_map(|version| Compiled::of(version).ok()).collect();
        let known: BTreeSet<_> = compiled.iter().flat_map(Compiled::type_names).collect();
        let is_known = |name: &str| known.iter().any(|known| *known == name || known.rsplit('.').next() == Some(name));
        for name in listed.filter(|name| !known.is_empty() && !is_known(name)) {
            let subject = topic_subject(payload.topic(), payload.is_key());
            self.notices
                .warn(format!("no schema of subject {subject} has the type that .on({name:?}) names; is it misspelt?"));
        }
        Ok(())
    }
}
