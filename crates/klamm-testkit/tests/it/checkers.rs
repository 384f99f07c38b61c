//! Each checker fails for the consumer that breaks its guarantee, and no other checker does.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm_client::cluster::Cluster as Client;
use klamm_client::group::{self, Event, Events, Member, Options};
use klamm_client::partition::{Position, TopicPartition};
use klamm_testkit::Guarantee::{self, *};
use klamm_testkit::{Action, Api, Audit, Cluster, History, Message, Report};

/// A consumer that does what a test tells it to, with four records of the keys a, b, a, b.
struct Consumer {
    cluster: Cluster,
    history: History,
    audit: Audit,
    member: Member,
    tenure: u64,
    _events: Events,
}

impl Consumer {
    async fn new(history: History) -> Self {
        let cluster = Cluster::simulated(1);
        ["t", "dlq", "retry", "out"].into_iter().for_each(|topic| cluster.create_topic(topic, 1));
        let records = |keys: [&str; 2]| keys.map(|key| Message::new("v").with_key(key));
        cluster.send("t", records(["a", "b"]));
        let audit =
            cluster.audit("g", "t", &history).output("out", |output| (0, output.text().unwrap().parse().unwrap()));
        cluster.send("t", records(["a", "b"]));

        let client = Client::connect(&cluster.config()).await.unwrap();
        let (member, mut events) = group::join(&client, "g", &["t".into()], Options::default()).await.unwrap();
        let Event::Assigned(tenures) = events.next().await else { panic!("the first event is an assignment") };
        Self { cluster, history, audit, member, tenure: tenures[0].id, _events: events }
    }

    fn handle(&self, offsets: impl IntoIterator<Item = i64>) {
        offsets.into_iter().for_each(|offset| self.history.handled(0, offset));
    }

    /// Writes a dead letter, or with an action a copy.
    fn write(&self, topic: &str, group: &str, offset: i64, action: Option<&str>) {
        let offset = offset.to_string();
        let origin = [("dlq.original.topic", "t"), ("dlq.original.partition", "0"), ("dlq.original.offset", &offset)];
        let headers = origin.into_iter().chain([("dlq.group", group)]).chain(action.map(|it| ("dlq.action", it)));
        let with = |message: Message, (name, value): (&str, &str)| message.with_header(name, Some(value.as_bytes()));
        self.cluster.send(topic, [headers.fold(Message::new("v"), with)]);
    }

    async fn commit(&self, topic: &str, offset: i64) {
        let (partition, position) = (TopicPartition::new(topic, 0), Position::at(offset));
        self.member
            .commit(vec![group::Commit { tenure: self.tenure, partition, position, metadata: String::new() }])
            .await;
    }

    async fn report(&self) -> Report {
        self.audit.report(Duration::from_secs(5)).await
    }

    async fn broken(&self) -> Vec<(Guarantee, i64)> {
        let violations = self.report().await.violations;
        Vec::from_iter(BTreeSet::from_iter(violations.iter().map(|violation| (violation.guarantee, violation.offset))))
    }
}

