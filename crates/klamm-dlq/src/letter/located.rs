//! A letter's facts without their borrowing, so that the headers which a scan has read need not be read again.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::facts::{Facts, Format};

#[derive(Clone)]
pub(crate) struct Located {
    /// With no texts.
    rest: Facts<'static>,
    /// The texts that most letters share with the one before.
    names: Arc<[Option<Box<str>>; 5]>,
    /// Where the error and its trace lie in the encoded headers.
    texts: [Option<Range<u32>>; 2],
}

impl Located {
    /// `None` unless they are in klamm's format, and each of their texts is a part of `headers`.
    #[inline]
    pub fn new(facts: Facts<'_>, headers: &[u8], before: Option<&Self>) -> Option<Self> {
        let Facts {
            format: Format::Klamm,
            mut origin,
            group,
            retry_topic,
            reason,
            error,
            error_type,
            trace,
            schema_id,
            first_failure,
            attempts,
            redrives,
            previous,
            edited,
            is_undated,
        } = facts
        else {
            return None;
        };
        let mut texts = [const { None }; 2];
        for (place, text) in texts.iter_mut().zip([Some(&*error).filter(|error| !error.is_empty()), trace]) {
            let Some(text) = text else { continue };
            let start =
                text.as_ptr().addr().checked_sub(headers.as_ptr().addr()).filter(|start| *start < headers.len())?;
            *place = Some(start.try_into().ok()?..(start + text.len()).try_into().ok()?);
        }
        let names = [group, retry_topic, Some(reason), error_type, schema_id];
        let names = match before.filter(|before| before.names() == names) {
            Some(before) => before.names.clone(),
            None => Arc::new(names.map(|name| name.map(Box::from))),
        };
        if let Some((own, other)) = origin.as_mut().zip(before.and_then(|before| before.rest.origin.as_ref()))
            && own.topic == other.topic
        {
            own.topic = other.topic.clone();
        }
        let format = Format::Klamm;
        let rest = Facts {
            format,
            origin,
            first_failure,
            attempts,
            redrives,
            previous,
            edited,
            is_undated,
            ..Facts::default()
        };
        Some(Self { rest, names, texts })
    }

    #[inline]
    fn names(&self) -> [Option<&str>; 5] {
        self.names.each_ref().map(Option::as_deref)
    }

    /// `headers` are the same, or a copy.
    #[inline]
    pub fn facts<'a>(&'a self, headers: &'a [u8]) -> Facts<'a> {
        let text = |index: usize| {
            let Range { start, end } = self.texts[index].clone()?;
            smoothutf8::from_utf8(headers.get(start as usize..end as usize)?)
        };
        let [group, retry_topic, reason, error_type, schema_id] = self.names();
        Facts {
            group,
            retry_topic,
            reason: reason.unwrap_or_default(),
            error: Cow::Borrowed(text(0).unwrap_or_default()),
            error_type,
            trace: text(1),
            schema_id,
            origin: self.rest.origin.clone(),
            ..self.rest
        }
    }
}

#[cfg(test)]
mod tests {
    use klamm_client::batch::{HeaderBuf, RecordRef};

    use super::*;
    use crate::format::{Stamp, name};

    #[test]
    fn facts_are_the_same_from_a_copy_of_their_headers() {
        let names = [
            name::TOPIC,
            name::PARTITION,
            name::OFFSET,
            name::GROUP,
            name::RETRY_TOPIC,
            name::REASON,
            name::ERROR,
            name::ERROR_TYPE,
            name::TRACE,
            name::SCHEMA_ID,
            name::REDRIVES,
        ];
        let values = [None, Some(&b""[..]), Some(b"7"), Some("café".as_bytes()), Some(b"\xff")];
        let mut random = fastrand::Rng::with_seed(1);
        let mut located = 0;
        let mut before = None;
        for _ in 0..2000 {
            let mut headers = HeaderBuf::default();
            (0..random.usize(..30))
                .for_each(|_| headers.push(random.choice(names).unwrap(), random.choice(values).unwrap()));
            let record = RecordRef { headers: headers.as_headers(), ..RecordRef::default() };
            let facts = Facts::read(record, &Stamp::read(record.headers));
            if let Some(found) = Located::new(facts.clone(), record.headers.encoded(), before.as_ref()) {
                assert_eq!(found.facts(headers.clone().as_headers().encoded()), facts);
                located += 1;
                before = Some(found);
            }
        }
        assert!(located > 200, "{located}");
    }
}
