//! `quarantine_crashes`: runs the records that may have killed the process, one at a time, and dead-letters a killer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use klamm_dlq::Reason;

use super::attempts::Attempts;
use super::feed::Feed;
use super::in_order;
use super::reader::Reader;
use crate::fault::Fault;
use crate::holds::Closed;
use crate::policy::Fate;
use crate::settle::End;

/// The killer ran within one commit interval of the last commit, so this many intervals of careful work pass it.
const CAREFUL_INTERVALS: u32 = 3;

/// Killers found in this process. One explains the unclean starts of every other feed.
static KILLERS: AtomicU64 = AtomicU64::new(0);

/// Stores the start, and runs the feed's careful mode if it has one.
pub(super) async fn run(feed: &Feed<'_>, reader: &mut Reader<'_>) -> Result<(), Closed> {
    let Feed { view, holds, quarantine, context, .. } = feed;
    let outbox = &view.outbox;
    let Some((found, start)) = outbox.change_starts(|starts, offset| (*starts, *offset)) else { return Ok(()) };
    let killers_before = KILLERS.load(Relaxed);
    holds.unless_closing(quarantine.store(&context.committer)).await?;
    if !quarantine.is_careful() {
        return Ok(());
    }
    tracing::warn!(partition = %view.partition(), offset = start, "repeated unclean starts; running one record at a time");
    let mut attempts = Attempts::new(feed, 1);
    while found.convicts() && reader.position() <= start {
        match reader.next().await? {
            Some(input) if input.offset == start => {
                feed.settler.settle(&input, End::Failed(Fate::DeadLetter(Reason::Crash), &Fault::Crash)).await?;
                KILLERS.fetch_add(1, Relaxed);
            }
            // Retention or compaction has taken the record.
            Some(input) => in_order::settle(feed, reader, &mut attempts, input, None).await?,
            None => {}
        }
        feed.settler.reach(reader.position());
    }
    let enough = context.committer.interval.saturating_mul(CAREFUL_INTERVALS);
    loop {
        let is_suspect = found.deaths > 0 && outbox.passed() <= start;
        let is_unexplained = killers_before == KILLERS.load(Relaxed) && quarantine.worked() < enough;
        // No earlier run got past where the log ended at this one's start.
        if !(is_suspect || (is_unexplained && outbox.passed() < view.end)) {
            break;
        }
        in_order::step(feed, reader, &mut attempts).await?;
    }
    holds.unless_closing(outbox.flush()).await?;
    holds.unless_closing(quarantine.store(&context.committer)).await?;
    quarantine.relax();
    tracing::info!(partition = %view.partition(), "no longer running one record at a time");
    Ok(())
}
