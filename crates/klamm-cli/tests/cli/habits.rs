//! What every command does alike, and `dev`.

use klamm_dlq::Reason;
use support::Message;

use crate::common::{Desk, Shell, column};

const COMMANDS: [&str; 19] = [
    "dlq topics",
    "dlq summary",
    "dlq list",
    "dlq show",
    "dlq tail",
    "dlq export",
    "dlq redrive",
    "dlq discard",
    "dlq skip",
    "dlq keys",
    "dlq followers",
    "state list",
    "state get",
    "state export",
    "state reset",
    "group show",
    "group reset",
    "doctor",
    "dev",
];

#[tokio::test]
async fn control_characters_never_reach_the_output_raw() {
    const NASTY: &str = "a\x1b[2J\x1b]0;title\x1b\\\r\u{9b}1m\u{202e}\x7f\nState     recovered";
    let desk = Desk::new(1).await;
    let record = Message::new(NASTY).with_key(NASTY).with_header(NASTY, Some(NASTY.as_bytes()));
    let mut letter = desk.letter(0, record.clone(), Reason::Rejected, NASTY);
    for name in ["dlq.error.type", "dlq.error.trace", "dlq.reason", "dlq.schema.id"] {
        letter = letter.with_header(name, Some(NASTY.as_bytes()));
    }
    desk.post([letter]).await;
    desk.send([record]).await;
    desk.klamm(&format!("discard --yes --note '{NASTY}' --operator '{NASTY}'")).await.says(0, &[]);

    let commands = ["list", "summary", "show", "export", "export --decoded", "tail --since 2h --limit 1"];
    let commands = commands.map(|command| format!("{command} --state all"));
    let lines = commands.iter().flat_map(|command| [command.clone(), format!("{command} --json")]);
    for line in lines.chain(["skip -p 0 --dry-run".into()]) {
        let ran = desk.klamm(&line).await.says(0, &["[2J"]);
        let all = ran.out + &ran.err;
        assert!(!all.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{line}: {all:?}");
        assert!(!all.contains("\nState     recovered"), "{line}: {all:?}");
    }
    assert_eq!(desk.klamm("export --state all").await.one()["value"], NASTY);
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    // More than a pipe holds.
    let desk = Desk::with(1, 1500).await;
    for command in ["list --limit 1500", "list --json", "export"] {
        let mut running = desk.begin(command);
        running.line().await;
        assert_eq!(running.hang_up().await.says(0, &[]).err, "", "{command}");
    }
    if cfg!(target_os = "linux") {
        desk.klamm("export >/dev/full").await.says(1, &["cannot write the output"]);
    }
}

#[tokio::test]
async fn a_pipe_gets_results_alone_and_no_progress_bar() {
    let ran = Desk::with(1, 3).await.klamm("redrive --yes --rate 4").await.says(0, &[]);
    assert!(ran.out.starts_with("Redrove 3 letters") && ran.out.lines().count() == 1 && ran.err.is_empty(), "{ran:?}");
}

#[tokio::test]
async fn bad_arguments_have_the_status_2_and_say_what_is_right() {
    let desk = Desk::new(1).await;
    let cases = [
        ("list --since yesterday", "15m"),
        ("list --state done", "failed-again"),
        ("list --id 7", "PARTITION:OFFSET"),
        ("list -X novalue", "NAME=VALUE"),
        ("redrive --yes --rate 0", "a second"),
        ("redrive --yes --rate NaN", "a second"),
        ("redrive --yes --error ''", "--error"),
        ("redrive --yes --note ''", "--note"),
        ("discard --yes --note ''", "--note"),
        ("redrive --yes --wait --to other", "cannot be used with"),
    ];
    for (arguments, advice) in cases {
        desk.klamm(arguments).await.says(2, &[advice]);
    }
    desk.shell.run("klamm dlq list -t payments").await.says(2, &["--group"]);
    Shell::new().run("klamm dlq topics").await.says(2, &["KAFKA_BOOTSTRAP_SERVERS"]);
}

#[tokio::test]
async fn a_misspelt_name_suggests_the_right_one_and_nothing_to_do_is_a_success() {
    let desk = Desk::new(1).await;
    let misspelt = format!("klamm dlq list -t {} -g {}x", desk.topic, desk.group);
    desk.shell.run(&misspelt).await.says(1, &[&format!("did you mean {}", desk.dlq)]);
    for command in ["list", "summary", "show", "export", "redrive", "discard"] {
        desk.klamm(command).await.says(0, &[]);
    }
}

#[tokio::test]
async fn a_properties_file_and_flags_name_the_cluster_as_the_environment_does() {
    let (desk, mut shell) = (Desk::with(1, 1).await, Shell::new());
    let (brokers, registry) = (desk.kafka.bootstrap(), desk.kafka.registry().url());
    let properties = format!("\u{feff}bootstrap.servers = {brokers}\r\nschema.registry.url={registry}\r\n");
    std::fs::write(shell.file("client.properties"), properties).unwrap();
    shell.set("DLQ", &desk.dlq);
    for settings in ["--config client.properties".to_owned(), format!("-b {brokers} --registry {registry}")] {
        shell.run(&format!("klamm dlq list --dlq $DLQ {settings}")).await.says(0, &[r#""cents":1"#]);
    }
}

#[tokio::test]
async fn each_command_has_examples_and_every_example_parses() {
    let shell = Shell::new();
    let mut texts = vec![shell.run("klamm --help").await.says(0, &["Exit status"]).out];
    for command in COMMANDS {
        texts.push(shell.run(&format!("klamm {command} --help")).await.says(0, &[&format!("\n  klamm {command}")]).out);
    }
    for page in ["cli", "runbook", "dead-letters", "state", "keys"] {
        texts.push(std::fs::read_to_string(format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap());
    }
    let examples = texts.iter().flat_map(|text| text.lines()).map(str::trim);
    for example in examples.filter(|line| {
        ["klamm dlq ", "klamm doctor", "klamm state ", "klamm group "].iter().any(|start| line.starts_with(start))
    }) {
        // The malformed property stops it once its arguments are parsed, before it connects.
        let command = example.split(['|', '>', '#']).next().unwrap().replace("--config client.properties", "");
        shell.run(&format!("{command} -X stop")).await.says(2, &["-X takes NAME=VALUE"]);
    }
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for name in ["bash", "zsh", "fish"] {
        Shell::new().run(&format!("klamm completions {name}")).await.says(0, &["redrive", "from-file"]);
    }
}

#[tokio::test]
async fn the_sample_cluster_has_letters_to_explore_and_ends_at_ctrl_c() {
    let mut shell = Shell::new();
    let mut dev = shell.start("exec klamm dev --sample --port 0 --registry-port 0");
    let export = dev.line().await;
    shell.set("IT", "-t payments -g notifier");
    let klamm = async |arguments: &str| shell.run(&format!("{export}; klamm {arguments}")).await;
    let groups = klamm("dlq summary $IT --json").await.json();
    assert_eq!(column(&groups, "reason"), ["exhausted", "rejected", "undecodable"]);
    klamm("dlq show $IT --reason rejected").await.says(0, &[r#""cents": -"#]);
    klamm("dlq redrive $IT --reason rejected --yes").await.says(0, &[&format!("Redrove {} ", groups[1]["count"])]);
    assert!(!klamm("doctor $IT").await.says(0, &[]).out.contains("warn"));

    let port = export.split([':', ' ']).nth(2).unwrap();
    klamm(&format!("dev --port {port} --registry-port 0")).await.says(1, &[port, "--port"]);
    dev.signal("INT").await;
    dev.end().await.says(0, &[]);
}
