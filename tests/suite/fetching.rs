//! Pipelines against the shapes and sizes that a log can have.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use klamm::prelude::*;
use klamm::{Handle, HoldReason};
use klamm_client::admin;
use klamm_client::batch::Compression;
use klamm_client::partition::TopicPartition;
use support::{Action, Api, Job, Kafka, Message, Request, eventually, unique, within};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// Starts a pipeline that takes any bytes.
pub async fn start_with(job: &Job, settings: &[(&str, &str)]) -> Handle {
    let calls = job.calls.clone();
    let flow = Pipeline::group(&job.group).consume(&job.topic, bytes());
    let pipeline = flow.for_each(async move |record| calls.note(&record, Ok(())));
    within("the start", pipeline.spawn(config(job, settings))).await.unwrap()
}

pub fn config(job: &Job, settings: &[(&str, &str)]) -> Config {
    settings.iter().fold(job.config(), |config, (name, value)| config.set(name, value).unwrap())
}

/// Writes `count` batches, each of one record of `bytes`.
async fn send_batches(job: &Job, partition: i32, count: usize, bytes: usize) {
    for _ in 0..count {
        job.send([Message::new(vec![b'x'; bytes]).on(partition)]).await;
    }
}

pub async fn send_compressed(job: &Job, message: Message, codec: Compression) {
    let (partition, batch) = Message::pack([message], job.kafka.client().env().now_ms(), codec).remove(0);
    job.kafka.send_batch(&job.topic, partition, batch.bytes().clone()).await;
}

/// Starts a pipeline, and pauses it once it owns its partitions.
async fn start_paused(job: &Job, partitions: usize, settings: &[(&str, &str)]) -> Handle {
    let handle = start_with(job, settings).await;
    handle.pause();
    eventually("the assignment", async || job.owned(&handle) == partitions).await;
    handle
}

fn fetches(job: &Job) -> impl Fn(&Request) -> bool + use<> {
    let topic = job.topic.clone();
    move |request| request.api() == Api::Fetch && request.names_topic(&topic)
}

#[tokio::test]
async fn batches_that_are_cut_off_or_over_the_fetch_limit_all_arrive() {
    let job = Job::new(2).await;
    for partition in 0..2 {
        send_batches(&job, partition, 10, 630).await;
        send_batches(&job, partition, 1, 500_000).await;
        send_batches(&job, partition, 2, 630).await;
    }
    let handle = start_with(&job, &[("max.partition.fetch.bytes", "1000")]).await;
    for partition in 0..2 {
        job.wait_committed(partition, 13).await;
        assert_eq!(job.calls.tried(partition), Vec::from_iter(0..13));
    }
    handle.shutdown().await.unwrap();
}

/// Flips a bit at `at` in the batch of offset 1 on its way, until the partition is held.
async fn damaged_in_transit(at: usize, reason: HoldReason, cause: &str) {
    let job = Job::new(1).await;
    send_batches(&job, 0, 3, 100).await;
    let size = job.kafka.batches(&job.topic, 0).await[0].bytes().len();
    let topic = job.topic.clone();
    let rule = job.kafka.intercept(move |request| match request.offset(&topic, 0) {
        Some(offset @ 0..=1) if request.api() == Api::Fetch => {
            Action::rewrite::<FetchRequest>(request, move |answer| {
                for data in answer.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                    let mut records = data.records.clone().unwrap_or_default().to_vec();
                    records.get_mut((1 - offset) as usize * size + at).into_iter().for_each(|byte| *byte ^= 1);
                    data.records = Some(records.into());
                }
            })
        }
        _ => Action::Pass,
    });
    let handle = start_with(&job, &[("klamm.engine", "native")]).await;
    let hold = job.wait_held(&handle, 0, reason).await;
    assert!(hold.detail.contains(cause), "{}", hold.detail);
    job.wait_committed(0, 1).await;
    assert_eq!(job.calls.tried(0), [0]);

    drop(rule);
    job.wait_committed(0, 3).await;
    assert_eq!(job.calls.tried(0), [0, 1, 2]);
    assert!(job.dead_letters().await.is_empty());
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_batch_with_a_bad_crc_holds_its_partition_until_it_arrives_whole() {
    damaged_in_transit(100, HoldReason::Unreadable, "CRC").await;
}

