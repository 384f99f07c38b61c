//! All that a scan needs of a letter's headers, in a form that another thread can make.

use klamm_client::batch::RecordRef;
use uuid::Uuid;

use super::facts::Facts;
use super::located::Located;
use crate::format::Stamp;
use crate::reader::Study;

#[derive(Clone)]
pub(crate) struct Studied {
    pub located: Option<Located>,
    /// Whether this release understands it.
    pub is_readable: bool,
    pub retry_topic_id: Option<Uuid>,
}

impl Study for Studied {
    fn of(record: RecordRef<'_>, before: Option<&Self>) -> Self {
        let stamp = Stamp::read(record.headers);
        let facts = stamp.is_ours().then(|| Facts::stamped(record, &stamp));
        let before = before.and_then(|before| before.located.as_ref());
        let located = facts.and_then(|facts| Located::new(facts, record.headers.encoded(), before));
        Self { located, is_readable: stamp.action().is_ok(), retry_topic_id: stamp.retry_topic_id() }
    }
}
