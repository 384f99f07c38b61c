//! What only a terminal gets.

use console::{measure_text_width, strip_ansi_codes};
use klamm_dlq::Reason;

use crate::desk;

#[tokio::test]
async fn tables_fit_the_terminal() {
    let desk = desk(2).await;
    desk.fill(0..3).await;
    desk.post([desk.letter(3, desk.good(3), Reason::Rejected, &"界 and more ".repeat(40))]).await;
    for columns in [60, 80, 132] {
        for command in ["list $IT", "list $IT --state all", "summary $IT", &format!("topics {}", desk.topic)] {
            let ran = desk.shell.on_terminal(columns, &format!("klamm dlq {command} 2>/dev/null"), "").await;
            let screen = ran.says(0, &[]).out;
            let table = screen.lines().filter(|line| !line.ends_with(" pending"));
            let widest = table.map(measure_text_width).max().unwrap();
            assert!((40..=columns.into()).contains(&widest), "{command} in {columns} columns:\n{screen}");
        }
    }
}

#[tokio::test]
async fn only_a_yes_confirms_and_a_bar_shows_the_time_left() {
    let desk = desk(1).await;
    desk.fill(0..4).await;
    for answer in ["n\n", "\n", "\x04"] {
        desk.shell.on_terminal(100, "klamm dlq redrive $IT", answer).await.says(2, &["[y/N]", "nothing was written"]);
    }
    assert_eq!(desk.kafka.read(&desk.retry).await, []);
    let ran = desk.shell.on_terminal(100, "klamm dlq redrive $IT --rate 2", "Yes\n").await;
    let screen = ran.says(0, &["Redrove 4 letters"]).out;
    let is_bar = |line: &str| line.contains("Redriving") && line.contains("/4, ") && line.contains(" left");
    assert!(strip_ansi_codes(&screen).split('\r').any(is_bar), "{screen:?}");
}

#[tokio::test]
async fn a_discard_asks_why() {
    let desk = desk(1).await;
    desk.fill(0..2).await;
    desk.shell.on_terminal(100, "klamm dlq discard $IT", "y\n\n").await.says(2, &["Why?", "nothing was written"]);
    desk.shell.on_terminal(100, "klamm dlq discard $IT", "y\nrefunded\n").await.says(0, &["Discarded 2 letters"]);
    let entries = desk.entries("discard").await;
    assert_eq!(entries.iter().map(|entry| entry.header_text("dlq.note")).collect::<Vec<_>>(), [Some("refunded"); 2]);
}

#[tokio::test]
async fn bash_completes_a_flag() {
    let script = "source <(klamm completions bash); COMP_WORDS=(klamm dlq redrive --from); COMP_CWORD=3; \
                  _klamm klamm --from redrive; echo $COMPREPLY";
    assert_eq!(crate::common::Shell::new().run(&format!("bash -c '{script}'")).await.says(0, &[]).out, "--from-file\n");
}
