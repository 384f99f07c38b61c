//! Careful mode spans the process, so this test has one of its own.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use klamm::HoldReason;
use klamm_client::cluster::topic_name;
use support::{Action, Api, Job, eventually};

/// Leaves the commit of a process that has died twice at the start.
async fn crash_twice(job: &Job) {
    let first =
        OffsetCommitRequestPartition::default().with_committed_metadata(Some("klamm:1 starts=2 deaths=0".into()));
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(job.group.clone().into()))
        .with_generation_id_or_member_epoch(-1)
        .with_topics(vec![
            OffsetCommitRequestTopic::default().with_name(topic_name(&job.topic)).with_partitions(vec![first]),
        ]);
    let answer = job.kafka.client().any().await.unwrap().send(&request).await.unwrap();
    assert_eq!(answer.topics[0].partitions[0].error_code, 0);
}

#[tokio::test]
async fn a_careful_partition_whose_writes_or_commits_fail_is_held_and_other_pipelines_go_on() {
    for api in [Api::Produce, Api::OffsetCommit] {
        let careful = Job::new(1).await;
        careful.send([careful.garbage(), careful.good(1), careful.good(2)]).await;
        crash_twice(&careful).await;
        let mut commits = 0;
        let rule = careful.kafka.intercept(move |request| {
            commits += u32::from(request.api() == Api::OffsetCommit);
            match request.api() {
                Api::Produce if api == Api::Produce => Action::Error(ResponseError::NotEnoughReplicas.code()),
                Api::OffsetCommit if api == Api::OffsetCommit && commits > 2 => {
                    Action::Error(ResponseError::OffsetMetadataTooLarge.code())
                }
                _ => Action::Pass,
            }
        });
        let handle = careful
            .spawn(careful.pipeline(|_| Ok(())).quarantine_crashes(true).shutdown_timeout(Duration::from_secs(5)))
            .await;
        careful.wait_held(&handle, 0, HoldReason::Quarantine).await;

        let other = Job::new(1).await;
        other.send_good(0, 0..100).await;
        other.start().await;
        other.wait_committed(0, 100).await;
        assert!(careful.calls.all().is_empty());

        drop(rule);
        eventually("the careful records", async || careful.calls.handled(0) == [1, 2]).await;
        handle.shutdown().await.unwrap();
    }
}
