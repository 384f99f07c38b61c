use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use klamm_client::cluster::{Cluster as Client, Purpose};
use klamm_client::error::{ErrorKind, Result};
use klamm_testkit::{Action, Api, Cluster, Message};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

/// Two brokers, and a topic of one partition with three batches.
async fn start() -> (Cluster, Client) {
    let cluster = Cluster::builder().brokers(2).simulated(1);
    cluster.create_topic("t", 1);
    (0..3).for_each(|_| cluster.send("t", [Message::new("v")]));
    let client = Client::connect(&cluster.config()).await.unwrap();
    (cluster, client)
}

/// Names the topic by its id.
async fn fetch(client: &Client, broker: i32, wanted: FetchPartition) -> Result<PartitionData> {
    let topic = FetchTopic::default().with_topic_id(client.topic("t").await?.id).with_partitions(vec![wanted]);
    let connection = client.connection(broker, Purpose::Fetch).await?;
    Ok(connection
        .send(&FetchRequest::default().with_topics(vec![topic]))
        .await?
        .responses
        .remove(0)
        .partitions
        .remove(0))
}

async fn refusal(client: &Client, broker: i32, wanted: FetchPartition) -> Option<ResponseError> {
    ResponseError::try_from_code(fetch(client, broker, wanted).await.unwrap().error_code)
}

#[tokio::test(start_paused = true)]
async fn a_moved_leader_fences_its_old_broker_and_epoch() {
    let (cluster, client) = start().await;
    cluster.move_leader("t", 0, 2);
    let wanted = FetchPartition::default;
    assert_eq!(refusal(&client, 1, wanted()).await, Some(NotLeaderOrFollower));
    assert_eq!(refusal(&client, 2, wanted().with_current_leader_epoch(0)).await, Some(FencedLeaderEpoch));
    assert_eq!(refusal(&client, 2, wanted().with_current_leader_epoch(1)).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_reader_past_a_truncation_is_told_where_the_log_diverged() {
    let (cluster, client) = start().await;
    cluster.truncate("t", 0, 1);
    cluster.send("t", vec![Message::new("new"); 5]);
    let data =
        fetch(&client, 1, FetchPartition::default().with_fetch_offset(3).with_last_fetched_epoch(0)).await.unwrap();
    assert_eq!((data.diverging_epoch.end_offset, data.high_watermark), (1, 6));
}

#[tokio::test(start_paused = true)]
async fn a_stopped_broker_leaves_metadata_and_returns_with_its_records() {
    let (cluster, client) = start().await;
    cluster.set_broker_up(1, false);
    assert_eq!(fetch(&client, 1, FetchPartition::default()).await.unwrap_err().kind(), ErrorKind::Network);
    client.refresh().await.unwrap();
    assert_eq!(client.topic("t").await.unwrap().partitions[0].leader, -1);
    cluster.set_broker_up(1, true);
    client.refresh().await.unwrap();
    assert_eq!(fetch(&client, 1, FetchPartition::default()).await.unwrap().high_watermark, 3);
}

#[tokio::test(start_paused = true)]
async fn each_action_has_its_effect_until_its_rule_is_dropped() {
    let (late, never) = (Duration::from_secs(7), Duration::from_secs(30));
    let cases = [
        (Action::Delay(late), Some(0), late),
        (Action::DelayResponse(late), Some(0), late),
        (Action::Error(56), Some(56), Duration::ZERO),
        (Action::TopicError("t".into(), 29), Some(29), Duration::ZERO),
        (Action::TopicError("other".into(), 29), Some(0), Duration::ZERO),
        (Action::DropRequest, None, never),
        (Action::DropResponse, None, never),
        (Action::Cut, None, Duration::ZERO),
        (Action::CutResponse, None, Duration::ZERO),
    ];
    for (action, code, time) in cases {
        let ((cluster, client), name) = (start().await, format!("{action:?}"));
        let (requests, mut action, start) = (cluster.observe(), Some(action), Instant::now());
        let rule =
            cluster.intercept(move |r| if r.api() == Api::Fetch { action.take().unwrap() } else { Action::Pass });
        let result = fetch(&client, 1, FetchPartition::default().with_fetch_offset(2)).await;
        assert_eq!(
            (result.ok().map(|data| data.error_code), start.elapsed().as_secs()),
            (code, time.as_secs()),
            "{name}"
        );
        assert_eq!(requests.count(|request| request.offset("t", 0) == Some(2)), 1, "{name}");
        drop(rule);
        assert_eq!(refusal(&client, 1, FetchPartition::default()).await, None, "{name}");
    }
}

#[test]
fn an_action_prints_its_name() {
    assert_eq!(format!("{:?}", [Action::Cut, Action::TopicError("t".into(), 29)]), r#"[Cut, TopicError("t", 29)]"#);
}

#[tokio::test]
async fn bytes_that_are_no_request_close_only_their_own_connection() {
    let cluster = Cluster::start().await.unwrap();
    // A Metadata request that claims two billion topics.
    let false_length = [0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 1, 0, 0, 0x7f, 0xff, 0xff, 0xff];
    for bytes in [&b"GET "[..], &[0, 0, 0, 1, 0], &false_length] {
        let mut socket = tokio::net::TcpStream::connect(cluster.bootstrap()).await.unwrap();
        socket.write_all(bytes).await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    }
    Client::connect(&cluster.config()).await.unwrap();
}
