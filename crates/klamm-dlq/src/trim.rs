//! Removes what is old and closed from topics that keep everything, so that they do not grow for ever.

use klamm_client::admin::{self, At};
use klamm_client::group::committed_offsets;
use klamm_client::produce::Producer;

use crate::client::{Client, Dlq, Extent, Target};
use crate::error::Result;
use crate::format::{LetterId, RecordBuilder, Stamp};
use crate::ledger::Ledger;
use crate::letter::Facts;
use crate::reader::{Order, Reader};
use crate::topics::{Shape, TRIM_AFTER_MS, Topics};
use crate::write::flush;

/// Trims each partition up to its first record that is young or still needed. Two processes may do this at once.
pub(crate) async fn trim(client: &Client, topics: &Topics) -> Result<()> {
    for (_, name) in topics.parked().iter().chain(topics.retired()) {
        if let Some(old) = old_part(client, name).await? {
            delete(client, &consumed(client, topics.group(), old).await?).await?;
        }
    }
    let (Some(dlq), Some(ledger)) = (topics.dlq(), topics.ledger()) else { return Ok(()) };
    let Some(whole_ledger) = client.extent(&ledger).await? else { return Ok(()) };
    let old_letters = old_part(client, dlq).await?;
    let old_entries = old_part(client, &ledger).await?;
    if old_letters.is_none() && old_entries.is_none() {
        return Ok(());
    }

    let dlq = client.open(Target::named(dlq)).await?;
    let old_letters = old_letters.filter(|old| old.id == dlq.extent.id);
    let mut states = Ledger::new(&dlq);
    let closed = closed_prefix(&dlq, old_letters.as_ref(), &mut states).await?;
    delete(client, &closed).await?;
    mark(client, topics, &closed, &ledger).await?;

    let Some(mut old) = old_entries.filter(|old| old.id == whole_ledger.id) else { return Ok(()) };
    if topics.retry().is_some() {
        old = consumed(client, topics.group(), old).await?;
    }
    delete(client, &needless_prefix(&dlq, topics.group(), old, &closed, &mut states).await?).await
}

/// The records that are old enough, if klamm may trim the topic and there are any.
async fn old_part(client: &Client, topic: &str) -> Result<Option<Extent>> {
    let Some(mut extent) = client.extent(topic).await?.filter(|extent| extent.len() > 0) else { return Ok(None) };
    if !Shape::read(&client.cluster, topic).await?.is_trimmed() {
        return Ok(None);
    }
    let young = At::Time(client.cluster.env().now_ms() - TRIM_AFTER_MS);
    let ends = admin::list_offsets(&client.cluster, &extent.partitions(), young).await?;
    extent.ranges.iter_mut().zip(ends).for_each(|(range, end)| range.end = range.end.min(end));
    Ok(Some(extent).filter(|old| old.len() > 0))
}

/// What the group has committed past.
async fn consumed(client: &Client, group: &str, mut part: Extent) -> Result<Extent> {
    let commits = committed_offsets(&client.cluster, group, &part.partitions()).await?;
    for (range, commit) in part.ranges.iter_mut().zip(commits) {
        range.end = range.end.min(commit.map_or(0, |commit| commit.position.offset));
    }
    Ok(part)
}

/// The old letters before the first open one. It claims all the others, which stay.
async fn closed_prefix(dlq: &Dlq, old: Option<&Extent>, ledger: &mut Ledger) -> Result<Extent> {
    let mut prefix = dlq.extent.clone();
    for (index, range) in prefix.ranges.iter_mut().enumerate() {
        range.end = old.and_then(|old| old.ranges.get(index)).map_or(range.start, |old| old.end.min(range.end));
    }
    let mut reader = Reader::new(&dlq.client, dlq.extent.clone(), Order::Any);
    while let Some(stored) = reader.next().await? {
        let record = stored.record();
        let stamp = Stamp::read(record.headers);
        let facts = Facts::read(record, &stamp);
        if let Some(topic) = ledger.must_load_first(&facts) {
            reader.put_back(stored);
            ledger.load(topic).await?;
            continue;
        }
        let id = LetterId { topic_id: dlq.extent.id, partition: stored.partition, offset: record.offset };
        let (identity, place) = ledger.keys(id, &facts).await?;
        let is_closed = stamp.action().is_ok() && [identity, place].into_iter().any(|key| ledger.book.is_closed(key));
        let range = &mut prefix.ranges[stored.partition as usize];
        if !is_closed || record.offset >= range.end {
            range.end = range.end.min(record.offset);
            ledger.book.claim(identity);
            ledger.book.claim(place);
        }
    }
    Ok(prefix)
}

/// Tells readers that the missing letters were closed, which the entries that go next no longer can.
async fn mark(client: &Client, topics: &Topics, trimmed: &Extent, ledger: &str) -> Result<()> {
    let producer = Producer::new(&client.cluster, &client.budget)?;
    let destination = producer.topic(ledger).await?;
    let writer = producer.writer();
    let mut builder = RecordBuilder::new(topics.group(), topics.retry());
    for (partition, range) in (0..).zip(&trimmed.ranges).filter(|(_, range)| !range.is_empty()) {
        let kept = LetterId { topic_id: trimmed.id, partition, offset: range.end };
        writer.send(&destination, partition, builder.trimmed(kept, client.cluster.env().now_ms()), 0);
    }
    flush(&writer).await
}

/// The entries of `old` before the first that a remaining letter, or another group, may need.
async fn needless_prefix(
    dlq: &Dlq,
    group: &str,
    mut old: Extent,
    trimmed: &Extent,
    ledger: &mut Ledger,
) -> Result<Extent> {
    let is_newest_mark = |kept: LetterId| {
        kept.topic_id == trimmed.id
            && trimmed.ranges.get(kept.partition as usize).is_some_and(|now| now.end <= kept.offset)
    };
    let mut reader = Reader::new(&dlq.client, old.clone(), Order::Any);
    while let Some(entry) = reader.next().await? {
        let stamp = Stamp::read(entry.record().headers);
        let is_needed = stamp.group.text().is_some_and(|owner| owner != group)
            || stamp.trimmed().is_some_and(is_newest_mark)
            || match ledger.book.enter(&stamp) {
                Ok(said) => said.is_some_and(|(key, _)| ledger.book.is_claimed(key)),
                Err(_) => true,
            };
        if is_needed {
            let range = &mut old.ranges[entry.partition as usize];
            range.end = range.end.min(entry.offset());
        }
    }
    Ok(old)
}

async fn delete(client: &Client, prefix: &Extent) -> Result<()> {
    // The request names the topic, and one that was recreated meanwhile has other records at these offsets.
    if prefix.len() == 0 || client.cluster.fresh_topic(&prefix.topic).await?.id != prefix.id {
        return Ok(());
    }
    for (partition, range) in prefix.partitions().iter().zip(&prefix.ranges).filter(|(_, range)| !range.is_empty()) {
        admin::delete_records(&client.cluster, partition, range.end).await?;
    }
    Ok(())
}