#[tokio::test(start_paused = true)]
async fn repeats_drops_and_a_bad_records_dead_letter_break_nothing() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.history.dropped(0, 3);
    consumer.handle([0, 2, 0, 2]);
    consumer.history.blame(0, 1);
    consumer.write("dlq", "g", 1, None);
    consumer.commit("t", 4).await;
    let report = consumer.report().await;
    report.assert_kept();
    assert_eq!((report.handled, report.dead_lettered, report.duplicates), (2, 1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_passed_over_is_lost_whatever_another_group_did_with_it() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.handle([0, 1, 3]);
    consumer.write("dlq", "another", 2, None);
    consumer.commit("t", 4).await;
    assert_eq!(consumer.broken().await, [(Delivery, 2), (Commit, 2)]);
}

#[tokio::test(start_paused = true)]
async fn overtaking_breaks_the_order_of_a_partition_but_only_within_a_key_that_of_keys() {
    for (history, calls, broken) in [
        (History::by_partition(), [1, 0, 1, 2, 3], &[(Order, 1)][..]),
        (History::by_key(), [1, 0, 1, 2, 3], &[]),
        (History::by_key(), [1, 2, 0, 2, 3], &[(Order, 2)]),
    ] {
        let consumer = Consumer::new(history).await;
        consumer.handle(calls);
        consumer.commit("t", 4).await;
        assert_eq!(consumer.broken().await, broken);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_ahead_of_a_dead_letter_is_found_even_if_the_broker_refuses_it() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.handle([0, 1, 2]);
    consumer.history.blame(0, 3);
    let too_large = kafka_protocol::ResponseError::OffsetMetadataTooLarge.code();
    let refusal = consumer
        .cluster
        .intercept(move |it| if it.api() == Api::OffsetCommit { Action::Error(too_large) } else { Action::Pass });
    consumer.commit("t", 4).await;
    drop(refusal);
    consumer.write("dlq", "g", 3, None);
    consumer.commit("t", 4).await;
    assert_eq!(consumer.broken().await, [(Commit, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_ahead_of_an_output_is_found() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.cluster.send("out", ["0", "1", "2"].map(Message::new));
    consumer.commit("t", 4).await;
    consumer.cluster.send("out", [Message::new("3")]);
    assert_eq!(consumer.broken().await, [(Commit, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_healthy_records_dead_letter_is_found() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.handle([0, 2, 3]);
    consumer.write("dlq", "g", 1, None);
    consumer.commit("t", 4).await;
    assert_eq!(consumer.broken().await, [(Blame, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stops_short_makes_no_progress_and_a_slow_one_is_waited_for() {
    let consumer = Consumer::new(History::by_partition()).await;
    consumer.handle([0, 1]);
    consumer.commit("t", 2).await;
    assert_eq!(consumer.broken().await, [(Progress, 2)]);

    let go_on = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        consumer.handle([2, 3]);
        consumer.commit("t", 4).await;
    };
    tokio::join!(consumer.report(), go_on).0.assert_kept();
}

#[tokio::test(start_paused = true)]
async fn a_redriven_or_parked_copy_must_settle_as_its_record_must() {
    for action in ["redrive", "park"] {
        let consumer = Consumer::new(History::by_partition()).await;
        consumer.handle([0, 2, 3]);
        consumer.history.blame(0, 1);
        if action == "redrive" {
            consumer.write("dlq", "g", 1, None);
        }
        consumer.write("retry", "g", 1, Some(action));
        consumer.commit("t", 4).await;
        assert_eq!(consumer.broken().await, [(Progress, 1)]);
        consumer.commit("retry", 1).await;
        assert_eq!(consumer.broken().await, [(Delivery, 1), (Commit, 1)]);
        consumer.handle([1]);
        assert_eq!(consumer.broken().await, [(Commit, 1)]);
    }
}

#[test]
#[should_panic(expected = "Progress: partition 3 offset 7 is not committed")]
fn a_report_with_a_violation_fails_the_test_and_names_the_record() {
    let history = History::by_partition();
    history.sent(3, 7, None);
    history.report().assert_kept();
}

#[tokio::test(start_paused = true)]
async fn exactly_once_allows_one_end_for_each_time_that_a_record_was_sent_or_redriven() {
    let mut consumer = Consumer::new(History::by_partition()).await;
    consumer.audit = consumer.audit.exactly_once();
    (1..4).for_each(|offset| consumer.history.blame(0, offset));
    let output = |offset: i64| consumer.cluster.send("out", [Message::new(offset.to_string())]);
    let letter = |offset| consumer.write("dlq", "g", offset, None);
    [0, 0].into_iter().for_each(output);
    [1, 1, 2, 3].into_iter().for_each(letter);
    consumer.write("retry", "g", 3, Some("redrive"));
    [2, 3].into_iter().for_each(output);
    consumer.commit("t", 4).await;
    consumer.commit("retry", 1).await;
    let found = consumer.report().await.violations.into_iter().map(|it| (it.guarantee, it.offset));
    assert_eq!(Vec::from_iter(found), [(Once, 0), (Once, 1), (Once, 2)]);
}
