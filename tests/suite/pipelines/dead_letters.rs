//! What a dead letter holds, and what happens when it cannot be written.

use std::time::Duration;

use kafka_protocol::ResponseError;
use klamm::HoldReason;
use klamm::prelude::*;
use support::{Action, Api, Job, Message, eventually};

use super::{highest_commit, let_commits_pass, reasons, withhold_writes};

#[tokio::test]
async fn a_deleted_dlq_holds_the_partition_and_nothing_is_committed_past_the_bad_record() {
    let job = Job::new(2).await;
    let requests = job.kafka.observe();
    let pipeline = job.pipeline(|p| if p.id == "p-99" { Err(Failure::permanent("closed")) } else { Ok(()) });
    let handle = job.spawn(pipeline).await;
    job.kafka.delete(&job.dlq).await;
    job.send([job.good(0), job.good(99), job.good(2), job.good(3)]).await;

    let hold = job.wait_held(&handle, 0, HoldReason::Dlq).await;
    assert!(hold.detail.contains(&job.dlq), "{hold:?}");
    let_commits_pass(&job, 1).await;
    job.wait_committed(0, 1).await;
    assert_eq!(highest_commit(&job, &requests, 0), 1);

    job.kafka.create(&job.dlq, 2, &[]).await;
    job.wait_committed(0, 4).await;
    assert_eq!(job.reasons().await, reasons([(1, "rejected")]));
    assert_eq!(job.calls.tried(0), [0, 1, 2, 3], "a write that is tried again must not call the handler again");
}

#[tokio::test]
async fn a_dlq_that_refuses_writes_holds_the_partition_until_it_takes_them() {
    use ResponseError::*;
    for error in [NotEnoughReplicas, TopicAuthorizationFailed, InvalidRecord] {
        let job = Job::new(2).await;
        let (requests, dlq) = (job.kafka.observe(), job.dlq.clone());
        let refusing = job.kafka.intercept(move |_| Action::TopicError(dlq.clone(), error.code()));
        job.send([job.garbage(), job.good(1)]).await;
        let handle = job.start().await;
        job.wait_held(&handle, 0, HoldReason::Dlq).await;
        let_commits_pass(&job, 1).await;
        assert_eq!(highest_commit(&job, &requests, 0), 0, "{error}");

        drop(refusing);
        job.wait_committed(0, 2).await;
        assert_eq!(job.reasons().await, reasons([(0, "undecodable")]), "{error}");
    }
}

#[tokio::test]
async fn a_dead_letter_settles_only_when_its_write_is_acknowledged() {
    let job = Job::new(2).await;
    let (requests, withheld) = (job.kafka.observe(), withhold_writes(&job));
    job.send([job.garbage(), job.good(1), job.good(2)]).await;
    job.start().await;
    eventually("later records, which do not wait for the write", async || job.calls.handled(0) == [1, 2]).await;
    let_commits_pass(&job, 1).await;
    assert_eq!(highest_commit(&job, &requests, 0), 0);

    drop(withheld);
    job.wait_committed(0, 3).await;
    let writes = requests.requests();
    let mut writes = writes.iter().filter_map(|write| write.decode::<kafka_protocol::messages::ProduceRequest>());
    assert_eq!(writes.next().map(|write| write.acks), Some(-1));
}

#[tokio::test]
async fn a_dead_letter_is_the_original_bytes_and_needs_no_registry() {
    let job = Job::new(1).await;
    let originals = [Message::new([0xff, 0, 0xfe]).with_key([0xc3, 0x28]), job.negative()];
    job.send(originals.clone()).await;
    job.start().await;
    job.wait_committed(0, 2).await;
    let letters = job.dead_letters().await;
    let bytes = |messages: &[Message]| messages.iter().map(|m| (m.key.clone(), m.value.clone())).collect::<Vec<_>>();
    assert_eq!(bytes(&letters), bytes(&originals));
    assert_eq!(job.kafka.registry().requests().len(), 1, "only the decoder's lookup");
    for (name, value) in
        [("version", "1"), ("original.topic", &job.topic), ("group", &job.group), ("retry.topic", &job.retry)]
    {
        assert_eq!(letters[0].header_text(&format!("dlq.{name}")), Some(value));
    }
}

