//! `redrive` and `discard`: what they write, and what the pipeline makes of it.

use std::time::{Duration, Instant};

use klamm::Failure;
use klamm_dlq::Mode;
use serde_json::json;
use support::{Api, Kafka, Message, eventually};

use crate::common::{Desk, places};

#[tokio::test]
async fn a_copy_is_the_letters_own_bytes_and_is_handled_on_either_engine() {
    for engine in ["native", "rskafka"] {
        let mut desk = Desk::new(2).await;
        desk.shell.set("KAFKA_KLAMM_ENGINE", engine);
        desk.send((0..40).map(|n| desk.good(n).on(n as i32 % 2).with_header("trace", Some(&[0xff])))).await;
        let pipeline = desk.pipeline(|p| if p.redrives() == 0 { Err(Failure::permanent("not yet")) } else { Ok(()) });
        pipeline.spawn(desk.config().set("klamm.engine", engine).unwrap()).await.unwrap();
        let letters = desk.kafka.wait_for(&desk.dlq, 40).await;

        let report = desk.klamm("redrive --yes --wait --json --note mended").await.one();
        assert_eq!([&report["redriven"], &report["recovered"], &report["failed_again"]], [40, 40, 0], "{engine}");
        desk.assert_each_redriven_once(40).await;
        for (copy, letter) in desk.entries("redrive").await.iter().zip(&letters) {
            assert_eq!((&copy.key, &copy.value, copy.header("trace")), (&letter.key, &letter.value, Some(&[0xff][..])));
            let said = ["redrives", "operator", "note"].map(|name| copy.header_text(&format!("dlq.{name}")).unwrap());
            assert_eq!(said, ["1", "oncall", "mended"]);
            let previous = copy.header_text("dlq.previous").unwrap();
            assert!(previous.ends_with(&format!(":{}:{}", letter.partition, letter.offset)), "{previous}");
        }
        assert_eq!([0, 1].map(|partition| desk.calls.handled(partition)), [(); 2].map(|()| Vec::from_iter(0..20)));
        assert_eq!(desk.states().await, ["recovered"; 40]);
        assert_eq!(desk.kafka.read(&desk.topic).await.len(), 40);
    }
}

#[tokio::test]
async fn a_redrive_into_a_broken_pipeline_does_not_feed_on_its_own_output_and_stops_at_the_cap() {
    let desk = Desk::new(1).await;
    // These mean nothing on a source topic.
    let forged = |record: Message| {
        let record = record.with_header("dlq.redrives", Some(b"99"));
        record.with_header("dlq.retry.topic", Some(desk.topic.as_bytes())).with_header("dlq.action", Some(b"done"))
    };
    desk.send((0..10).map(|number| forged(desk.good(number)))).await;
    desk.spawn(desk.pipeline(|_| Err(Failure::permanent("still broken")))).await;
    desk.kafka.wait_for(&desk.dlq, 10).await;
    for round in 1..=3 {
        // Slowly, so that the first copies are back in the DLQ while the run lasts.
        desk.klamm("redrive --yes --wait --rate 20")
            .await
            .says(4, &["Redrove 10 letters", "0 recovered, 10 failed again"]);
        assert_eq!(desk.dead_letters().await.len(), 10 + 10 * round);
    }
    desk.klamm("redrive --yes").await.says(0, &["Nothing to redrive", "10 letters at the cap of 3", "--max-redrives"]);
    assert_eq!((desk.entries("redrive").await.len(), desk.ids("").await.len()), (30, 10));
    desk.klamm("redrive --yes --max-redrives 4 --limit 1 --wait").await.says(4, &["1 failed again"]);
    assert_eq!(desk.dead_letters().await[40].header_text("dlq.redrives"), Some("4"));
    assert_eq!(desk.kafka.read(&desk.topic).await.len(), 10);
}

#[tokio::test]
async fn one_letter_and_then_the_rest_are_each_redriven_once() {
    let desk = Desk::with(1, 10).await;
    desk.klamm("redrive --id 0:7 --yes").await.says(0, &["Redrove 1 letter"]);
    desk.klamm("redrive --id 0:7 --yes").await.says(0, &["Nothing to redrive", "closed already"]);
    desk.klamm("discard --id 0:2 --note stale --yes").await.says(0, &["Discarded 1 letter"]);
    desk.klamm("redrive --yes").await.says(0, &["Redrove 8 letters"]);
    assert_eq!(places(&desk.entries("redrive").await), [7, 0, 1, 3, 4, 5, 6, 8, 9].map(|offset| (0, offset)));
    let [marker] = desk.entries("discard").await.try_into().unwrap();
    assert_eq!((marker.header_text("dlq.note"), &marker.value), (Some("stale"), &None));
    desk.klamm("redrive --state queued --yes").await.says(1, &["a queued letter is closed"]);
    desk.klamm("discard --state all --yes").await.says(0, &["Nothing to discard"]);
}

