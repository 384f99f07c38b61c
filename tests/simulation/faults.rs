//! The faults. Each begins at a random moment of the storm, may overlap any other, and undoes itself.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use kafka_protocol::ResponseError::*;
use klamm_testkit::Outage;
use tokio::time::{Instant, sleep};

use crate::downstream::Trouble;
use crate::member::Process;
use crate::setup::Kind;
use crate::world::{DLQ, OUTPUT, OUTPUT_PARTITIONS, RETRY, SOURCE, World};
use crate::{books, operator, traffic};

/// Records are sent at most this long before or after a fault begins.
const LEAD_MS: u64 = 300;

type Fault = for<'a> fn(&'a World) -> LocalBoxFuture<'a, Option<()>>;

/// Each with its name, and how often it may happen in one run. It gives `None` if it found nothing to act on.
pub const ALL: [(&str, u64, Fault); 16] = [
    ("fault: crash", 3, |world| Box::pin(async { any_process(world).map(|process| process.kill(world)) })),
    ("fault: shutdown", 3, |world| Box::pin(async { any_process(world).map(|it| it.terminated.cancel()) })),
    ("fault: member cut off", 2, |world| Box::pin(isolate(world))),
    ("fault: zombie", 1, |world| Box::pin(deceive(world))),
    ("fault: lossy network", 3, |world| Box::pin(lose_requests(world))),
    ("fault: connections cut", 3, |world| Box::pin(cut_connections(world))),
    ("fault: leader moved", 4, |world| Box::pin(move_leader(world))),
    ("fault: broker down", 2, |world| Box::pin(stop_broker(world))),
    ("fault: topic unwritable", 3, |world| Box::pin(refuse_writes(world))),
    ("fault: registry down", 2, |world| Box::pin(stop_registry(world))),
    ("fault: downstream in trouble", 4, |world| Box::pin(trouble_downstream(world))),
    ("fault: partition added", 1, |world| Box::pin(add_partition(world))),
    ("fault: paused by hand", 2, |world| Box::pin(pause(world))),
    ("fault: skipped by hand", 2, |world| Box::pin(skip(world))),
    ("fault: redrive", 3, |world| Box::pin(operator::redrive(world, false))),
    ("fault: redrive killed", 2, |world| Box::pin(operator::redrive(world, true))),
];

/// Each run leaves out some kinds of fault, since one that is always there hides what the others do alone.
pub async fn inflict(world: &World) {
    let mut faults = Vec::new();
    for (name, most, fault) in ALL {
        let count = if world.number(..3) == 0 { 0 } else { world.number(1..=most) };
        faults.extend((0..count).map(|_| async move {
            world.some_time().await;
            // A fault that meets no record in flight shows little.
            let records = async {
                sleep(world.millis(..2 * LEAD_MS)).await;
                traffic::burst(world);
            };
            let fault = async {
                sleep(Duration::from_millis(LEAD_MS)).await;
                tracing::info!("{name}");
                world.count(name, fault(world).await.is_some().into());
            };
            tokio::join!(biased; records, fault);
        }));
    }
    join_all(faults).await;
}

fn any_process(world: &World) -> Option<Arc<Process>> {
    let seat = world.number(..world.setup.members as u64) as usize;
    world.fleet.lock().seats.get(&seat).cloned().inspect(|process| tracing::debug!(process.name, "chosen"))
}

fn a_while(world: &World) -> Duration {
    let longest = world.pick(&[1_000, 6_000, 15_000]);
    world.millis(..longest)
}

async fn isolate(world: &World) -> Option<()> {
    let is_past_any_session = world.number(..6) == 0;
    let time = if is_past_any_session { Duration::from_secs(50) } else { a_while(world) };
    let name = any_process(world)?.name.clone();
    world.network.lock().isolated.insert(name, Instant::now() + time);
    sleep(time).await;
    Some(())
}

/// The group gives a member's partitions away while it goes on with them, as one does that wakes from a long freeze.
async fn deceive(world: &World) -> Option<()> {
    let name = any_process(world).filter(|_| world.setup.is_exactly_once)?.name.clone();
    // Under KIP-848 the session is the broker's 45 s.
    let bursts = if world.setup.protocol.0 == "group.protocol" { 12 } else { 5 };
    let gap = Duration::from_secs(5);
    world.network.lock().zombies.insert(name, Instant::now() + gap * bursts);
    for _ in 0..bursts {
        traffic::burst(world);
        sleep(gap).await;
    }
    Some(())
}

