//! Redrives and discards: a job writes what its preview showed, once, and nothing else.

use klamm_dlq::{Mode, Reason};
use support::{Kafka, Message};

use crate::browser::Console;
use crate::common::{Desk, places};
use crate::pages::mixed;

#[tokio::test]
async fn a_redrive_takes_the_letters_of_its_preview_once_and_reports_their_fate() {
    let desk = Desk::with(2, 5).await;
    let cut_short = Message::new(&desk.good(6).value.unwrap()[..8]);
    desk.post(
        [(5, desk.garbage()), (6, cut_short)].map(|(n, record)| desk.letter(n, record, Reason::Undecodable, "bad")),
    )
    .await;
    let console = Console::start(&desk, "--allow-writes").await;
    let decoding = "Would decode now 5 1 would not, 1 name no schema and are not JSON";
    let job = console.preview("verb=redrive", &[], &["Redrive 7 letters?", decoding, &desk.retry]).await;
    desk.fill(7..9).await;
    console.shows("", &["9 pending letters"]).await;

    for _ in 0..2 {
        console.confirm(&job, &[("operator", "Kim"), ("note", "fixed")], &["7 of 7", "Waiting for the pipeline"]).await;
    }
    console.shows("", &["Pending 2 Queued 7", "Waiting for the pipeline"]).await;
    let _pipeline = desk.start().await;
    console.until(&job, &["Some failed again", "Recovered 5", "Failed again 2", "Queued 0"]).await;
    console.shows("", &["Pending 4 Queued 0 Recovered 5 Failed again 2"]).await;
    console.until("/jobs", &["Redrive 7 letters", "Kim fixed"]).await;
    desk.assert_each_redriven_once(7).await;
    let copy = &desk.entries("redrive").await[0];
    assert_eq!(["dlq.operator", "dlq.note"].map(|name| copy.header_text(name)), [Some("Kim"), Some("fixed")]);
}

#[tokio::test]
async fn a_selection_a_group_and_a_filter_each_take_their_own_letters() {
    let desk = mixed().await;
    let console = Console::start(&desk, "--allow-writes").await;
    let preview = format!("{}/preview", console.queue);
    console.post(&format!("{preview}?selected=1&verb=discard"), &[]).await.says(400, "No letter is selected");
    console.post(&preview, &[]).await.says(400, "redrive or to discard");
    console.post(&format!("{preview}?verb=discard&group=audit"), &[]).await.says(400, "no filter by consumer group");
    let job = console.preview("verb=discard&key=nobody", &[], &["Nothing to discard"]).await;
    console.confirm(&job, &[("note", "x")], &["Nothing to discard"]).await;

    let ticked = [("id", "0:1"), ("id", "2:0"), ("id", "2:999")];
    let job = console.preview("selected=1&verb=discard", &ticked, &["Discard 2 letters?", "Left out: 1 letter"]).await;
    console.post(&format!("{job}/confirm"), &[("note", " ")]).await.says(400, "needs a note");
    console.confirm(&job, &[("note", "refunded")], &["Done", "2 of 2 discarded"]).await;
    assert_eq!(places(&desk.entries("discard").await), [(0, 1), (2, 0)]);

    // The second group's pattern contains that of the first.
    let group = &console.shows("", &["63 pending letters"]).await.all("/preview?error-group=", "&")[0];
    let job = console.preview(&format!("verb=discard&error-group={group}"), &[], &["Discard 58 letters?"]).await;
    console.confirm(&job, &[("note", "stale")], &["Done"]).await;
    assert_eq!(desk.ids("").await, ["0:20", "1:20", "2:20", "0:21", "1:21"]);

    let texts = ["Redrive 2 letters?", "the oldest of 3 matching"];
    let job = console.preview("verb=redrive&error=abroad&limit=2", &[], &texts).await;
    console.confirm(&job, &[], &["Waiting for the pipeline"]).await;
    assert_eq!(places(&desk.entries("redrive").await), [(0, 20), (1, 20)]);
    console.preview("verb=redrive&state=queued", &[], &["a queued letter is closed"]).await;
    console.preview("verb=redrive&state=discarded", &[], &["60 letters that somebody had discarded"]).await;
}

#[tokio::test]
async fn a_redrive_keeps_to_its_rate_shows_outcomes_as_it_goes_and_can_be_stopped() {
    let desk = Desk::with(1, 1000).await;
    let (_pipeline, console) = tokio::join!(desk.start(), Console::start(&desk, "--allow-writes"));
    let job = console.preview("verb=redrive", &[], &["Redrive 1,000 letters?"]).await;
    for rate in ["0", "-1", "NaN", "inf", "fast", "1,5"] {
        console.post(&format!("{job}/confirm"), &[("rate", rate)]).await.says(400, "The rate must be");
    }
    console.confirm(&job, &[("rate", "0.01")], &["Running", "1 of 1,000", "Recovered 1 "]).await;
    console.post(&format!("{job}/stop"), &[]).await.location();
    console.until(&job, &["Stopped", "Left alone: 999 letters"]).await;
    desk.assert_each_redriven_once(1).await;

    // The lock is free again, and the console gives it up when it is told to end.
    let job = console.preview("verb=redrive", &[], &["Redrive 999 letters?"]).await;
    console.confirm(&job, &[("rate", "0.01"), ("operator", "Kim")], &["Running", "1 of 999"]).await;
    console.running.signal("TERM").await;
    console.running.end().await.says(0, &["Kim redrove 1 letter"]);
    desk.assert_each_redriven_once(2).await;
}

