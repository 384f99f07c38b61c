//! Pipelines that consume a pattern.

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{ErrorKind, Handle, Store};
use support::{Calls, Job, Kafka, Message, eventually, unique};

struct Family {
    kafka: Kafka,
    name: String,
    calls: Calls,
}

impl Family {
    async fn new() -> Self {
        Self { kafka: Kafka::get().await, name: unique("till"), calls: Calls::default() }
    }

    fn pipeline(&self) -> Pipeline {
        let calls = self.calls.clone();
        let flow = Pipeline::group(&self.name).consume(klamm::pattern(format!(r"{}\..*", self.name)), json::<i64>());
        flow.for_each(async move |record| calls.note(&record, Ok(())))
    }

    async fn spawn(&self, pipeline: Pipeline, settings: &[(&str, &str)]) -> Handle {
        let config = self.job("any").config().set("metadata.max.age.ms", 200).unwrap();
        pipeline
            .spawn(settings.iter().fold(config, |config, (name, value)| config.set(name, value).unwrap()))
            .await
            .unwrap()
    }

    fn job(&self, shop: &str) -> Job {
        Job::on(&self.kafka, &format!("{}.{shop}", self.name), &self.name)
    }

    /// A new topic with a good record, a bad one and a good one in partition 0, and a good one in partition 1.
    async fn open(&self, shop: &str) -> Job {
        let job = self.job(shop);
        self.kafka.create(&job.topic, 2, &[]).await;
        job.send(["1", "{", "2"].map(|value| Message::new(value).with_key("k"))).await;
        job.send([Message::new("3").on(1)]).await;
        job
    }

    fn count(&self, job: &Job) -> usize {
        self.calls.all().iter().filter(|call| call.topic == job.topic).count()
    }
}

async fn until_done(job: &Job) {
    job.wait_committed(0, 3).await;
    job.wait_committed(1, 1).await;
    assert_eq!(job.kafka.wait_for(&job.dlq, 1).await.len(), 1);
}

async fn two_members_take_up_topics_as_they_come_and_go(protocol: &str) {
    let family = Family::new().await;
    let settings = [("group.protocol", protocol), ("auto.offset.reset", "latest")];
    let members = [family.spawn(family.pipeline(), &settings).await, family.spawn(family.pipeline(), &settings).await];
    let north = family.open("north").await;
    until_done(&north).await;
    let south = family.open("south").await;
    until_done(&south).await;
    assert_eq!([family.count(&north), family.count(&south), family.calls.all().len()], [3, 3, 6]);
    for member in &members {
        eventually("both topics, and none of klamm's", async || {
            member.status().topics.keys().eq([&north.topic, &south.topic])
        })
        .await;
    }

    family.kafka.delete(&north.topic).await;
    let owned = |job: &Job| members.iter().map(|member| job.owned(member)).sum::<usize>();
    eventually("the deleted topic to go", async || owned(&north) == 0 && owned(&south) == 2).await;
    family.kafka.create(&north.topic, 1, &[]).await;
    north.send([Message::new("4")]).await;
    eventually("the new topic's record", async || family.count(&north) == 4).await;
    for member in members {
        member.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn classic_members_take_up_topics_as_they_come_and_go() {
    two_members_take_up_topics_as_they_come_and_go("classic").await;
}

#[tokio::test]
async fn kip848_members_take_up_topics_as_they_come_and_go() {
    two_members_take_up_topics_as_they_come_and_go("consumer").await;
}

#[tokio::test]
async fn a_topic_that_cannot_be_consumed_shows_in_status_and_stops_no_other() {
    let family = Family::new().await;
    let [good, bad] = [family.open("good").await, family.job("bad")];
    family.kafka.create(&bad.dlq, 2, &[("cleanup.policy", "compact")]).await;
    family.open("bad").await;
    let handle = family.spawn(family.pipeline(), &[]).await;
    until_done(&good).await;
    assert!(handle.status().unread_topics[&bad.topic].contains("cleanup.policy"));

    family.kafka.delete(&bad.dlq).await;
    until_done(&bad).await;
    eventually("status to clear", async || handle.status().unread_topics.is_empty()).await;
    handle.shutdown().await.unwrap();
}

#[tokio::test]
async fn under_transactions_the_keys_of_a_later_topic_wait_behind_their_letter() {
    let family = Family::new().await;
    let handle = family.spawn(family.pipeline().keep_key_order(), &[]).await;
    for (shop, followers) in [("north", 1), ("south", 2)] {
        let job = family.open(shop).await;
        until_done(&job).await;
        assert_eq!((family.count(&job), handle.status().blocked.unwrap().followers), (2, followers));
    }
    assert_eq!(handle.status().topics.len(), 2);
    handle.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_driver_takes_a_pattern_and_refuses_what_a_start_would() {
    let flow = || Pipeline::group("g").consume(klamm::pattern(r"till\..*"), text());
    let record = |topic| Record::new("v").with_topic(topic);
    let driver = Driver::new(flow().map(|it| it.topic().to_owned()).produce("out", text()));
    let report = driver.send(record("till.a")).send(record("till.b")).run().await.unwrap();
    assert_eq!((report.outcomes, report.output.len()), (vec![Outcome::Handled; 2], 2));

    let counted = flow().stateful(Store::new("counts", json::<i64>()), |_, _| Ok(()));
    for (pipeline, topic, cause) in [
        (flow().produce("till.out", text()), "till.a", "would loop"),
        (counted.for_each(async |_| Ok(())), "till.a", "a pattern and state"),
        (flow().for_each(async |_| Ok(())), "till.a.g.dlq", "does not match"),
    ] {
        let error = Driver::new(pipeline).send(record(topic)).run().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error}");
    }
}
