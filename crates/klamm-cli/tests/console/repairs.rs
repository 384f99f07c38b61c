//! Repairs: the copy holds the bytes that the preview showed.

use klamm_dlq::Reason;
use support::{Message, Payment, Schema, unique};

use crate::browser::{Console, Page};
use crate::common::Desk;

/// Opens the editor, checks its text and form, and submits it with these changes.
async fn edit(console: &Console, id: &str, (text, form): (&str, &str), changes: &[(&str, &str)]) -> Page {
    let path = format!("/letters/{id}/repair");
    let side = changes.iter().find(|(name, _)| *name == "side").map_or("value", |(_, side)| side);
    let editor = console.shows(&format!("{path}?side={side}"), &["Preview redrive"]).await;
    assert_eq!(editor.all(&format!("The whole {side}\">\n"), "</textarea>"), [text]);
    assert!(editor.html.contains(&format!("value=\"{form}\" selected")), "{}", editor.html);
    let dlq_id = &editor.all("name=\"dlq_id\" value=\"", "\"")[0];
    let fields = [changes, &[("dlq_id", dlq_id), ("form", form), ("text", text)]].concat();
    console.post(&format!("{}{path}", console.queue), &fields).await
}

async fn redrive(console: &Console, submitted: Page, texts: &[&str]) {
    let job = submitted.location();
    console.until(&job, &[texts, &["Repair and redrive 1 letter?"]].concat()).await;
    console.confirm(&job, &[], &["Waiting for the pipeline"]).await;
}

#[tokio::test]
async fn json_is_checked_against_the_schema_and_encoded_with_it() {
    let desk = Desk::new(1).await;
    let cut_short = Message::new(&desk.good(1).value.unwrap()[..8]);
    let records = [desk.negative(), cut_short, desk.garbage()];
    desk.post((0..).zip(records).map(|(n, record)| desk.letter(n, record, Reason::Rejected, "bad"))).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let negative = ("{\n  \"id\": \"p-0\",\n  \"account\": \"a-0\",\n  \"cents\": -1\n}", "json");
    let good = |n: i64| format!("{{\"id\": \"p-{n}\",\r\n\"account\": \"a-{n}\", \"cents\": {}}}", n + 1);

    for (text, why) in [("{\"id\": ", "This is not JSON"), (&good(0).replace("1}", "\"one\"}"), "cents")] {
        let refused = edit(&console, "0:0", negative, &[("text", text)]).await;
        assert_eq!((refused.status, refused.all("The whole value\">\n", "</textarea>")), (422, vec![text.into()]));
        assert!(refused.all("role=\"alert\">", "<").concat().contains(why), "{}", refused.text());
    }
    edit(&console, "0:0", negative, &[("dlq_id", "another")]).await.says(400, "created anew");
    console.until(&edit(&console, "0:0", negative, &[]).await.location(), &["The repair changes nothing"]).await;

    let repaired = edit(&console, "0:0", negative, &[("text", &good(0))]).await;
    redrive(&console, repaired, &["\"cents\": -1", "\"cents\": 1", "Would decode now 1"]).await;
    redrive(&console, edit(&console, "0:1", ("", "json"), &[("text", &good(1))]).await, &[]).await;
    let schema = desk.payments.registered.id.to_string();
    let framed = [("text", &*good(2)), ("form", "json"), ("schema-id", &schema)];
    redrive(&console, edit(&console, "0:2", ("garbage", "text"), &framed).await, &[]).await;

    let copies = desk.entries("redrive").await;
    let expected: Vec<_> = (0..3).map(|n| (Some(desk.payments.encode(&Payment::new(n))), Some("true"))).collect();
    assert_eq!(
        copies.iter().map(|copy| (copy.value.clone(), copy.header_text("dlq.edited"))).collect::<Vec<_>>(),
        expected
    );
    console.shows("/letters/0:0/repair", &["is queued, so it cannot"]).await;
    console.shows("/letters/0:0/history", &["Redriven with an edited payload"]).await;
}

#[tokio::test]
async fn text_bytes_and_keys_are_repaired_exactly() {
    let desk = Desk::new(1).await;
    let records = [Message::new("\na\nb"), Message::new("a\r\nb"), Message::new("v").with_key("k")];
    desk.post((0..).zip(records).map(|(n, record)| desk.letter(n, record, Reason::Rejected, "bad"))).await;
    let console = Console::start(&desk, "--allow-writes").await;
    redrive(&console, edit(&console, "0:0", ("\na\nb", "text"), &[("text", "\r\né\r\nb ")]).await, &[]).await;
    edit(&console, "0:1", ("YQ0KYg==", "base64"), &[("text", "!")]).await.says(422, "This is not base64");
    let too_large = edit(&console, "0:1", ("YQ0KYg==", "base64"), &[("text", &"A".repeat(1_600_000))]).await;
    console.until(&too_large.location(), &["It cannot be done", "the record needs"]).await;
    redrive(&console, edit(&console, "0:1", ("YQ0KYg==", "base64"), &[("text", "/w0K\r\nAA==")]).await, &[]).await;
    redrive(&console, edit(&console, "0:2", ("k", "text"), &[("side", "key"), ("form", "null")]).await, &[]).await;

    let copies: Vec<_> =
        desk.entries("redrive").await.into_iter().map(|copy| (copy.key, copy.value.unwrap())).collect();
    assert_eq!(copies, [(None, "\né\nb ".into()), (None, b"\xff\r\n\0".into()), (None, b"v".into())]);
}

#[tokio::test]
async fn a_repair_starts_from_json_that_breaks_its_schema_and_leaves_other_fields_their_bytes() {
    let desk = Desk::new(1).await;
    let schema = Schema::json(r#"{"properties": {"n": {"minimum": 1}}}"#);
    let schema = desk.kafka.registry().register(&unique("subject"), schema);
    let payload = |n: u8| schema.frame(format!(r#"{{"long": 23958446825181076828.10, "n": {n}}}"#));
    desk.post([desk.letter(0, Message::new(payload(0)), Reason::Undecodable, "bad")]).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let shown = "{\n  \"long\": 23958446825181076828.10,\n  \"n\": 0\n}";
    edit(&console, "0:0", (shown, "json"), &[]).await.says(422, "minimum");
    redrive(&console, edit(&console, "0:0", (shown, "json"), &[("text", &shown.replace(": 0", ": 1"))]).await, &[])
        .await;
    assert_eq!(desk.entries("redrive").await[0].value, Some(payload(1)));
}
