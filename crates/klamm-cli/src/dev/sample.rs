//! Payments, and the dead letters that a bad hour would have left of them.

use anyhow::{Context, Result, bail};
use klamm_client::admin::{NewTopic, create_topic};
use klamm_client::batch::RecordRef;
use klamm_dlq::{Cause, Mode, Origin, Overrides, Reason, RecordBuilder, Topics, prepare};
use klamm_schema::{SchemaId, Verdict};
use klamm_testkit::{Cluster, Message, Schema};
use serde_json::json;

use crate::payload::{Payloads, refusal, settle};

const TOPIC: &str = "payments";
const GROUP: &str = "notifier";
const PARTITIONS: i32 = 3;
const PAYMENTS: i64 = 1200;
const GAP_MS: i64 = 3000;

const SCHEMA: &str = r#"{"type": "record", "name": "Payment", "fields": [
    {"name": "id", "type": "string"}, {"name": "account", "type": "string"}, {"name": "cents", "type": "long"}]}"#;

pub async fn create(client: &klamm_client::cluster::Cluster, name: String) -> Result<()> {
    Ok(create_topic(client, &NewTopic { name, partitions: PARTITIONS, replication: 1, configs: Vec::new() }, false)
        .await?)
}

pub async fn write(cluster: &Cluster, client: &klamm_client::cluster::Cluster) -> Result<()> {
    create(client, TOPIC.into()).await?;
    let topics = Topics::derive(TOPIC, GROUP, &Overrides::default(), Mode::Replayable, &[])?;
    prepare(client, &topics).await?;
    let (dlq, topic_id) = (topics.dlq().unwrap_or_default(), client.topic(TOPIC).await?.id);
    let id = SchemaId::from(cluster.registry().register("payments-value", Schema::avro(SCHEMA)).id.cast_unsigned());
    let Payloads { registry, mut format, .. } = Payloads::new(&cluster.config())?;
    let (registry, mut builder) =
        (registry.context("the cluster has no registry")?, RecordBuilder::new(GROUP, topics.retry()));

    for number in 0..PAYMENTS {
        let (account, is_refund) = (format!("a-{}", number % 30), number % 97 == 5);
        let cents = (number * 7919 % 20_000 + 100) * if is_refund { -1 } else { 1 };
        let payment = serde_json::from_value(json!({"id": format!("p-{number}"), "account": account, "cents": cents}))?;
        let mut value = Vec::new();
        match settle(|| format.write(TOPIC, false, &registry, id, &payment, &mut value)).await {
            Verdict::Decoded(()) => {}
            verdict => bail!(refusal(verdict)),
        }
        let failure = match number {
            _ if is_refund => Some((Reason::Rejected, 1, "amount must be positive".to_owned())),
            _ if number % 211 == 7 => {
                value.truncate(9);
                Some((Reason::Undecodable, 1, "Payment.id: the payload ends too soon".to_owned()))
            }
            900..1100 => Some((Reason::Exhausted, 5, format!("the bank has no route for account {account}"))),
            _ => None,
        };
        let (partition, offset) = (number as i32 % PARTITIONS, number / i64::from(PARTITIONS));
        let timestamp = client.env().now_ms() - (PAYMENTS - number) * GAP_MS;
        let message = Message::new(&value).with_key(&account).with_timestamp(timestamp).on(partition);
        cluster.send(TOPIC, [message.clone()]);

        let Some((reason, attempts, error)) = failure else { continue };
        let record = RecordRef { offset, timestamp, ..RecordRef::default() };
        let origin = Origin::of(record, TOPIC.into(), topic_id, partition);
        let cause = Cause { reason, error: Some(&error), error_type: "", source: None, schema_id: Some(&id), attempts };
        let letter = builder.dead_letter(record, &origin, None, &cause, timestamp);
        let headers = letter.headers.iter().chain(letter.optional_headers);
        let letter =
            headers.fold(message, |letter, (name, value)| letter.with_header(String::from_utf8_lossy(name), value));
        cluster.send(dlq, [letter]);
    }
    Ok(())
}
