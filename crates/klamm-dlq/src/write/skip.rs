//! Asks a pipeline to dead-letter the record that it is held on.

use klamm_client::group::committed_offsets;
use klamm_client::partition::TopicPartition;
use klamm_client::produce::Producer;

use super::Signature;
use super::patience::flush;
use crate::client::{Client, Extent};
use crate::error::{Error, Result};
use crate::format::{Action, Envelope, LetterId, Origin, RecordBuilder};
use crate::letter::Letter;
use crate::reader::{Order, Reader};
use crate::state::State;
use crate::topics::Topics;

#[doc(hidden)]
impl Client {
    /// The source record that a skip would name: the one at `offset`, or else the first that the group has not settled.
    /// It is given as a letter, although it is not one yet.
    pub async fn held(&self, topics: &Topics, partition: i32, offset: Option<i64>) -> Result<Letter> {
        self.retry_topic(topics).await?;
        let (source, name) = (self.existing(topics.source()).await?, TopicPartition::new(topics.source(), partition));
        let Some(range) = usize::try_from(partition).ok().and_then(|index| source.ranges.get(index)) else {
            return Err(Error::Refused(format!(
                "there is no {name}; the last partition is {}",
                source.ranges.len() - 1
            )));
        };
        let start = match offset {
            Some(offset) => offset,
            None => self.committed(topics, partition).await?.unwrap_or(0),
        };
        let mut rest: Extent = source.clone().only(|_| false);
        rest.ranges[partition as usize] = start.max(range.start)..range.end;
        let first = Reader::new(self, rest, Order::Any).next().await?;
        match (first.filter(|first| offset.is_none_or(|offset| first.offset() == offset)), offset) {
            (Some(first), _) => {
                let id = LetterId { topic_id: source.id, partition, offset: first.offset() };
                Ok(Letter::new(first.detached(), id, State::Pending))
            }
            (None, Some(offset)) => Err(Error::Refused(format!("{name} has no record at offset {offset}"))),
            (None, None) => Err(Error::Refused(format!(
                "{} has settled all of {name}, so it is held on nothing there",
                topics.group()
            ))),
        }
    }

    /// The group's committed offset in one source partition.
    pub async fn committed(&self, topics: &Topics, partition: i32) -> Result<Option<i64>> {
        let partition = [TopicPartition::new(topics.source(), partition)];
        let committed = committed_offsets(&self.cluster, topics.group(), &partition).await?;
        Ok(committed.into_iter().flatten().next().map(|committed| committed.position.offset))
    }

    /// Writes the `skip` entry for a record that [`Client::held`] gave. It needs no lock: two do no more than one.
    pub async fn skip(&self, topics: &Topics, held: &Letter, signature: Signature) -> Result<()> {
        signature.check()?;
        let (retry, record) = (self.retry_topic(topics).await?, held.record());
        let LetterId { topic_id, partition, offset } = held.id();
        let (timestamp, append_time) = (record.timestamp, record.append_time);
        let origin =
            Some(Origin { topic: topics.source().into(), topic_id, partition, offset, timestamp, append_time });
        let Signature { operator, note } = signature;
        let entry = Envelope { action: Some(Action::Skip), origin, operator, note, ..Envelope::default() };
        let producer = Producer::new(&self.cluster, &self.budget)?;
        let (destination, writer) = (producer.topic(retry).await?, producer.writer());
        let mut builder = RecordBuilder::new(topics.group(), Some(retry));
        writer.send(&destination, partition, builder.entry(None, &entry, self.cluster.env().now_ms()), 0);
        flush(&writer).await
    }

    async fn retry_topic<'a>(&self, topics: &'a Topics) -> Result<&'a str> {
        match topics.retry() {
            Some(retry) if self.extent(retry).await?.is_some() => Ok(retry),
            retry => Err(Error::Refused(format!(
                "a skip reaches a pipeline through its retry topic, and {} does not exist; a pipeline with none is told \
                 through `Handle::skip`",
                retry.unwrap_or("one")
            ))),
        }
    }
}
