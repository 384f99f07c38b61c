//! Release 1 and this one, in one group.

use klamm_dlq::{Client, Filter, Redrive, Signature, State, Target, Verb};
use support::{Job, eventually, stdout};
use tokio::process::Command;

use crate::fleet::{Fleet, stop};

/// `tests/kafka/run` builds these.
fn first_release(program: &str) -> String {
    format!("{}/{program}", std::env::var("KLAMM_FIRST_RELEASE").expect("the directory of release 1's programs"))
}

async fn old_command(job: &Job, arguments: &str) -> String {
    let mut command = Command::new(first_release("klamm"));
    command
        .args(["-b", job.kafka.direct(), "dlq"])
        .args(arguments.split(' '))
        .args(["-t", &job.topic, "-g", &job.group]);
    stdout(&mut command).await
}

/// Each letter's place and state, which both releases must agree on.
async fn states(job: &Job) -> Vec<(String, State)> {
    let dlq = Client::connect(&job.config()).await.unwrap().open(Target::of(&job.topic, &job.group)).await.unwrap();
    let mut scan = dlq.scan(Filter::default());
    let mut states = Vec::new();
    while let Some(letter) = scan.next().await.unwrap() {
        states.push((format!("{}:{}", letter.id().partition, letter.id().offset), letter.state()));
    }
    states
}

#[tokio::test]
async fn both_releases_share_a_group_and_read_each_others_letters_and_ledgers() {
    let mut fleet = Fleet::new().await;
    let old = fleet.command_of(&first_release("consumer")).arg("quarantine").spawn().unwrap();
    fleet.keep_busy(&old).await;
    let new = fleet.command().arg("quarantine").spawn().unwrap();
    fleet.wait_shared([&old, &new]).await;
    fleet.send(100).await;
    assert_eq!(fleet.assert_nothing_lost().await, 0, "a hand-over repeats nothing");

    // Every other letter is repaired, so that each release's copies succeed and fail again in each release's partitions.
    let job = &fleet.job;
    let letters = job.dead_letters().await;
    let mut redrive = Redrive::default();
    let mut own = Filter::pending();
    let mut lines = String::new();
    for letter in &letters {
        let mut repair = klamm_dlq::Repair::default();
        repair.value = Some(if letter.offset % 2 == 0 { job.good(0).value } else { letter.value.clone() });
        if letter.offset % 4 < 2 {
            own.ids.insert((letter.partition, letter.offset));
            redrive.repairs.insert((letter.partition, letter.offset), repair);
        } else {
            let value = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, repair.value.unwrap().unwrap());
            lines += &format!(
                "{}\n",
                serde_json::json!({"id": format!("{}:{}", letter.partition, letter.offset), "value_base64": value})
            );
        }
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lines).unwrap();
    old_command(job, &format!("redrive --yes --from-file {}", file.path().display())).await;
    let dlq = Client::connect(&job.config()).await.unwrap().open(Target::of(&job.topic, &job.group)).await.unwrap();
    dlq.start(&klamm_dlq::Job::new(Verb::Redrive(redrive), own, Signature::default()))
        .await
        .unwrap()
        .complete()
        .await
        .unwrap();
    eventually("the copies", async || states(job).await.iter().all(|(_, state)| *state != State::Queued)).await;
    old_command(job, "discard --yes --limit 5 --note refunded").await;

    let states = states(job).await;
    let count = |state| states.iter().filter(|it| it.1 == state).count();
    let repaired = letters.iter().filter(|letter| letter.offset % 2 == 0).count();
    let again = letters.len() - repaired;
    assert_eq!(
        [State::Recovered, State::FailedAgain, State::Discarded, State::Pending].map(count),
        [repaired, again, 5, again - 5]
    );
    let listed = old_command(job, "list --state all --json").await;
    let listed = listed.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let listed: Vec<_> =
        listed.map(|line| ["id", "state"].map(|name| line[name].as_str().unwrap().to_owned())).collect();
    assert_eq!(listed, states.iter().map(|(id, state)| [id.clone(), state.to_string()]).collect::<Vec<_>>());
    stop(old, "TERM").await;
    stop(new, "TERM").await;
}