#[tokio::test]
async fn a_letter_at_the_cap_is_left_until_the_cap_is_lifted() {
    let desk = Desk::new(1).await;
    desk.post([desk.letter(0, desk.good(0), Reason::Rejected, "no").with_header("dlq.redrives", Some(b"3"))]).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let job = console.preview("verb=redrive", &[], &["Nothing to redrive", "1 letter redriven 3 times"]).await;
    let job = console.post(&format!("{job}/revise"), &[("lift", "on")]).await.location();
    console.until(&job, &["Redrive 1 letter?"]).await;
    console.confirm(&job, &[], &["Waiting for the pipeline"]).await;
    assert_eq!(desk.entries("redrive").await[0].header_text("dlq.redrives"), Some("4"));
}

#[tokio::test]
async fn letters_with_no_retry_topic_go_to_their_source_or_a_named_topic_with_a_warning() {
    let desk = Desk::on(&Kafka::get().await, 1, Mode::Informational).await;
    let other = desk.kafka.topic("other", 1).await;
    desk.fill(0..3).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let warning = |topic: &str| format!("Every group that reads {topic} will see");
    let first = console.preview("verb=redrive", &[], &["Redrive 3 letters?", &warning(&desk.topic)]).await;
    let job = console.post(&format!("{first}/revise"), &[("to", &other), ("limit", "2")]).await.location();
    console.until(&job, &["Redrive 2 letters?", &warning(&other)]).await;
    console.until(&first, &["This preview is out of date"]).await;
    console.confirm(&first, &[], &["This preview is out of date"]).await;
    console.confirm(&job, &[], &["Done"]).await;
    assert_eq!((desk.kafka.read(&other).await.len(), desk.kafka.read(&desk.topic).await.len()), (2, 0));
    console.shows("", &["Pending 1", "Sent 2"]).await;
}

#[tokio::test]
async fn without_the_script_a_confirmation_with_other_options_only_previews_them() {
    let desk = Desk::with(1, 10).await;
    let other = desk.kafka.topic("other", 1).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let first = console.preview("verb=redrive", &[], &["Redrive 10 letters?"]).await;
    let typed = [("limit", "2"), ("to", &*other), ("rate", "7"), ("operator", "Kim"), ("note", "fixed")];
    let job = console.post(&format!("{first}/confirm"), &typed).await.location();
    let page = console.until(&job, &["Redrive 2 letters?", "The options had changed, so nothing was written"]).await;
    assert!(typed.iter().all(|(_, value)| page.html.contains(&format!("value=\"{value}\""))), "{}", page.html);
    console.confirm(&job, &typed, &["Done"]).await;
    assert_eq!((desk.kafka.read(&other).await.len(), desk.entries("redrive").await.len()), (2, 0));
}

#[tokio::test]
async fn a_ticked_letter_is_not_taken_for_another_in_a_new_topic_of_the_same_name() {
    let desk = Desk::with(1, 1).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let dlq_id = &console.shows("", &["1–1 of 1"]).await.all("name=\"dlq_id\" value=\"", "\"")[0];
    desk.kafka.delete(&desk.dlq).await;
    desk.kafka.create(&desk.dlq, 1, &[]).await;
    desk.fill(5..7).await;
    console.shows("", &["2 pending letters"]).await;
    console.preview("verb=discard&selected=1", &[("id", "0:0"), ("dlq_id", dlq_id)], &["created anew"]).await;
}

#[tokio::test]
async fn a_time_filter_on_undated_letters_says_so_and_needs_a_tick() {
    let desk = Desk::new(1).await;
    desk.post([Message::new("bare").with_timestamp(desk.epoch - 10 * 86_400_000)]).await;
    let console = Console::start(&desk, "--allow-writes").await;
    console.shows("?since=1h", &["leaves out 1 letter that may have failed since"]).await;
    let job = console.preview("verb=discard&until=7d", &[], &["takes 1 letter that may have failed later"]).await;
    console.post(&format!("{job}/confirm"), &[("note", "old")]).await.says(400, "cannot tell when");
    console.confirm(&job, &[("note", "old"), ("by-record-time", "on")], &["Done"]).await;
}

#[tokio::test]
async fn letters_that_are_older_than_their_ledger_are_named_and_redriven_only_when_asked() {
    let desk = Desk::new(1).await;
    desk.send_good(0, 0..3).await;
    let pipeline = desk.spawn(desk.pipeline(|_| Err(klamm::Failure::permanent("no")))).await;
    desk.wait_committed(0, 3).await;
    pipeline.shutdown().await.unwrap();
    desk.klamm("discard --yes --note refunded --limit 2").await.says(0, &[]);
    let console = Console::start(&desk, "--allow-writes").await;
    console.shows("", &["Pending 1", "Stored 3"]).await;

    desk.kafka.delete(&desk.retry).await;
    desk.kafka.create(&desk.retry, 1, &[]).await;
    let remark = "The ledger is younger than 3 letters";
    console.shows("", &["Pending 3", remark]).await;
    for command in ["summary", "list", "redrive --yes"] {
        desk.klamm(command).await.says(0, &[remark]);
    }
    desk.klamm("redrive --yes --without-ledger --id 0:2").await.says(0, &["Redrove 1 letter"]);

    let job = console.preview("verb=redrive", &[], &["Nothing to redrive", "younger than 2 letters"]).await;
    let job = console.post(&format!("{job}/revise"), &[("without-ledger", "on")]).await.location();
    console.until(&job, &["Redrive 2 letters?"]).await;
    assert_eq!(desk.entries("redrive").await.len(), 1);
}
