//! `offsets_from`: a source partition whose position the handler stores, together with its work.
//!
//! A start from there passes over every earlier record, so their dead letters must be safe before the handler moves it.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use klamm_client::backoff::Backoff;
use klamm_client::partition::Position;
use tokio::time::{sleep, timeout};

use super::context::Log;
use super::feed::Feed;
use super::gate::{Gate, Stop};
use super::members::Members;
use super::view::Opened;
use crate::commit::handled;
use crate::fault::Fault;
use crate::holds::NO_FETCH;
use crate::spec::OffsetsFrom;
use crate::{Failure, HoldReason, panics};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(8));

/// Asks where to start, for as long as that takes, and moves the feed there.
pub(super) async fn start(feed: &Feed<'_>, log: &mut dyn Log, opened: &Opened) {
    let outbox = &feed.view.outbox;
    let Some(ask) = feed.context.spec.offsets_from.as_ref().filter(|_| !opened.is_restart) else { return };
    let known = opened.committed.as_ref().and_then(|commit| handled(&commit.metadata));
    outbox.set_handled(known);
    let mut held = None;
    let mut failures = 0;
    let stored = loop {
        match stored(feed, ask).await {
            Ok(Some(stored)) => break stored,
            Ok(None) => return,
            Err(fault) => feed.holds.keep(&mut held, HoldReason::Offsets, NO_FETCH, feed.describe(&fault), None),
        }
        failures += 1;
        sleep(feed.context.env.jitter(BACKOFF.after(failures))).await;
    };
    // The handler never sees a dead letter or a dropped record. If it has all that it took, those have settled too.
    let is_whole = known.is_some_and(|known| known <= stored);
    if stored > opened.start.offset || (stored < opened.start.offset && !is_whole) {
        tracing::info!(partition = %feed.view.partition(), offset = stored, "starting where offsets_from says");
        outbox.move_start(Position::at(stored));
        log.rewind(Position::at(stored));
    }
    outbox.set_handled(Some(stored));
}

async fn stored(feed: &Feed<'_>, ask: &OffsetsFrom) -> Result<Option<i64>, Fault> {
    let spec = &feed.context.spec;
    let partition = feed.view.partition();
    let asked = || ask(partition.topic.to_string(), partition.partition);
    let mut answer = panics::contain(spec.redact_errors, asked).map_err(Fault::Panic)?;
    let answer = poll_fn(|cx| match panics::contain(spec.redact_errors, || answer.as_mut().poll(cx)) {
        Ok(answer) => answer.map_err(Fault::Failure),
        Err(text) => Poll::Ready(Err(Fault::Panic(text))),
    });
    let failed = |why| Err(Fault::Failure(Failure::overloaded(format!("offsets_from gave {why}"))));
    match timeout(spec.timeout, answer).await {
        Ok(Ok(Some(offset @ ..0))) => failed(format!("{offset}, which is no offset; give None where none is stored")),
        Ok(answer) => answer,
        Err(_) => failed(format!("no answer within {:?}", spec.timeout)),
    }
}

/// Waits until the first member has no letter before it that a crash could lose. Gives how many items have none.
pub(super) async fn until_safe(feed: &Feed<'_>, gate: &mut Gate<'_>, members: &mut Members) -> Result<usize, Stop> {
    let letters = &*feed.view.outbox.letters;
    if letters.first_pending().is_some() {
        feed.settler.reach(gate.offset);
        gate.step_out().await;
        gate.until_safe(letters).await?;
    }
    // A transaction cannot take a letter before the members in front of it have settled.
    let next = letters.first_pending().unwrap_or(i64::MAX);
    Ok(members.all.iter().take_while(|member| member.input.offset < next).map(|member| member.left).sum())
}
