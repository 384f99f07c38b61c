//! One task for each source partition. It owns that partition's feed, and those of its retry and parked partitions.
//!
//! A `reader` yields a feed's records. `in_order`, `by_key` or `batched` hands them to `attempts`, which passes the `gate`,
//! runs the steps, asks the policy about a failure, and has each record settled. Everything else sees a [`View`].

mod attempts;
mod batched;
mod batches;
mod by_key;
mod calls;
mod chores;
mod context;
mod entries;
mod feed;
mod gate;
mod halves;
mod in_order;
mod key_window;
mod members;
mod outside;
mod pause;
mod quarantine;
mod reader;
mod refusals;
mod skips;
mod suspects;
mod turns;
mod view;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use uuid::Uuid;

pub(crate) use self::context::{Context, Log, Logs};
use self::feed::Feed;
use self::quarantine::Quarantine;
use self::reader::Reader;
use self::turns::Turns;
pub(crate) use self::view::{Opened, Restart, View};
use crate::assignment::SourceTopic;
use crate::holds::Closed;

/// Gives a view of each feed, and the task, which ends when all of them have closed.
pub(crate) fn open(
    context: &Arc<Context>,
    source: &Arc<SourceTopic>,
    retry_topic_id: Option<Uuid>,
    feeds: Vec<Opened>,
) -> (Vec<Arc<View>>, impl Future<Output = ()> + use<>) {
    let open = |opened| {
        let view = Arc::new(View::new(context, source, &opened));
        let quarantine = Quarantine::new(context, &view, &opened);
        let log = context.logs.open(&opened.assigned, opened.start);
        view.holds.attach(log.control());
        (view, quarantine, log, opened)
    };
    let feeds: Vec<_> = feeds.into_iter().map(open).collect();
    let views: Vec<_> = feeds.iter().map(|(view, ..)| view.clone()).collect();
    let context = context.clone();
    let task = async move {
        let turns = Turns::new(context.spec.calls_per_partition);
        let mut feeds = feeds.into_iter().map(|(view, quarantine, log, opened)| {
            let context = &*context;
            let turns = &turns;
            Box::pin(
                async move { run(Feed::new(context, turns, &view, quarantine, retry_topic_id), log, opened).await },
            )
        });
        let Some(source) = feeds.next() else { return };
        // Only those that were woken are polled, and the source is woken all the time.
        let others = feeds.collect::<FuturesUnordered<_>>().count();
        tokio::join!(biased; source, others);
    };
    (views, task)
}

async fn run(feed: Feed<'_>, log: Box<dyn Log>, opened: Opened) {
    let work = async {
        let Err(Closed) = work(&feed, log, opened).await;
        // Output that is refused now still has to become a letter.
        if !feed.view.outbox.is_void() {
            let _ = feed.settler.acknowledged(&*feed.view.outbox.output).await;
        }
    };
    tokio::select! {
        biased;
        () = work => {}
        () = chores::run(&feed) => {}
    }
}

async fn work(feed: &Feed<'_>, mut log: Box<dyn Log>, opened: Opened) -> Result<std::convert::Infallible, Closed> {
    let spec = &feed.context.spec;
    if feed.is_stored_outside {
        feed.holds.unless_closing(Box::pin(outside::start(feed, &mut *log, &opened))).await?;
    }
    let mut reader = Reader::new(feed, log).await?;
    Box::pin(suspects::run(feed, &mut reader)).await?;
    match (spec.batch, spec.calls_per_partition) {
        (Some((max, linger)), _) => Box::pin(batched::run(feed, &mut reader, max, linger)).await,
        (None, 1) => in_order::run(feed, &mut reader).await,
        (None, calls) => Box::pin(by_key::run(feed, &mut reader, calls)).await,
    }
}