#[tokio::test]
async fn a_batch_of_an_unknown_format_holds_its_partition() {
    damaged_in_transit(16, HoldReason::Fetch, "message format 3").await;
}

/// The group has committed 10 of 1,000 records, and the first 500 are gone.
async fn overtaken_by_retention() -> Job {
    let job = Job::new(1).await;
    job.send_good(0, 0..10).await;
    let handle = job.start().await;
    job.wait_committed(0, 10).await;
    handle.shutdown().await.unwrap();
    job.send_good(0, 10..1000).await;
    admin::delete_records(job.kafka.client(), &TopicPartition::new(&*job.topic, 0), 500).await.unwrap();
    job
}

#[tokio::test]
async fn records_that_retention_took_are_counted_and_the_rest_are_handled() {
    let job = overtaken_by_retention().await;
    // A reset to the end would lose the 500 that are left.
    let handle = start_with(&job, &[("auto.offset.reset", "latest")]).await;
    job.wait_committed(0, 1000).await;
    assert_eq!(job.calls.tried(0), Vec::from_iter((0..10).chain(500..1000)));
    assert_eq!(handle.status().counts.expired, 490);
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn records_that_retention_took_hold_the_partition_if_the_setting_says_so() {
    let job = overtaken_by_retention().await;
    let handle = start_with(&job, &[("klamm.hold.on.data.loss", "true")]).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Fetch).await;
    assert!(hold.detail.contains("offsets 10 to 499"), "{}", hold.detail);
    handle.shutdown().await.unwrap();
    assert_eq!((job.calls.tried(0).len(), job.committed(0).await), (10, 10));
}

#[tokio::test]
async fn blocked_handlers_and_compressible_backlogs_stay_within_the_budget() {
    const BUDGET: usize = 1 << 20;
    const RECORD: usize = 100_000;
    let (job, partitions) = (Job::new(30).await, 0..30);
    let mut value = vec![0; RECORD];
    fastrand::Rng::with_seed(1).fill(&mut value[..RECORD / 10]);
    let (_, batch) =
        Message::pack([Message::new(value)], job.kafka.client().env().now_ms(), Compression::Snappy).remove(0);
    for partition in partitions.clone().cycle().take(30 * 8) {
        job.kafka.send_batch(&job.topic, partition, batch.bytes().clone()).await;
    }
    let ((open, gate), blocked) = (watch::channel(false), Arc::new(AtomicUsize::new(0)));
    let (calls, entered) = (job.calls.clone(), blocked.clone());
    let pipeline = Pipeline::group(&job.group).consume(&job.topic, bytes()).for_each(async move |record| {
        entered.fetch_add(1, SeqCst);
        gate.clone().wait_for(|open| *open).await.unwrap();
        calls.note(&record, Ok(()))
    });
    let pipeline = pipeline.dead_letters(DeadLetters::informational()).timeout(Duration::from_secs(600));
    let settings = [("klamm.buffer.bytes", &*BUDGET.to_string()), ("klamm.engine", "native")];
    let handle = pipeline.spawn(config(&job, &settings)).await.unwrap();

    eventually("the buffers to fill", async || handle.status().buffered_bytes > BUDGET / 2).await;
    for _ in 0..50 {
        assert!(handle.status().buffered_bytes <= BUDGET + RECORD, "{}", handle.status().buffered_bytes);
        sleep(Duration::from_millis(10)).await;
    }
    // A call keeps its batch open, so this counts memory without asking the budget.
    assert!(blocked.load(SeqCst) * RECORD <= BUDGET, "{blocked:?} batches are open");
    open.send_replace(true);
    for partition in partitions {
        job.wait_committed(partition, 8).await;
        assert_eq!(job.calls.tried(partition), Vec::from_iter(0..8));
    }
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_batch_that_inflates_past_the_budget_holds_only_its_partition() {
    let job = Job::new(2).await;
    send_compressed(&job, Message::new(vec![b'a'; 3 << 20]), Compression::Zstd).await;
    send_batches(&job, 1, 3, 10).await;
    let handle = start_with(&job, &[("klamm.buffer.bytes", "1048576"), ("klamm.engine", "native")]).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Unreadable).await;
    assert!(hold.detail.contains("raise klamm.buffer.bytes"), "{}", hold.detail);
    job.wait_committed(1, 3).await;
    handle.shutdown().await.unwrap();

    let handle = start_with(&job, &[("klamm.engine", "native")]).await;
    job.wait_committed(0, 1).await;
    handle.shutdown().await.unwrap();
}

