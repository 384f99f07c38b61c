//! Other frameworks' DLQs. The letters in ../foreign were captured from the real ones, by its generator.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use support::{Message, unique};

use crate::common::{Desk, Ran, column};

struct Foreign {
    desk: Desk,
    dlq: String,
    letters: Vec<Message>,
}

impl Foreign {
    async fn captured(name: &str) -> Self {
        let path = format!("{}/tests/foreign/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
        let letter = |line| {
            let line: Value = serde_json::from_str(line).unwrap();
            let letter = Message::new(bytes(&line["value"])).with_key(bytes(&line["key"]));
            let headers = line["headers"].as_array().unwrap().iter();
            headers.fold(letter, |letter, pair| letter.with_header(pair[0].as_str().unwrap(), Some(&bytes(&pair[1]))))
        };
        Self::of(std::fs::read_to_string(path).unwrap().lines().map(letter).collect()).await
    }

    async fn of(letters: Vec<Message>) -> Self {
        let (mut desk, dlq) = (Desk::new(2).await, unique("foreign") + "-dlt");
        // Spring repeats header names, which rskafka cannot show.
        desk.shell.set("KAFKA_KLAMM_ENGINE", "native");
        desk.shell.set("IT", format!("--dlq {dlq}"));
        desk.kafka.create(&dlq, 1, &[]).await;
        desk.kafka.send(&dlq, letters.clone()).await;
        Self { desk, dlq, letters }
    }

    async fn klamm(&self, arguments: &str) -> Ran {
        self.desk.klamm(arguments).await
    }

    /// Each letter's format, origin, group and reason, and a part of its error.
    async fn assert_reads(&self, expected: &[(&str, &str)]) {
        let lines = self.klamm("list --json").await.json();
        assert_eq!(lines.len(), expected.len());
        for (line, (facts, error)) in lines.iter().zip(expected) {
            let names = ["format", "original_topic", "original_partition", "original_offset", "group", "reason"];
            assert_eq!(names.map(|name| line[name].to_string().replace('"', "")).join(" "), *facts);
            assert!(line["error"].as_str().unwrap().contains(error), "{line}");
            assert_eq!(line["headers"], json!([{"name": "trace", "value": "abc"}]));
        }
    }

    /// Every letter goes to the topic that the operator names, once, as it first was but for a count.
    async fn assert_redrives(&self) {
        let (to, count) = (&self.desk.topic, self.letters.len());
        self.klamm("redrive --yes").await.says(1, &["--to "]);
        assert_eq!(self.klamm(&format!("redrive --yes --json --to {to}")).await.one()["redriven"], count);
        self.klamm(&format!("redrive --yes --to {to}")).await.says(0, &["Nothing to redrive"]);
        let sent = self.desk.kafka.read(to).await;
        let payloads = |records: &[Message]| {
            let mut payloads: Vec<_> =
                records.iter().map(|record| (record.key.clone(), record.value.clone())).collect();
            payloads.sort();
            payloads
        };
        assert_eq!(payloads(&sent), payloads(&self.letters));
        assert!(sent.iter().all(|record| record.headers.iter().map(|header| &header.0).eq(["trace", "dlq.redrives"])));
        assert_eq!(self.desk.states().await, vec!["sent"; count]);
        assert_eq!(self.desk.kafka.read(&format!("{}.ledger", self.dlq)).await.len(), count);
    }
}

const NOT_AN_INTEGER: &str = "Size of data received by IntegerDeserializer is not 4";

#[tokio::test]
async fn springs_letters_give_their_first_origin_and_the_cause_from_their_stack_trace() {
    let spring = Foreign::captured("spring").await;
    spring
        .assert_reads(&[
            ("spring foreign-orders 1 0 foreign-billing failed", "no account for order 7"),
            ("spring foreign-orders 1 1 foreign-billing undecodable", NOT_AN_INTEGER),
            ("spring foreign-orders 1 2 foreign-billing undecodable", NOT_AN_INTEGER),
            ("spring foreign-orders 1 0 foreign-billing failed", "no account for order 7"),
        ])
        .await;
    assert_eq!(column(&spring.klamm("list --json").await.json(), "redrives"), [0, 0, 0, 1]);
    assert_eq!(column(&spring.klamm("summary --json").await.json(), "count"), [2, 2]);
    spring.klamm("show 0:0").await.says(0, &["java.lang.IllegalStateException", "at org.springframework"]);
    spring.assert_redrives().await;
}

#[tokio::test]
async fn springs_retryable_topic_letters_are_read_and_redriven() {
    let spring = Foreign::captured("spring-retryable").await;
    spring
        .assert_reads(&[
            ("spring foreign-invoices 1 0 foreign-mailer undecodable", NOT_AN_INTEGER),
            ("spring foreign-invoices 1 1 foreign-mailer failed", "no address for invoice 7"),
        ])
        .await;
    spring.assert_redrives().await;
}

#[tokio::test]
async fn connects_letters_are_read_and_redriven_with_or_without_headers() {
    let connect = Foreign::captured("connect").await;
    connect.assert_reads(&[("connect foreign-events 1 1 foreign-sink undecodable", "Unrecognized token 'not'")]).await;
    connect.assert_redrives().await;
    let bare = Foreign::captured("connect-bare").await;
    bare.assert_reads(&[("bare null null null null unknown", "")]).await;
    bare.klamm("show").await.says(0, &["context.headers.enable"]);
    bare.assert_redrives().await;
}

#[tokio::test]
async fn streams_letters_are_read_and_redriven() {
    let streams = Foreign::captured("streams").await;
    streams
        .assert_reads(&[
            ("streams foreign-clicks 1 0 null undecodable", NOT_AN_INTEGER),
            ("streams foreign-clicks 1 1 null failed", "no page for click 7"),
        ])
        .await;
    streams.assert_redrives().await;
}

/// Built from SmallRye's header names, not captured.
fn smallrye(topic: &str) -> Message {
    let headers = [
        ("reason", "no stock"),
        ("exception-class-name", "java.lang.IllegalArgumentException"),
        ("topic", topic),
        ("partition", "1"),
        ("offset", "12"),
    ];
    let letter = Message::new("v").with_header("trace", Some(b"abc"));
    headers
        .iter()
        .fold(letter, |letter, (name, value)| letter.with_header(format!("dead-letter-{name}"), Some(value.as_bytes())))
}

#[tokio::test]
async fn smallryes_letters_are_read_and_redriven() {
    let quarkus = Foreign::of(vec![smallrye("stock")]).await;
    quarkus.assert_reads(&[("smallrye stock 1 12 null failed", "no stock")]).await;
    quarkus.assert_redrives().await;
}

#[tokio::test]
async fn a_foreign_record_returns_to_its_own_partition_and_its_count_stops_it_at_the_cap() {
    let quarkus = Foreign::of(Vec::new()).await;
    let (kafka, topic) = (&quarkus.desk.kafka, &quarkus.desk.topic);
    let letters = [b"2", b"3"].map(|count| smallrye(topic).with_header("dlq.redrives", Some(count)));
    kafka.send(&quarkus.dlq, letters).await;
    quarkus.klamm(&format!("redrive --yes --to {topic}")).await.says(0, &["Redrove 1 letter", "1 letter at the cap"]);
    let [sent] = kafka.read(topic).await.try_into().unwrap();
    assert_eq!((sent.partition, sent.header_text("dlq.redrives")), (1, Some("3")));
}

/// Built from the header names of Spring Cloud Stream's Kafka binder, not captured.
fn binder(headers: &[(&str, &[u8])]) -> Message {
    let letter = Message::new("v").with_header("trace", Some(b"abc"));
    headers.iter().fold(letter, |letter, (name, value)| letter.with_header(format!("x-{name}"), Some(value)))
}

#[tokio::test]
async fn spring_cloud_streams_letters_are_read_and_redriven() {
    let whole = binder(&[
        ("original-topic", b"orders"),
        ("original-partition", &1_i32.to_be_bytes()),
        ("original-offset", &7_i64.to_be_bytes()),
        ("original-timestamp", &1_767_225_600_000_i64.to_be_bytes()),
        ("original-timestamp-type", b"CreateTime"),
        ("exception-fqcn", b"org.springframework.messaging.MessageHandlingException"),
        ("exception-message", b"error occurred in message handler"),
        ("exception-stacktrace", b"...\nCaused by: java.lang.IllegalStateException: no account\n\tat Billing.accept"),
    ]);
    let least = binder(&[("original-topic", b"orders"), ("original-offset", b"8"), ("exception-message", b"no stock")]);
    let spring = Foreign::of(vec![whole, least]).await;
    spring
        .assert_reads(&[
            ("spring orders 1 7 null failed", "no account"),
            ("spring orders null 8 null failed", "no stock"),
        ])
        .await;
    spring.assert_redrives().await;

    let proxied = Foreign::of(vec![binder(&[("exception-message", b"no"), ("original-url", b"/pay")])]).await;
    assert_eq!(proxied.klamm("list --json").await.one()["headers"][1]["name"], "x-original-url");
}

#[tokio::test]
async fn a_dlq_with_another_kind_of_name_is_found_and_a_topic_of_logs_is_not() {
    let desk = Desk::new(1).await;
    let stem = &desk.topic;
    let letter = binder(&[("exception-message", b"no")]);
    let topics = [
        (format!("dead-letter-topic-{stem}"), None, true),
        (format!("dlq-{stem}"), Some(smallrye("stock")), true),
        (format!("error.{stem}-elsewhere.billing"), Some(letter.clone()), true),
        (format!("error.{stem}.billing"), None, true),
        (format!("error.{stem}.billing.ledger"), None, false),
        (format!("error.logs.{stem}"), Some(Message::new("a line")), false),
        (format!("{stem}-retry-0"), Some(letter), false),
    ];
    for (name, first, _) in &topics {
        desk.kafka.create(name, 1, &[]).await;
        desk.kafka.send(name, first.clone()).await;
    }
    let expected: Vec<_> = topics.iter().filter(|topic| topic.2).map(|topic| &*topic.0).chain([&*desk.dlq]).collect();
    assert_eq!(column(&desk.shell.run(&format!("klamm dlq topics --json {stem}")).await.json(), "dlq"), expected);
}

#[tokio::test]
async fn a_time_filter_that_cannot_know_when_a_letter_failed_says_so_and_a_script_must_agree() {
    for name in ["connect", "connect-bare", "streams"] {
        let captured = Foreign::captured(name).await;
        let last_month = captured.letters[0].clone().with_timestamp(captured.desk.epoch - 30 * 86_400_000);
        let fresh = Foreign::of(vec![last_month]).await;
        let taken = "takes 1 letter that may have failed later";
        for command in ["list", "summary", "show", "export", "discard --dry-run"] {
            fresh.klamm(&format!("{command} --until 7d")).await.says(0, &[taken]);
            fresh
                .klamm(&format!("{command} --since 1h"))
                .await
                .says(0, &["leaves out 1 letter that may have failed since"]);
        }
        for command in ["discard", &format!("redrive --to {}", fresh.desk.topic)] {
            fresh.klamm(&format!("{command} --until 7d --yes")).await.says(2, &[taken, "--by-record-time"]);
        }
        fresh.klamm("discard --until 7d --yes --by-record-time").await.says(0, &["Discarded 1 letter"]);
    }
}

#[tokio::test]
async fn a_time_filter_needs_no_consent_where_the_framework_or_the_broker_dates_the_letters() {
    let connect = Foreign::captured("connect").await;
    let stamped = unique("stamped") + "-dlq";
    connect.desk.kafka.create(&stamped, 1, &[("message.timestamp.type", "LogAppendTime")]).await;
    connect.desk.kafka.send(&stamped, connect.letters.clone()).await;
    let line = format!("klamm dlq discard --dlq {stamped} --until 2999-01-01 --yes --note old");
    assert_eq!(connect.desk.shell.run(&line).await.says(0, &["Discarded 1 letter"]).err, "");
    let spring = Foreign::captured("spring").await;
    assert_eq!(spring.klamm("discard --until 2999-01-01 --yes --note old").await.says(0, &["Discarded 4"]).err, "");
}
