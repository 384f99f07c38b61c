//! A letter's facts without their borrowing, so that the headers which a scan has read need not be read again.

use std::borrow::Cow;
use std::ops::Range;

use super::facts::{Facts, Format};

#[derive(Clone)]
pub(crate) struct Located {
    /// With no texts.
    rest: Facts<'static>,
    /// Where the texts lie in the encoded headers.
    texts: [Option<Range<u32>>; 7],
}

impl Located {
    /// `None` unless they are in klamm's format, and each of their texts is a part of `headers`.
    #[inline]
    pub fn new(facts: Facts<'_>, headers: &[u8]) -> Option<Self> {
        let Facts {
            format: Format::Klamm,
            origin,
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
        let mut texts = [const { None }; 7];
        let error = Some(&*error).filter(|error| !error.is_empty());
        for (place, text) in
            texts.iter_mut().zip([group, retry_topic, Some(reason), error, error_type, trace, schema_id])
        {
            let Some(text) = text else { continue };
            let start =
                text.as_ptr().addr().checked_sub(headers.as_ptr().addr()).filter(|start| *start < headers.len())?;
            *place = Some(start.try_into().ok()?..(start + text.len()).try_into().ok()?);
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
        Some(Self { rest, texts })
    }

    /// `headers` are the same, or a copy.
    #[inline]
    pub fn facts<'a>(&self, headers: &'a [u8]) -> Facts<'a> {
        let text = |index: usize| {
            let Range { start, end } = self.texts[index].clone()?;
            smoothutf8::from_utf8(headers.get(start as usize..end as usize)?)
        };
        Facts {
            group: text(0),
            retry_topic: text(1),
            reason: text(2).unwrap_or_default(),
            error: Cow::Borrowed(text(3).unwrap_or_default()),
            error_type: text(4),
            trace: text(5),
            schema_id: text(6),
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
        for _ in 0..2000 {
            let mut headers = HeaderBuf::default();
            (0..random.usize(..30))
                .for_each(|_| headers.push(random.choice(names).unwrap(), random.choice(values).unwrap()));
            let record = RecordRef { headers: headers.as_headers(), ..RecordRef::default() };
            let facts = Facts::read(record, &Stamp::read(record.headers));
            if let Some(found) = Located::new(facts.clone(), record.headers.encoded()) {
                assert_eq!(found.facts(headers.clone().as_headers().encoded()), facts);
                located += 1;
            }
        }
        assert!(located > 200, "{located}");
    }
}