/// The long poll outlasts the test's deadline, so anything that waited for it would fail the test.
#[tokio::test]
async fn an_idle_partitions_long_poll_delays_no_backlog_resumption_or_live_record() {
    let job = Job::new(2).await;
    send_batches(&job, 0, 40, 900).await;
    let handle = start_with(&job, &[("fetch.max.wait.ms", "90000"), ("max.partition.fetch.bytes", "1000")]).await;
    job.wait_committed(0, 40).await;
    for round in 1..=3 {
        handle.pause_partition(&job.topic, 0);
        send_batches(&job, 0, 5, 900).await;
        handle.resume_partition(&job.topic, 0);
        job.wait_committed(0, 39 + round * 6).await;
        send_batches(&job, 0, 1, 10).await;
        job.wait_committed(0, 40 + round * 6).await;
    }
    assert_eq!(job.calls.tried(0), Vec::from_iter(0..58));
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_idle_pipeline_sends_only_long_polls() {
    let job = Job::new(3).await;
    let (log, is_fetch) = (job.kafka.observe(), fetches(&job));
    job.send_good(0, 0..1).await;
    let handle = start_with(&job, &[("klamm.engine", "native")]).await;
    let long = |request: &Request| request.decode::<FetchRequest>().is_some_and(|fetch| fetch.max_wait_ms == 500);
    job.wait_committed(0, 1).await;
    for topic in [&job.topic, &job.retry] {
        log.clear();
        let names_all = |request: &Request| long(request) && (0..3).all(|partition| request.names(topic, partition));
        eventually("one poll for all partitions of a topic", async || log.count(names_all) > 0).await;
    }

    let began = Instant::now();
    log.clear();
    eventually("more polls", async || log.count(&is_fetch) >= 8).await;
    assert_eq!(log.count(|request| is_fetch(request) && !long(request)), 0);
    assert!(began.elapsed() >= Duration::from_secs(1), "the broker was not made to wait");
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_paused_partition_is_not_fetched_and_its_lag_still_grows() {
    let job = Job::new(1).await;
    let handle = start_paused(&job, 1, &[]).await;
    let lag_is = async |lag| handle.status().partition(&job.topic, 0).is_some_and(|status| status.lag == Some(lag));
    job.send_good(0, 0..5).await;
    eventually("a lag of 5", async || lag_is(5).await).await;
    let log = job.kafka.observe();
    job.send_good(0, 5..12).await;
    eventually("a lag of 12", async || lag_is(12).await).await;
    assert_eq!((log.count(fetches(&job)), job.calls.all().len()), (0, 0));
    handle.resume();
    job.wait_committed(0, 12).await;
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn no_backlog_is_finished_before_every_other_has_begun() {
    let job = Job::new(8).await;
    let handle = start_paused(&job, 8, &[("fetch.max.bytes", "1024"), ("klamm.engine", "native")]).await;
    for partition in 0..8 {
        send_batches(&job, partition, 12, 900).await;
    }
    handle.resume();
    eventually("every record", async || job.calls.all().len() == 96).await;
    let offsets: Vec<_> = job.calls.all().iter().map(|call| call.message.offset).collect();
    assert!(
        offsets.iter().rposition(|offset| *offset == 0) < offsets.iter().position(|offset| *offset == 11),
        "{offsets:?}"
    );
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_refused_fetch_holds_the_partition_and_names_the_acl() {
    const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
    let job = Job::new(1).await;
    let (denied, is_fetch, topic) = (Arc::new(AtomicBool::new(true)), fetches(&job), job.topic.clone());
    let _rule = job.kafka.intercept({
        let denied = denied.clone();
        move |request| match is_fetch(request) && denied.load(SeqCst) {
            true => Action::TopicError(topic.clone(), TOPIC_AUTHORIZATION_FAILED),
            false => Action::Pass,
        }
    });
    job.send_good(0, 0..3).await;
    let handle = job.start().await;
    let hold = job.wait_held(&handle, 0, HoldReason::Fetch).await;
    assert!(hold.detail.contains("kafka-acls"), "{}", hold.detail);
    denied.store(false, SeqCst);
    job.wait_committed(0, 3).await;
    eventually("the hold to end", async || handle.status().partitions.iter().all(|status| status.holds.is_empty()))
        .await;
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_leader_that_refers_its_readers_to_a_follower_holds_the_partition_and_says_so() {
    let job = Job::new(1).await;
    let rule = job.kafka.intercept(|request| match request.api() {
        Api::Fetch => Action::rewrite::<FetchRequest>(request, |answer| {
            for data in answer.responses.iter_mut().flat_map(|topic| &mut topic.partitions) {
                (data.records, data.preferred_read_replica) = (Some(Default::default()), 7.into());
            }
        }),
        _ => Action::Pass,
    });
    job.send_good(0, 0..3).await;
    let handle = start_with(&job, &[("klamm.engine", "native")]).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Fetch).await;
    assert!(hold.detail.contains("replica.selector.class"), "{}", hold.detail);
    drop(rule);
    job.wait_committed(0, 3).await;
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_recreated_topic_is_read_from_its_beginning() {
    let job = Job::new(1).await;
    job.send_good(0, 0..100).await;
    let handle = start_with(&job, &[("auto.offset.reset", "earliest"), ("metadata.max.age.ms", "1000")]).await;
    job.wait_committed(0, 100).await;
    job.kafka.delete(&job.topic).await;
    job.kafka.create(&job.topic, 1, &[]).await;
    job.send((0..150).map(|_| Message::new("new").with_key("new"))).await;

    let new = || {
        job.calls.all().into_iter().map(|call| call.message).filter(|message| message.key.as_deref() == Some(b"new"))
    };
    eventually("the new topic's records", async || new().skip_while(|message| message.offset > 0).count() == 150).await;
    job.wait_committed(0, 150).await;
    // rskafka fetches by name, so it may first deliver the new topic's records from the old position.
    let offsets = new().map(|message| message.offset).skip_while(|offset| support::is_rskafka() && *offset > 0);
    assert_eq!(offsets.collect::<Vec<_>>(), Vec::from_iter(0..150));
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn added_partitions_are_read_from_their_beginning_even_with_latest() {
    let job = Job::new(2).await;
    job.send_good(0, 0..5).await;
    let handle = start_with(&job, &[("auto.offset.reset", "latest"), ("metadata.max.age.ms", "1000")]).await;
    job.wait_committed(0, 5).await;
    admin::add_partitions(job.kafka.client(), &job.topic, 4).await.unwrap();
    job.send_good(2, 0..3).await;
    job.send_good(3, 0..3).await;
    job.wait_committed(2, 3).await;
    job.wait_committed(3, 3).await;
    assert_eq!([0, 2, 3].map(|partition| job.calls.tried(partition)), [vec![], vec![0, 1, 2], vec![0, 1, 2]]);
    handle.shutdown().await.unwrap();
}

/// Only the embedded broker truncates on demand. tests/kafka/cluster does it with an unclean election.
#[tokio::test]
async fn a_truncated_log_is_read_again_from_where_it_parted() {
    let kafka = Kafka::brokers(3).await;
    let job = Job::on(&kafka, &kafka.topic("payments", 1).await, &unique("group"));
    job.send_good(0, 0..10).await;
    job.send_good(0, 10..100).await;
    let handle = start_with(&job, &[("klamm.engine", "native")]).await;
    job.wait_committed(0, 100).await;
    kafka.set_reachable(false);
    kafka.embedded().unwrap().truncate(&job.topic, 0, 10);
    job.send_good(0, 10..160).await;
    kafka.set_reachable(true);
    job.wait_committed(0, 160).await;
    assert_eq!(job.calls.tried(0), Vec::from_iter((0..100).chain(10..160)));
    handle.shutdown().await.unwrap();
}