#[tokio::test]
async fn a_bad_last_record_is_not_dead_lettered_again_after_a_clean_restart() {
    let job = Job::new(1).await;
    job.send([job.good(0), job.garbage()]).await;
    let never = job.config().set("auto.commit.interval.ms", 3_600_000).unwrap();
    let first = job.pipeline(|_| Ok(())).spawn(never).await.unwrap();
    job.kafka.wait_for(&job.dlq, 1).await;
    first.shutdown().await.unwrap();
    assert_eq!(job.committed(0).await, 2);

    job.start().await;
    job.send_good(0, 2..3).await;
    job.wait_committed(0, 3).await;
    assert_eq!((job.calls.tried(0), job.dead_letters().await.len()), (vec![0, 2], 1));
}

#[tokio::test]
async fn a_letter_written_twice_for_want_of_a_commit_has_one_identity() {
    let job = Job::new(1).await;
    job.send([job.garbage()]).await;
    let no_commits = job.kafka.intercept(|request| match request.api() {
        Api::OffsetCommit => Action::Error(ResponseError::CoordinatorLoadInProgress.code()),
        _ => Action::Pass,
    });
    let first = job.spawn(job.pipeline(|_| Ok(())).shutdown_timeout(Duration::from_secs(2))).await;
    job.kafka.wait_for(&job.dlq, 1).await;
    first.shutdown().await.unwrap_err();
    drop(no_commits);

    job.start().await;
    let letters = job.kafka.wait_for(&job.dlq, 2).await;
    for name in ["group", "original.topic.id", "original.partition", "original.offset", "redrives"] {
        let [first, second] = [0, 1].map(|index| letters[index].header_text(&format!("dlq.{name}")).unwrap());
        assert_eq!(first, second, "{name}");
    }
}

#[tokio::test]
async fn a_redacted_dead_letter_keeps_its_reason_and_the_errors_type_but_none_of_its_text() {
    let job = Job::new(1).await;
    job.send([job.garbage(), job.negative(), job.good(2), job.good(3), job.good(4)]).await;
    let pipeline = job.pipeline(|payment| match payment.offset() {
        2 => Err(Failure::permanent(anyhow::anyhow!("card 4111").context("card 4111 was declined"))),
        3 => panic!("card 4111"),
        _ => Err(Failure::overloaded("no answer for card 4111")),
    });
    let handle = job.spawn(pipeline.redact_errors(true)).await;
    let hold = job.wait_held(&handle, 0, HoldReason::Overload).await;
    assert!(!hold.detail.contains("card"), "{hold:?}");

    job.wait_committed(0, 4).await;
    assert_eq!(job.reasons().await, reasons([(0, "undecodable"), (1, "rejected"), (2, "rejected"), (3, "panic")]));
    let letters = job.dead_letters().await;
    for letter in &letters {
        assert_eq!((letter.header("dlq.error"), letter.header("dlq.error.trace")), (None, None));
    }
    assert_eq!(letters[2].header_text("dlq.error.type"), Some("anyhow::Error"));
}

#[tokio::test]
async fn no_secret_of_a_url_reaches_a_letter_or_the_status() {
    let job = Job::new(1).await;
    job.send_good(0, 0..4).await;
    let text = "no answer from https://me:SECRET@bank/pay?api_key=SECRET";
    let handle = job
        .spawn(job.pipeline(move |payment| match payment.offset() {
            0 => Err(Failure::permanent(text)),
            1 => Err(Failure::permanent(anyhow::anyhow!(text).context("booking"))),
            // The limit of `dlq.error` falls inside the password.
            2 => Err(Failure::permanent(format!("{} https://me:SECRET{}@bank/", "x".repeat(1000), "0".repeat(50)))),
            _ => Err(Failure::overloaded(text)),
        }))
        .await;
    let hold = job.wait_held(&handle, 0, klamm::HoldReason::Overload).await;
    assert_eq!(hold.detail, "no answer from https://***@bank/pay?***");
    let letters = job.kafka.wait_for(&job.dlq, 3).await;
    assert_eq!(
        [letters[0].header_text("dlq.error"), letters[1].header_text("dlq.error.trace")],
        [Some(&*hold.detail); 2]
    );
    assert!(letters[2].header_text("dlq.error").unwrap().ends_with("x https://…"));
}
