//! The depth of DLQs at /metrics. tests/console/run gives the same page to promtool.

use support::Message;

use crate::browser::Console;
use crate::common::Desk;

#[tokio::test]
async fn each_group_and_source_of_any_framework_has_its_series() {
    let desk = Desk::with(2, 5).await;
    let [streams, empty] = ["streams-DLT", "empty.dlq"].map(|end| format!("{}.{end}", desk.topic));
    desk.kafka.create(&streams, 1, &[("retention.ms", "-1")]).await;
    desk.kafka.create(&empty, 1, &[]).await;
    let headers = [("exception", "Boom"), ("topic", "clicks \"a\""), ("partition", "0"), ("offset", "7")];
    let add = |letter: Message, (name, value): (&str, &str)| {
        letter.with_header(format!("__streams.errors.{name}"), Some(value.as_bytes()))
    };
    desk.kafka.send(&streams, [headers.into_iter().fold(Message::new("x"), add), Message::new("bare")]).await;
    let console = Console::start(&desk, "--refresh 100ms").await;

    let labels = |dlq: &str, group: &str, topic: &str| format!("{{dlq={dlq:?},group={group:?},topic={topic:?}}}");
    let (own, foreign) = (labels(&desk.dlq, &desk.group, &desk.topic), labels(&streams, "", "clicks \"a\""));
    let lines = [
        format!("klamm_dead_letters_pending{own} 5"),
        format!("klamm_dead_letters_stored{own} 5"),
        format!("klamm_dead_letters_retention_seconds{own} inf"),
        format!("klamm_dead_letters_retention_seconds{} 604800", labels(&empty, "", "")),
        format!("klamm_dead_letters_pending{foreign} 1"),
        format!("klamm_dead_letters_pending{} 1", labels(&streams, "", "")),
        format!("klamm_dead_letters_pending{} 0", labels(&empty, "", "")),
        format!("klamm_console_dlq_up{{dlq={streams:?}}} 1"),
        "# TYPE klamm_dead_letters_oldest_age_seconds gauge".into(),
    ];
    let page = console.until("/metrics", &lines.each_ref().map(String::as_str)).await;
    let value = |series: &str| page.all(&format!("\n{series} "), "\n")[0].parse::<f64>().unwrap();
    let age = format!("klamm_dead_letters_oldest_age_seconds{own}");
    assert!((3600.0..7200.0).contains(&value(&age)));
    assert_eq!(value(&format!("klamm_dead_letters_retention_seconds{foreign}")), f64::INFINITY);

    desk.klamm("discard --yes").await.says(0, &[]);
    console.until("/metrics", &[&format!("klamm_dead_letters_pending{own} 0"), &format!("{age} 0")]).await;
}
