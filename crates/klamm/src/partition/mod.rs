//! One task for each source partition. It owns that partition's feed, and those of its retry and parked partitions.
//!
//! A `reader` yields a feed's records. `in_order`, `by_key` or `batched` hands them to `attempts`, which passes the `gate`,
//! runs the steps, asks the policy about a failure, and has each record settled. `stores` restores and saves its state. Everything
//! else sees a [`View`].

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
mod replay;
mod shared;
mod siblings;
mod skips;
mod stores;
mod suspects;
mod tables;
mod turns;
mod view;
mod warmer;

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use klamm_client::group::Committed;

pub(crate) use self::context::{Context, Log, Logs};
use self::feed::Feed;
use self::quarantine::Quarantine;
use self::reader::Reader;
pub(crate) use self::shared::{Changelogs, Layout, SharedState, TableState};
use self::siblings::Siblings;
pub(crate) use self::stores::TICK;
pub(crate) use self::tables::keep_loading;
use self::turns::Turns;
pub(crate) use self::view::{Opened, Restart, View};
use crate::assignment::Sources;
use crate::holds::Closed;

/// Gives a view of each feed, and the task, which ends when all of them have closed.
pub(crate) fn open(
    context: &Arc<Context>,
    sources: &Sources,
    feeds: Vec<Opened>,
) -> (Vec<Arc<View>>, impl Future<Output = ()> + use<>) {
    let first = &feeds[0].assigned.partition;
    let lessons = context.state.lessons.lock().get_mut(first).map(|lessons| lessons.current()).unwrap_or_default();
    let state = stores::open(context, first, &lessons);
    let mut views = Vec::new();
    let mut parts = Vec::new();
    for opened in feeds {
        let view = Arc::new(View::new(context, &sources[&opened.assigned.source], &opened, state.as_ref()));
        let log = context.logs.open(&opened.assigned, opened.start);
        view.holds.attach(log.control());
        parts.push((Quarantine::new(context, &view, &opened), (log, opened)));
        views.push(view);
    }
    let siblings = Siblings {
        turns: Turns::new(context.spec.calls_per_partition),
        outboxes: views.iter().map(|view| view.outbox.clone()).collect(),
        lessons,
        lessons_end: Default::default(),
        batch_times: state.iter().flat_map(|it| 0..it.stores.setting.sources).map(|_| Default::default()).collect(),
    };
    let context = context.clone();
    (views.clone(), async move {
        let (quarantines, starts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let feeds = views.iter().zip(quarantines).map(|(view, it)| Feed::new(&context, &siblings, view, it));
        let feeds: Vec<_> = feeds.collect();
        let found: Vec<(Option<Committed>, bool)> =
            starts.iter().map(|(_, opened)| (opened.committed.clone(), opened.is_restart)).collect();
        let records = async {
            let mut runs = feeds.iter().zip(starts).map(|(feed, (log, opened))| Box::pin(run(feed, log, opened)));
            let Some(source) = runs.next() else { return };
            // Only those that were woken are polled, and the source is woken all the time.
            let others = runs.collect::<FuturesUnordered<_>>().count();
            tokio::join!(biased; source, others);
        };
        match &state {
            Some(state) => Box::pin(stores::run(&feeds, state, &found, records)).await,
            None => records.await,
        }
    })
}

async fn run(feed: &Feed<'_>, log: Box<dyn Log>, opened: Opened) {
    let work = async {
        let Err(Closed) = work(feed, log, opened).await;
        // Output that is refused now still has to become a letter.
        if !feed.view.outbox.is_void() && !feed.has_state() {
            let _ = feed.settler.acknowledged(&*feed.view.outbox.output).await;
        }
    };
    tokio::select! {
        biased;
        () = work => {}
        () = chores::run(feed) => {}
    }
}

async fn work(feed: &Feed<'_>, mut log: Box<dyn Log>, opened: Opened) -> Result<std::convert::Infallible, Closed> {
    let spec = &feed.context.spec;
    if !spec.source.tables.is_empty() {
        feed.holds.unless_closing(Box::pin(tables::until_whole(feed.context))).await?;
    }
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
