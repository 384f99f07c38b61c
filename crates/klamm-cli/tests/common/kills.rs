//! Kills a redrive in the middle of a write, again and again.

use kafka_protocol::messages::ProduceRequest;
use klamm_client::batch::split;
use support::{Action, Api, Request};
use tokio::sync::oneshot;

use super::Desk;

/// What becomes of the write during which a run is killed.
#[derive(Clone, Copy)]
pub enum Fate {
    /// The broker has it, and the run never hears so.
    Stored,
    /// The broker never gets it.
    Lost,
    /// The broker gets it after the next run has read the ledger. Another kill must follow.
    Late,
    /// The broker has it, and the commit of its transaction, and the run never hears so.
    Committed,
}

/// Kills one run for each of `fates`, each after a share of the DLQ's `count` letters, and lets a last run finish.
pub async fn redrive_with_kills(desk: &Desk, count: i64, options: &str, fates: &[Fate]) {
    // No killed run gets near its limit, which only spares a debug build from counting every letter before each.
    let (mut late, command) = (None, format!("redrive --yes {options} --limit {}", count / 4));
    for &fate in fates {
        let ((trip, tripped), (release, released)) = (oneshot::channel(), oneshot::channel::<()>());
        let mut action = Some(match fate {
            Fate::Stored | Fate::Committed => Action::DropResponse,
            Fate::Lost => Action::DropRequest,
            Fate::Late => Action::Wait(Box::pin(async { released.await.unwrap_or_default() })),
        });
        let (mut trip, mut left) = (Some(trip), count / (4 * fates.len() as i64));
        let _rule = desk.kafka.intercept(move |request| {
            left -= records(request);
            match trip.take_if(|_| left <= 0 && (!matches!(fate, Fate::Committed) || request.api() == Api::EndTxn)) {
                Some(trip) => trip.send(()).ok().and(action.take()).unwrap(),
                None => Action::Pass,
            }
        });
        // The run is killed when its future is dropped.
        tokio::select! {
            _ = tripped => {}
            ran = desk.klamm(&command) => panic!("the run ended before it was killed: {ran:?}"),
        }
        drop(late.replace(release));
    }
    desk.klamm(&format!("redrive --yes {options}")).await.says(0, &[]);
}

fn records(request: &Request) -> i64 {
    let topics = request.decode::<ProduceRequest>().into_iter().flat_map(|produce| produce.topic_data);
    let batches = topics.flat_map(|topic| topic.partition_data).flat_map(|data| split(data.records.unwrap()));
    batches.map(|batch| i64::from(batch.unwrap().count())).sum()
}