#[tokio::test]
async fn a_dry_run_says_how_many_would_decode_and_neither_it_nor_an_unconfirmed_run_writes() {
    let desk = Desk::with(2, 4).await;
    let values = [desk.payments.registered.frame([2]), b"text".into(), b"{}".into()];
    desk.post(
        (4..).zip(values).map(|(n, value)| desk.letter(n, Message::new(value), klamm_dlq::Reason::Undecodable, "")),
    )
    .await;
    let requests = desk.kafka.observe();
    let report = desk.klamm("redrive --dry-run --json").await.one();
    assert_eq!(["redriven", "would_decode", "would_not_decode", "no_schema"].map(|name| &report[name]), [7, 5, 1, 1]);
    desk.klamm("redrive --dry-run").await.says(0, &["Would redrive 7 letters", "5 would decode now, 1 would not"]);
    desk.klamm("discard --dry-run --limit 2").await.says(0, &["Would discard 2 letters"]);
    for verb in ["redrive", "discard"] {
        desk.klamm(verb).await.says(2, &["7 letters", "--yes"]);
    }
    assert_eq!(requests.count(|request| matches!(request.api(), Api::Produce | Api::JoinGroup | Api::CreateTopics)), 0);
}

#[tokio::test]
async fn a_redriven_record_keeps_its_place_and_count_in_a_group_of_two() {
    let desk = Desk::new(2).await;
    let start = async || {
        let fails = |p: &klamm::Record<support::Payment>| p.id == "p-1" && p.redrives() == 0;
        desk.spawn(desk.pipeline(move |p| if fails(p) { Err(Failure::permanent("not yet")) } else { Ok(()) })).await
    };
    let members = [start().await, start().await];
    eventually("a partition each", async || members.iter().all(|member| desk.owned(member) == 1)).await;
    // Two versions of one key.
    desk.send([1, 11].map(|number| desk.good(number).on(1).with_timestamp(desk.epoch + number))).await;
    desk.wait_committed(1, 2).await;
    desk.klamm("redrive --yes --wait").await.says(0, &["1 recovered"]);

    let redriven = desk.calls.all().pop().unwrap();
    let Message { partition, offset, timestamp, .. } = redriven.message;
    assert_eq!(
        (&redriven.topic, partition, offset, timestamp, redriven.redrives),
        (&desk.topic, 1, 0, desk.epoch + 1, 1)
    );
    assert_eq!(desk.calls.handled(1), [1, 0]);
    let owner = members.iter().find(|member| member.status().partition(&desk.topic, 1).is_some()).unwrap();
    eventually("its owner to count it", async || owner.status().counts.handled == 2).await;
}

#[tokio::test]
async fn the_rate_is_kept() {
    let (desk, began) = (Desk::with(2, 21).await, Instant::now());
    desk.klamm("redrive --yes --rate 10").await.says(0, &["Redrove 21 letters"]);
    assert!(began.elapsed() >= Duration::from_secs(2));
    desk.assert_each_redriven_once(21).await;
}

#[tokio::test]
async fn waiting_for_a_pipeline_that_is_not_running_ends_and_says_so() {
    let desk = Desk::with(1, 2).await;
    let ran = desk.klamm("redrive --yes --wait --wait-timeout 1s --json").await.says(5, &["Is the pipeline running"]);
    assert_eq!(ran.values()[0]["queued"], json!(2));
    assert_eq!(desk.states().await, ["queued"; 2]);
}

#[tokio::test]
async fn another_topic_gets_the_original_records_and_the_ledger_says_sent() {
    let desk = Desk::with(2, 4).await;
    for (topic, why) in
        [(&*desk.dlq, "this DLQ or its ledger"), (&desk.retry, "its ledger"), ("absent", "no topic absent")]
    {
        desk.klamm(&format!("redrive --yes --to {topic}")).await.says(1, &[why]);
    }
    desk.klamm(&format!("redrive --to {}", desk.topic)).await.says(2, &["Every group"]);
    desk.klamm(&format!("redrive --yes --to {}", desk.topic)).await.says(0, &["Redrove 4 letters"]);
    let sent = desk.kafka.read(&desk.topic).await;
    let sent: Vec<_> = sent.into_iter().map(|record| (record.partition, record.value, record.headers)).collect();
    assert_eq!(sent, [0, 2, 1, 3].map(|number| (number as i32 % 2, desk.good(number).value, vec![])));
    assert_eq!(desk.states().await, ["sent"; 4]);
    desk.klamm("show 1:0").await.says(0, &[&format!("sent 1:0 by oncall (to {})", desk.topic)]);
}

#[tokio::test]
async fn a_dlq_with_no_retry_topic_gets_a_ledger_at_its_first_write() {
    let desk = Desk::on(&Kafka::get().await, 2, Mode::Informational).await;
    let ledger = format!("{}.ledger", desk.dlq);
    desk.fill(0..3).await;
    desk.klamm("redrive --yes").await.says(1, &["names no retry topic", &format!("--to {}", desk.topic)]);
    desk.klamm("discard --yes -X klamm.create.topics=false").await.says(1, &[&format!("--create --topic {ledger}")]);
    assert!(!desk.kafka.exists(&ledger).await);
    desk.klamm("discard --limit 2 --yes").await.says(0, &["Discarded 2 letters"]);
    assert_eq!(places(&desk.kafka.read(&ledger).await), [(0, 0), (1, 0)]);
    assert_eq!(desk.states().await, ["discarded", "discarded", "pending"]);
}

#[tokio::test]
async fn a_write_that_is_refused_ends_the_run_and_leaves_the_letters_pending() {
    let desk = Desk::with(1, 3).await;
    let code = kafka_protocol::ResponseError::TopicAuthorizationFailed.code();
    let _refusing = desk.kafka.intercept(move |request| match request.api() {
        Api::Produce => support::Action::Error(code),
        _ => support::Action::Pass,
    });
    desk.klamm("redrive --yes").await.says(1, &["stopped after", &desk.retry]);
    assert_eq!(desk.states().await, ["pending"; 3]);
}
