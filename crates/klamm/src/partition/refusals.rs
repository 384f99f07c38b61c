//! Output that the broker will never take makes a dead letter of its source record.
//!
//! That record has long been let go by then, so it is read again. No user code runs.

use klamm_client::fetch::Event;
use klamm_client::partition::Position;
use klamm_dlq::Reason;
use tokio::time::{Instant, sleep};

use super::entries;
use super::feed::Feed;
use super::gate::GIVE_BACK_AFTER;
use crate::HoldReason;
use crate::fault::Fault;
use crate::holds::{Held, NO_CALL, NO_FETCH};
use crate::input::Input;
use crate::policy::{Blame, Decision, Failures, Fate};

/// It returns only when the feed closes.
pub(super) async fn run(feed: &Feed<'_>) {
    let output = &*feed.view.outbox.output;
    let mut failures = Failures::default();
    let mut held = None;
    loop {
        // A hold lasts until the output that was sent again is taken.
        let refusal = tokio::select! {
            biased;
            refusal = output.refused() => refusal,
            () = output.flush(feed.view.outbox.passed()), if held.is_some() => {
                held = None;
                failures = Failures::default();
                continue;
            }
        };
        let offset = refusal.tag;
        // Another child of its record may have been refused before.
        if !feed.settler.is_overturned(offset) {
            let fault = Fault::Refused(refusal.error.to_string());
            let Some((fate, fault)) = judge(feed, offset, fault, &mut failures, &mut held).await else {
                output.resolve(refusal, false);
                continue;
            };
            if let Some(input) = read_again(feed, offset, &mut held).await
                && feed.settler.overturn(&input, fate, &fault).await.is_err()
            {
                return;
            }
        }
        held = None;
        failures = Failures::default();
        output.resolve(refusal, true);
    }
}

/// `None` if the policy has no room for a letter, and the output is to be sent again.
async fn judge(
    feed: &Feed<'_>,
    offset: i64,
    fault: Fault,
    failures: &mut Failures,
    held: &mut Option<Held>,
) -> Option<(Fate, Fault)> {
    let decision = feed.recent.decide(&fault, Blame::Known, failures, &feed.context.spec.policy, Instant::now());
    let Decision::Hold(reason, time) = decision else {
        return Some((Fate::DeadLetter(Reason::Rejected), fault));
    };
    feed.holds.keep(held, reason, NO_FETCH | NO_CALL, feed.describe(&fault), Some(offset));
    tokio::select! {
        biased;
        why = feed.view.until_skipped(offset) => Some((Fate::DeadLetter(Reason::Operator), Fault::Skipped(why))),
        () = feed.pause.released() => None,
        () = sleep(feed.context.env.jitter(time)) => None,
    }
}

/// `None` if the record has left its topic, and an operator has agreed to go on without a letter.
async fn read_again(feed: &Feed<'_>, offset: i64, held: &mut Option<Held>) -> Option<Input> {
    let mut hold =
        |detail: &str, offset| feed.holds.keep(held, HoldReason::Output, NO_FETCH | NO_CALL, detail.to_owned(), offset);
    let mut found = std::pin::pin!(find(feed, offset));
    let input = match tokio::time::timeout(GIVE_BACK_AFTER, &mut found).await {
        Ok(input) => input,
        Err(_) => {
            // A held feed gives back its buffers, which this reading may be waiting for.
            hold("output was refused, and its record is being read again for its dead letter", None);
            found.await
        }
    };
    if input.is_none() {
        *held = None;
        let detail =
            "output was refused, and its record has left the topic; a skip drops the output, with no dead letter";
        feed.holds.keep(held, HoldReason::Output, NO_FETCH | NO_CALL, detail.to_owned(), Some(offset));
        feed.view.until_skipped(offset).await;
    }
    input
}

async fn find(feed: &Feed<'_>, offset: i64) -> Option<Input> {
    let mut log = feed.context.logs.open(feed.view.assigned(), Position::at(offset));
    loop {
        match log.next().await {
            Event::Batch(raw) if raw.next_offset() > offset => {
                let batch = raw.open(feed.context.budget.batch_limit()).ok()?;
                let record = batch.records().map_while(Result::ok).find(|record| record.offset == offset)?;
                return entries::input(feed.view.assigned(), record).ok();
            }
            Event::Batch(_) | Event::Fault(_) | Event::Healed => {}
            Event::Advanced(to) if to.offset <= offset => {}
            Event::Advanced(_) | Event::Lost { .. } | Event::Truncated(_) | Event::Recreated => return None,
        }
    }
}