async fn lose_requests(world: &World) -> Option<()> {
    let loss = world.pick(&[3, 10, 30]);
    world.network.lock().loss += loss;
    sleep(a_while(world)).await;
    world.network.lock().loss -= loss;
    Some(())
}

async fn cut_connections(world: &World) -> Option<()> {
    world.cluster.cut_connections();
    Some(())
}

fn any_broker(world: &World) -> i32 {
    world.number(1..=world.setup.brokers.into()) as i32
}

async fn move_leader(world: &World) -> Option<()> {
    let topic = world.pick(&world.cluster.topics());
    let partitions = if topic == OUTPUT { OUTPUT_PARTITIONS } else { world.setup.partitions };
    world.cluster.move_leader(&topic, world.number(..partitions as u64) as i32, any_broker(world));
    Some(())
}

async fn stop_broker(world: &World) -> Option<()> {
    let broker = any_broker(world);
    world.cluster.set_broker_up(broker, false);
    sleep(a_while(world)).await;
    world.cluster.set_broker_up(broker, true);
    Some(())
}

async fn refuse_writes(world: &World) -> Option<()> {
    let topics =
        [DLQ, DLQ, DLQ, RETRY, OUTPUT, "t.g.parked.2s", books::TOTALS, books::WINDOWS, "t.g.deferred", books::BLOCKED];
    let topic = world.pick(&topics[..if world.setup.kind == Kind::Stateless { 6 } else { topics.len() }]);
    let errors = [NotEnoughReplicas, TopicAuthorizationFailed, UnknownTopicOrPartition, MessageTooLarge];
    // Output that is too large is its record's fault, and makes a dead letter.
    let error = world.pick(&errors[..errors.len() - usize::from(topic == OUTPUT)]);
    tracing::info!(topic, %error);
    world.network.lock().unwritable.insert(topic.into(), error);
    sleep(a_while(world)).await;
    world.network.lock().unwritable.remove(topic);
    Some(())
}

async fn stop_registry(world: &World) -> Option<()> {
    let outages = [Outage::Unreachable, Outage::Hang, Outage::Status(503), Outage::Status(429), Outage::Status(401)];
    world.cluster.registry().set_outage(Some(world.pick(&outages)));
    sleep(a_while(world)).await;
    world.cluster.registry().set_outage(None);
    Some(())
}

async fn trouble_downstream(world: &World) -> Option<()> {
    use Trouble::*;
    let troubles = [Refusing, RetryAfter(world.millis(..3_000)), Unreachable, Hanging, Crowded, DeadShard(0)];
    let is_of_keys = world.setup.kind == Kind::Keys && world.pick(&[true, false]);
    let trouble = if is_of_keys { DeadKeys(world.number(1..=traffic::KEYS) as u8) } else { world.pick(&troubles) };
    tracing::info!(?trouble);
    world.downstream.lock().trouble = Some(trouble);
    sleep(a_while(world)).await;
    world.downstream.lock().trouble = None;
    Some(())
}

async fn add_partition(world: &World) -> Option<()> {
    // That would make state wrong, so it stops the pipeline.
    (world.setup.kind == Kind::Stateless).then_some(())?;
    let total = world.traffic.lock().add_partition();
    world.cluster.add_partitions(SOURCE, total);
    Some(())
}

async fn pause(world: &World) -> Option<()> {
    let handle = any_process(world)?.handle.get()?.clone();
    if world.pick(&[true, false]) {
        handle.pause()
    } else {
        handle.pause_partition(SOURCE, 0)
    }
    sleep(a_while(world)).await;
    handle.resume();
    Some(())
}

async fn skip(world: &World) -> Option<()> {
    let held = || {
        let handle = any_process(world)?.handle.get()?.clone();
        let mut sources = handle.status().partitions.into_iter().filter(|status| status.topic == SOURCE);
        sources.find_map(|it| Some((handle.clone(), it.partition, it.holds.iter().find_map(|hold| hold.offset)?)))
    };
    for _ in 0..50 {
        if let Some((handle, partition, offset)) = held() {
            tracing::info!(partition, offset, "skipping");
            world.history.blame(partition, offset);
            return handle.skip(SOURCE, partition, offset).then_some(());
        }
        sleep(Duration::from_millis(100)).await;
    }
    None
}
