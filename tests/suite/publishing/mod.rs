//! `klamm::Producer`.

mod simulated;
mod transactions;

use futures_util::future::try_join_all;
use klamm::prelude::*;
use klamm::{ErrorKind, Producer};
use support::{Action, Api, Job, Kafka, Message, Payment, eventually, is_rskafka, unique};

async fn connect(kafka: &Kafka) -> Producer {
    Producer::connect(kafka.config()).await.unwrap()
}

fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.text().unwrap()).collect()
}

#[tokio::test]
async fn a_record_is_where_its_send_says_and_has_what_was_set() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic("tills", 5).await;
    let tills = connect(&kafka).await.topic(&topic, json::<i64>());
    let began = kafka.client().env().now_ms();
    let keyed = (0..50).map(|number| tills.send(Record::new(number).with_key(format!("k{}", number % 7))));
    let sent = try_join_all(keyed).await.unwrap();
    let whole = Record::new(-1).with_partition(3).with_timestamp(began - 9).with_header("authorization", "meant");
    let last = tills.send(whole.with_key("k0")).await.unwrap();

    let records = kafka.read(&topic).await;
    let at = |sent: klamm::Sent| {
        records.iter().find(|it| (it.partition, it.offset) == (sent.partition, sent.offset)).unwrap()
    };
    for (number, one) in sent.iter().enumerate() {
        assert_eq!(at(*one).text().unwrap(), number.to_string());
        assert_eq!(one.partition, sent[number % 7].partition);
        assert!(at(*one).timestamp >= began);
    }
    assert_eq!(
        (last.partition, at(last).timestamp, at(last).header_text("authorization")),
        (3, began - 9, Some("meant"))
    );
    // Kafka's own test has murmur2("foobar") = -790332482.
    assert_eq!(tills.send(Record::new(0).with_key("foobar")).await.unwrap().partition, (-790_332_482 & i32::MAX) % 5);
}

#[tokio::test]
async fn a_pipeline_reads_what_a_registered_encoder_wrote_and_forwards_it_without_its_credentials() {
    let job = Job::new(2).await;
    let copies = job.kafka.topic("copies", 1).await;
    let producer = connect(&job.kafka).await;
    let payment = Record::new(Payment::new(7))
        .with_key("a")
        .with_partition(1)
        .with_timestamp(job.kafka.client().env().now_ms() - 60_000);
    let payment = payment.with_header("authorization", "s3cr3t").with_header("shop", "north");
    producer.topic(&job.topic, avro::<Payment>()).send(payment).await.unwrap();

    let forward = producer.topic(&copies, json::<Payment>());
    let _handle = job
        .spawn(
            job.flow()
                .for_each(async move |payment| Ok(forward.send(payment.with_header("via", "x")).await.map(drop)?)),
        )
        .await;
    let copy = job.kafka.wait_for(&copies, 1).await.remove(0);
    assert_eq!(serde_json::from_slice::<Payment>(copy.value.as_ref().unwrap()).unwrap().id, "p-7");
    assert_eq!(Vec::from_iter(copy.headers.iter().map(|(name, _)| name.as_str())), ["shop", "via"]);
    assert!(copy.key == Some(b"a".into()) && copy.timestamp > job.kafka.read(&job.topic).await[0].timestamp);
}

#[tokio::test]
async fn what_can_never_be_written_fails_at_once_and_alone() {
    let kafka = Kafka::get().await;
    let topic = unique("strict");
    let configs = [("max.message.bytes", "2000"), ("cleanup.policy", "compact")];
    kafka.create(&topic, 1, &configs).await;
    let producer = connect(&kafka).await;
    let strict = producer.topic(&topic, text());
    let record = |value: &str| Record::new(value.to_owned()).with_key("k");
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(9000).collect();
    for (bad, cause) in [
        (record(&noise), "max.message.bytes"),
        (record("").with_partition(1), "no partition 1"),
        (record("").with_timestamp(-5), "1970"),
    ] {
        let error = strict.send(bad).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(cause), "{error}");
    }
    let (before, keyless, after) =
        tokio::join!(biased; strict.send(record("1")), strict.send(Record::new("2".into())), strict.send(record("3")));
    assert_eq!(
        (before.unwrap().offset, keyless.unwrap_err().kind(), after.unwrap().offset),
        (0, ErrorKind::Refused, 1)
    );

    let missing = producer.topic(unique("missing"), text()).send(record("")).await.unwrap_err();
    assert!(missing.kind() == ErrorKind::Unsent && missing.to_string().contains("missing-"), "{missing}");
    let plain = Producer::connect(Config::new(kafka.bootstrap())).await.unwrap();
    let error = plain.topic(&topic, avro::<Payment>()).send(Record::new(Payment::new(0))).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("registry"), "{error}");
    assert_eq!((producer.status().written, producer.status().failed), (2, 5));
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_is_stored_once() {
    let kafka = Kafka::get().await;
    let topic = kafka.topic("tills", 1).await;
    let mut cuts = 2;
    let _rule = kafka.intercept(move |request| match request.api() == Api::Produce && cuts > 0 {
        true => {
            cuts -= 1;
            Action::CutResponse
        }
        false => Action::Pass,
    });
    let sent = connect(&kafka).await.topic(&topic, text()).send(Record::new("once".to_owned())).await.unwrap();
    assert_eq!((sent.offset, kafka.read(&topic).await.len()), if is_rskafka() { (2, 3) } else { (0, 1) });
}

#[tokio::test]
async fn closing_or_dropping_it_writes_what_was_enqueued_and_a_flush_tells_of_failures_that_nobody_heard() {
    let kafka = Kafka::get().await;
    let topic = unique("tills");
    kafka.create(&topic, 1, &[("cleanup.policy", "compact")]).await;
    let producer = connect(&kafka).await;
    let tills = producer.topic(&topic, json::<i64>());
    for number in 0..1000 {
        tills.enqueue(Record::new(number).with_key(number.to_string())).await.unwrap();
    }
    tills.enqueue(Record::new(-1)).await.unwrap();
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::Refused);
    producer.close().await.unwrap();
    assert_eq!(texts(&kafka.read(&topic).await), Vec::from_iter((0..1000).map(|it| it.to_string())));
    assert_eq!(tills.send(Record::new(0).with_key("k")).await.unwrap_err().kind(), ErrorKind::Unsent);

    let tills = connect(&kafka).await.topic(&topic, json::<i64>());
    tills.enqueue(Record::new(1000).with_key("last")).await.unwrap();
    tokio::task::spawn_blocking(move || drop(tills)).await.unwrap();
    eventually("the last record", async || kafka.read(&topic).await.len() == 1001).await;
}
