//! Turns a typed record into the bytes that go out.

use klamm_client::batch::HeaderBuf;
use klamm_client::produce::{Destination, Outgoing};
use klamm_schema::{Encoded, Encoder, Output, Verdict, Wait};

use super::shared::Shared;
use crate::record::{Changed, Meta, is_carried};
use crate::trace::Span;
use crate::{Error, ErrorKind};

type Encode<T> = Box<dyn FnMut(&T, &mut Output<'_>) -> Verdict<()> + Send>;

/// An encoder and its buffers, which serve one record after another.
pub(super) struct Draft<T> {
    encode: Encode<T>,
    encoded: Encoded,
    headers: HeaderBuf,
}

impl<T> Draft<T> {
    pub fn new(mut encoder: impl Encoder<T>) -> Self {
        let encode: Encode<T> = Box::new(move |value, output| encoder.encode(value, output));
        Self { encode, encoded: Encoded::default(), headers: HeaderBuf::default() }
    }

    /// After a wait, the value is to be encoded again.
    #[inline]
    pub fn encode(&mut self, shared: &Shared, topic: &str, value: &T) -> Result<Option<Wait>, Error> {
        let failed =
            |kind, why: &dyn std::fmt::Display| Error::new(kind, format!("could not encode for {topic}: {why}"));
        match (self.encode)(value, &mut Output::new(topic, shared.registry.as_ref(), &mut self.encoded)) {
            Verdict::Decoded(()) => Ok(None),
            Verdict::Wait(wait) => Ok(Some(wait)),
            Verdict::Unavailable(cause) => Err(failed(ErrorKind::Unsent, &cause)),
            Verdict::Invalid(invalid) => Err(failed(ErrorKind::Refused, &invalid)),
            _ => Err(failed(ErrorKind::Refused, &"the encoder wrote nothing")),
        }
    }

    /// The record that was last encoded, and its partition.
    ///
    /// One that a pipeline gave keeps its key, and its headers as under `produce`.
    #[inline]
    pub fn finish<'a>(
        &'a mut self,
        shared: &Shared,
        topic: &Destination,
        meta: &'a Meta,
        span: Option<&Span>,
    ) -> Result<(i32, Outgoing<'a>), Error> {
        let raw = meta.raw();
        let chosen = meta.place().chosen;
        let key = self.encoded.key().unwrap_or(raw.key);
        let value = self.encoded.value();

        self.headers.clear();
        let inherited = raw.headers.len() - chosen.headers;
        let changed = || Changed { key: chosen.key || key != raw.key, value: value != raw.value };
        for (index, (name, header)) in raw.headers.iter().enumerate() {
            if index >= inherited || is_carried(name, header, changed()) {
                self.headers.push(name, header);
            }
        }
        self.encoded.headers().for_each(|(name, value)| self.headers.push(name, value));
        span.inspect(|span| span.inject(&mut self.headers));

        let refused = |why: String| Err(Error::new(ErrorKind::Refused, why));
        let timestamp = match raw.timestamp {
            _ if !chosen.timestamp => shared.cluster.env().now_ms(),
            time @ ..0 => return refused(format!("Kafka takes no timestamp before 1970, as {time} is")),
            time => {
                topic.expect_chosen_times();
                time
            }
        };
        let record = Outgoing { timestamp, key, value, headers: self.headers.as_headers(), ..Outgoing::default() };
        if let Some(limit) = topic.exceeded_by(&record) {
            return refused(format!("the record is over {}'s max.message.bytes={limit}", topic.name()));
        }
        let partition = match (meta.place().partition, key) {
            (number, _) if chosen.partition && (0..topic.partitions()).contains(&number) => number,
            (number, _) if chosen.partition => {
                return refused(format!(
                    "{} has {} partitions, and so no partition {number}",
                    topic.name(),
                    topic.partitions()
                ));
            }
            (_, Some(key)) => topic.partition_for(key),
            (_, None) => topic.sticky_partition(&shared.cluster, value.map_or(0, <[u8]>::len)),
        };
        Ok((partition, record))
    }
}
