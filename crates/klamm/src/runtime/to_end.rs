//! Finds when a pipeline that runs to the end has got there.

use std::time::Duration;

use klamm_client::fetch::Event;
use klamm_client::group;
use klamm_client::partition::TopicPartition;
use tokio::time::{Instant, sleep};

use super::ends::{End, Ends};
use super::kafka::Kafka;
use crate::HoldReason;
use crate::observe::Monitor;
use crate::partition::{Context, TICK, View};

const LOOK: Duration = Duration::from_millis(25);
/// The pause after the coordinator has been asked.
const ASK: Duration = Duration::from_millis(250);

/// Gives the count of the records that wait for their keys, or were parked before the start and are not due.
pub(super) async fn until_reached(context: &Context, kafka: &Kafka, monitor: &Monitor, ends: &Ends) -> u64 {
    // A window that the last record has closed is due only at the next tick of its clock.
    let calm = if context.spec.shares_state() { 2 * TICK } else { Duration::ZERO };
    let exists = |partition: &TopicPartition, end: &End| {
        kafka.cluster.cached(&partition.topic).is_some_and(|topic| topic.id == end.topic_id)
    };
    let mut calm_since = None;
    loop {
        sleep(LOOK).await;
        let views = monitor.state().views.clone();
        let left = Vec::from_iter(ends.iter().filter(|(partition, end)| exists(partition, end)));
        let (own, foreign): (Vec<_>, Vec<_>) = left.into_iter().partition(|(it, _)| views.contains_key(it));
        if !own.iter().all(|(partition, end)| is_done(&views[partition], end)) {
            calm_since = None;
        } else if calm_since.get_or_insert_with(Instant::now).elapsed() >= calm {
            if foreign.is_empty() || (monitor.state().is_member && have_others_ended(context, kafka, &foreign).await) {
                let mut waiting = monitor.status().blocked.map_or(0, |blocked| blocked.followers);
                for (partition, end) in own {
                    waiting += if end.is_parked { count_left(context, &views[partition], end).await } else { 0 };
                }
                return waiting;
            }
            sleep(if views.is_empty() { LOOK } else { ASK }).await;
        }
    }
}

fn is_done(view: &View, end: &End) -> bool {
    let outbox = &view.outbox;
    let goal = if view.holds.has(HoldReason::NotDue) { outbox.passed() } else { end.own };
    !outbox.is_void()
        && outbox.settled() >= goal
        && view.stores.as_ref().is_none_or(|stores| stores.is_restored() && stores.due(1).is_empty())
        && view.keys.as_ref().is_none_or(|keys| !keys.is_releasing())
}

/// A member that is alone has yet to get these partitions.
async fn have_others_ended(context: &Context, kafka: &Kafka, foreign: &[(&TopicPartition, &End)]) -> bool {
    let has_sources = foreign.iter().any(|(_, end)| end.is_source);
    let members = group::members(&kafka.cluster, &context.spec.source.group).await;
    if !has_sources || !members.is_ok_and(|members| members.len() > 1) {
        return false;
    }
    let goals = foreign.iter().filter(|(_, end)| !end.is_parked);
    let (partitions, goals): (Vec<_>, Vec<_>) =
        goals.filter_map(|(it, end)| Some(((*it).clone(), end.foreign?))).unzip();
    kafka.member.committed(&partitions).await.is_ok_and(|commits| {
        commits.iter().zip(goals).all(|(commit, goal)| commit.as_ref().is_some_and(|it| it.position.offset >= goal))
    })
}

/// Offsets would count the markers of transactions too.
async fn count_left(context: &Context, view: &View, end: &End) -> u64 {
    let mut position = view.outbox.passed();
    let mut log = context.logs.read(view.partition(), end.topic_id, position, Some(end.own));
    let mut count = 0;
    while position < end.own {
        position = match log.next().await {
            Event::Batch(batch) => {
                count += batch.next_offset().min(end.own) - batch.base_offset().max(position);
                batch.next_offset()
            }
            Event::Advanced(to) => to.offset,
            Event::Lost { to, .. } => to,
            Event::Fault(_) | Event::Healed => position,
            Event::Truncated(_) | Event::Recreated => break,
        };
    }
    count.max(0) as u64
}
