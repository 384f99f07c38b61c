//! A record's bytes as a decoder sees them.

use klamm_client::batch::{Headers, RecordRef};
use klamm_schema::{HeaderSource, Message, Payload, SchemaId};

/// The schema that a record's value names, if it is framed.
pub(crate) fn schema_id(raw: RecordRef<'_>) -> Option<SchemaId> {
    let headers = &WireHeaders(raw.headers);
    SchemaId::of(Payload::new(&Message { topic: "", key: raw.key, value: raw.value, headers, registry: None }))
}

pub(crate) struct WireHeaders<'a>(pub Headers<'a>);

impl HeaderSource for WireHeaders<'_> {
    #[inline]
    fn last(&self, name: &str) -> Option<Option<&[u8]>> {
        self.0.last(name)
    }

    fn all(&self) -> Vec<(&[u8], Option<&[u8]>)> {
        self.0.iter().collect()
    }
}
