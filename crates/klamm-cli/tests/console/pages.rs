//! What the pages show, and that they keep up with the topics.

use klamm_dlq::Reason;
use support::{Action, Api, Message, Outage};
use tokio::sync::watch;

use crate::browser::Console;
use crate::common::Desk;

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

/// A heading of the table of letters, which a page leaves out when Kafka is slow.
const TABLE: &str = "Failed, UTC";

/// 60 letters with no route, 3 with a longer error that starts the same, and 2 that are no payments.
pub async fn mixed() -> Desk {
    let desk = Desk::with(3, 60).await;
    let longer = |n| desk.letter(n, desk.good(n), Reason::Rejected, &format!("no route for payment p-{n} abroad"));
    let garbage = |n| desk.letter(n, desk.garbage().with_key("odd"), Reason::Undecodable, "expected magic byte 0");
    desk.post((60..63).map(longer).chain((63..65).map(garbage))).await;
    desk
}

#[tokio::test]
async fn a_queue_has_its_groups_its_chart_and_its_letters_a_page_at_a_time() {
    let desk = mixed().await;
    let console = Console::start(&desk, "").await;
    let groups = ["60 no route for payment # rejected", "3 no route for payment # abroad", "2 expected magic byte #"];
    let row = r#"no route for payment p-0 a-0 {"id":"p-0","account":"a-0","cents":1}"#;
    let first = console.shows("", &[&groups[..], &["65 pending letters", "1–25 of 65", row]].concat()).await;
    let mut ids = first.letters();
    for page in [2, 3] {
        ids.extend(console.shows(&format!("?page={page}"), &[TABLE]).await.letters());
    }
    assert_eq!(ids, desk.ids("").await);
    assert_eq!(console.shows("?page=99", &["51–65 of 65", TABLE]).await.letters(), ids[50..]);
    assert_eq!(console.shows("?order=newest", &[TABLE]).await.letters()[..2], ["1:21", "0:21"]);

    let (bars, mut charted) = (first.all("<a href=\"", "</title>"), 0);
    for (link, title) in bars.iter().filter_map(|bar| bar.split_once("\" tabindex=\"0\"><title>")) {
        let count: u64 = title.split(' ').next().unwrap().parse().unwrap();
        console.until(link, &[&format!("{count} pending letter")]).await;
        charted += count;
    }
    assert_eq!(charted, 65);

    let owner = format!("{} → {} 65", desk.topic, desk.group);
    console
        .until(
            "/",
            &[
                "Pending letters 65",
                &owner,
                "rejected no route for payment #",
                "Oldest pending 1h",
                "Stored letters 65",
            ],
        )
        .await;
    assert!(!console.get("/").await.text().to_lowercase().contains("expir"));
    desk.keep_for_30_days().await;
    Console::start(&desk, "").await.until("/", &["Next expiry 29d22h"]).await;
}

#[tokio::test]
async fn a_filter_takes_the_letters_that_it_takes_on_the_command_line() {
    let desk = mixed().await;
    desk.klamm("discard --id 0:0,0:21 --yes").await.says(0, &[]);
    let console = Console::start(&desk, "").await;
    let (schema, epoch) = (desk.payments.registered.id, desk.epoch);
    let filters = [
        "reason=UNDECODABLE".to_owned(),
        "key=a-0&state=all".into(),
        "state=discarded".into(),
        "error=P-6".into(),
        "id=0:0,1:1&id=2:2".into(),
        "state=discarded,pending&reason=undecodable,panic".into(),
        "origin=1:3&origin=20".into(),
        "field=account=a-3&field=cents=14".into(),
        "header=dlq.reason=undecodable".into(),
        "error=abroad&key=a-1".into(),
        format!("schema-id={schema}&since={}", epoch + 55),
        format!("since={}&until={}", epoch + 3, epoch + 7),
    ];
    for filter in filters {
        let flags = format!("--{}", filter.replace('&', " --"));
        assert_eq!(console.shows(&format!("?{filter}"), &[TABLE]).await.letters(), desk.ids(&flags).await, "{filter}");
    }
    console.shows("", &["Pending 63 Queued 0 Recovered 0 Failed again 0 Discarded 2 Sent 0 All 65"]).await;
    console.shows("?key=nobody", &["No pending letter matches"]).await;
    console.get(&format!("{}?since=03:00", console.queue)).await.says(400, "Since: use an age");
    console.get(&format!("{}?state=lost", console.queue)).await.says(400, "State: use pending");
}

#[tokio::test]
async fn a_reason_finds_its_letters_among_more_kinds_than_are_listed() {
    let desk = Desk::new(1).await;
    let word =
        |number: i64| number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect::<String>();
    let reason = |number| if number < 2001 { Reason::Rejected } else { Reason::Panic };
    desk.post((0..2003).map(|number| desk.letter(number, desk.garbage(), reason(number), &word(number)))).await;
    let console = Console::start(&desk, "").await;
    assert_eq!(console.shows("?reason=panic", &[TABLE]).await.letters(), ["0:2001", "0:2002"]);
}

#[tokio::test]
async fn a_letter_has_its_payload_its_headers_and_its_history() {
    let desk = Desk::new(1).await;
    desk.send([desk.negative().with_header("trace", Some(b"abc"))]).await;
    let _pipeline = desk.start().await;
    desk.kafka.wait_for(&desk.dlq, 1).await;
    let console = Console::start(&desk, "").await;
    let value = r#"{ "id": "p-0", "account": "a-0", "cents": -1 }"#;
    let origin = format!("Origin {}[0]@0", desk.topic);
    console.shows("/letters/0:0", &["0:0 Pending", "amount must be positive", value, "trace abc", &origin]).await;

    desk.klamm("redrive --yes --wait --note 'one more try'").await.says(4, &["1 failed again"]);
    console.shows("/letters/0:0", &["0:0 Failed again"]).await;
    for id in ["0:0", "0:1"] {
        let history = console.shows(&format!("/letters/{id}/history"), &["Failed as 0:1", "one more try"]).await;
        assert_eq!(history.all("<b>", "<"), ["Failed", "Redriven", "Failed"]);
    }
    console.shows("?error=positive&state=all", &["Pending 1 Queued 0 Recovered 0 Failed again 1"]).await;
    for id in ["0:2", "1:0", "0:9223372036854775807"] {
        console.get(&format!("{}/letters/{id}", console.queue)).await.says(404, "has no letter");
    }
    console.get(&format!("{}/letters/first", console.queue)).await.says(404, "PARTITION:OFFSET");
}

#[tokio::test]
async fn the_index_reads_only_what_is_new_and_follows_retention_and_a_new_topic() {
    let desk = Desk::with(1, 300).await;
    let console = Console::start(&desk, "--refresh 100ms").await;
    console.until("/", &["Pending letters 300"]).await;
    let (requests, dlq) = (desk.kafka.observe(), desk.dlq.clone());
    desk.fill(300..305).await;
    desk.post([desk.letter(304, desk.good(304), Reason::Rejected, "a duplicate")]).await;
    desk.fill(305..306).await;
    console.until("/", &["Pending letters 306"]).await;
    assert_eq!(requests.requests().iter().filter_map(|request| request.offset(&dlq, 0)).min(), Some(300));
    console.shows("/letters/0:305", &["a duplicate"]).await;

    desk.klamm("discard --limit 6 --yes").await.says(0, &[]);
    console.until("/", &["Pending letters 300"]).await;
    desk.expire(&desk.dlq, 100).await;
    console.shows("", &["Pending 206", "All 206"]).await;

    desk.kafka.delete(&desk.dlq).await;
    console.until("/", &["No DLQ was found"]).await;
    desk.kafka.create(&desk.dlq, 1, &[]).await;
    console.shows("", &["Nothing is pending"]).await;
    desk.fill(0..2).await;
    console.shows("", &["Pending 2", "All 2"]).await;
}

#[tokio::test]
async fn a_full_index_says_so_and_takes_the_rest_as_letters_are_closed() {
    let desk = Desk::with(2, 25).await;
    let console = Console::start(&desk, "--max-letters 10 --allow-writes").await;
    console.shows("", &["Pending 10", "Up to 15 letters more"]).await;
    console.until("/", &["Pending letters 25"]).await;
    console.until("/metrics", &["topic=\"\"} 15"]).await;
    for count in [10, 10, 5] {
        let job = console.preview("verb=discard", &[], &[&format!("Discard {count} letters?")]).await;
        console.confirm(&job, &[("note", "stale")], &["Done"]).await;
    }
    console.shows("", &["Nothing is pending", "Not shown: 20 letters"]).await;
    console.shows("/letters/0:0", &["0:0 Discarded"]).await;
    assert_eq!(desk.entries("discard").await.len(), 25);
}

#[tokio::test]
async fn pages_say_when_a_dlq_is_still_being_read_or_cannot_be() {
    let desk = Desk::with(1, 3).await;
    let (open, gate) = watch::channel(false);
    let slow = desk.kafka.intercept(move |request| match (request.api(), gate.clone()) {
        (Api::Fetch, mut gate) => Action::Wait(Box::pin(async move { drop(gate.wait_for(|open| *open).await) })),
        _ => Action::Pass,
    });
    let console = Console::start(&desk, "--refresh 100ms").await;
    console.until("/", &["Reading…", "Pending letters ? 1 queue is not known yet"]).await;
    console.shows("", &["Reading the letters"]).await;
    console.shows("/letters/0:0", &["Reading the letters"]).await;
    assert!(!console.until("/metrics", &["klamm_console_dlq_up"]).await.html.contains("klamm_dead_letters"));
    drop((slow, open));
    console.shows("", &["3 pending letters"]).await;

    let dlq = desk.dlq.clone();
    let denied = desk.kafka.intercept(move |_| Action::TopicError(dlq.clone(), TOPIC_AUTHORIZATION_FAILED));
    desk.fill(3..5).await;
    console.shows("", &["This is how the DLQ stood", "3 pending letters", "The letters could not be read"]).await;
    console.until("/", &["Out of date", "Pending letters 3"]).await;
    console.until("/metrics", &[&format!("klamm_console_dlq_up{{dlq=\"{}\"}} 0", desk.dlq)]).await;
    console.shows("?error=route", &["This DLQ cannot be read"]).await;
    console.preview("verb=redrive", &[], &["It cannot be done"]).await;
    drop(denied);
    assert!(!console.shows("", &["5 pending letters"]).await.text().contains("This is how"));
}

#[tokio::test]
async fn without_its_schema_a_payload_is_shown_as_bytes() {
    let desk = Desk::with(1, 1).await;
    desk.post([desk.letter(1, Message::tombstone(), Reason::Undecodable, "null")]).await;
    desk.kafka.registry().set_outage(Some(Outage::Status(401)));
    let console = Console::start(&desk, "").await;
    console.shows("", &["a-0 0x00000000", "null null null"]).await;
    console.shows("/letters/0:0", &["which could not be had", "Binary, 14 bytes", "70 2d 30"]).await;
    console.preview("verb=redrive", &[], &["Would decode now 0", "1 could not be checked"]).await;
    desk.kafka.registry().set_outage(None);
    console.shows("/letters/0:0", &["\"cents\": 1"]).await;
}

#[tokio::test]
async fn a_groups_stores_are_shown_with_their_values_as_text() {
    let (desk, _handle) = crate::common::with_totals().await;
    let console = Console::start(&desk, "").await;
    let path = format!("/state/{}.{}", desk.topic, desk.group);
    console.until("/state", &["counts", "totals"]).await;
    console.until(&format!("{path}/totals"), &["a 7 0", "0x0062 1 1", "<i> 3 1"]).await;
    let page = console.until(&format!("{path}/counts?key=a"), &["a 2 2023-11-14T22:14:00.000Z to"]).await;
    assert!(!page.text().contains("0x0062"));
    console.get(&format!("{path}/other")).await.says(404, "no such store");
}

#[tokio::test]
async fn blocked_keys_have_a_page_and_a_preview_counts_their_followers() {
    let (desk, _handle) = crate::common::with_blocked_keys().await;
    let console = Console::start(&desk, "").await;
    console.until("/state", &["Blocked keys"]).await;
    let rows = ["3 keys, with 4 followers", "@0: rejected 2", "c overload tenant acme: busy 1"];
    console.until(&format!("/state/{}.{}/klamm-blocked", desk.topic, desk.group), &rows).await;
    console.shows("", &["2 pending letters"]).await;
    console.preview("verb=redrive", &[], &["This releases 3 followers of 2 keys"]).await;
}
