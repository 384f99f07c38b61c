//! Another program's transactions, made of bare requests in the first version of the protocol.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::*;
use klamm_client::batch::{BatchHeader, Compression, Sequence};
use klamm_client::cluster::{Purpose, topic_name};
use klamm_client::connection::Connection;
use klamm_client::error::Error;
use klamm_testkit::proxy::edit_response;
use klamm_testkit::{Action, Api, Message, Rule};

use crate::Kafka;
use crate::topics::retry;

/// The longest that brokers allow by default.
const TIMEOUT_MS: i32 = 900_000;

/// A producer with a transactional id. Its transaction stays open until it is ended.
pub struct Transaction {
    kafka: Kafka,
    id: TransactionalId,
    coordinator: Connection,
    /// Its producer id and epoch.
    pub producer: (i64, i16),
    sequences: BTreeMap<(String, i32), i32>,
}

impl Kafka {
    /// Takes this transactional id over.
    pub async fn transaction(&self, id: &str) -> Transaction {
        let find = FindCoordinatorRequest::default().with_key(id.to_owned().into()).with_key_type(1);
        let coordinator = retry("a transaction coordinator", || async {
            let found = self.client().any().await?.send_as(&find, 3, Duration::ZERO).await?;
            Error::check(found.error_code, "find it")?;
            self.client().connection(found.node_id.0, Purpose::Admin).await
        });
        let mut transaction = Transaction {
            kafka: self.clone(),
            id: TransactionalId(id.to_owned().into()),
            coordinator: coordinator.await,
            producer: (-1, -1),
            sequences: BTreeMap::new(),
        };
        transaction.raise_epoch().await;
        transaction
    }

    /// Hides the cluster's finalized features from clients, which then speak the first version of transactions.
    pub fn hide_features(&self) -> Rule {
        self.intercept(|request| {
            if request.api() != Api::ApiVersions {
                return Action::Pass;
            }
            let version = request.version();
            let hide = |offer: &mut ApiVersionsResponse| offer.finalized_features.clear();
            // A broker's refusal of the version is in another layout, and has no features.
            Action::Rewrite(Box::new(move |frame| Ok(edit_response(frame.clone(), version, hide).unwrap_or(frame))))
        })
    }

    /// Whether the cluster has finalized the second version of transactions.
    pub async fn has_second_transactions(&self) -> bool {
        let request = ApiVersionsRequest::default().with_client_software_name("a".into());
        let request = request.with_client_software_version("1".into());
        let offer = self.client().any().await.unwrap().send(&request).await.unwrap();
        offer.finalized_features.iter().any(|it| &*it.name == "transaction.version" && it.max_version_level >= 2)
    }
}

impl Transaction {
    /// Aborts what is open.
    pub async fn raise_epoch(&mut self) {
        let request = InitProducerIdRequest::default().with_transactional_id(Some(self.id.clone()));
        let request = request.with_transaction_timeout_ms(TIMEOUT_MS);
        self.sequences.clear();
        self.producer = retry("a producer id", || async {
            let answer = self.coordinator.send(&request).await?;
            Error::check(answer.error_code, "get it").map(|()| (answer.producer_id.0, answer.producer_epoch))
        })
        .await;
    }

    /// Writes a record to the partition that it names.
    pub async fn send(&mut self, topic: &str, message: Message) {
        let (producer_id, producer_epoch) = self.producer;
        let (partition, batch) =
            Message::pack([message], self.kafka.client().env().now_ms(), Compression::None).remove(0);
        let named = AddPartitionsToTxnTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(producer_id.into())
            .with_v3_and_below_producer_epoch(producer_epoch)
            .with_v3_and_below_topics(vec![named]);
        retry("a partition's place in a transaction", || async {
            let answer = self.coordinator.send_as(&request, 3, Duration::ZERO).await?;
            Error::check(answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code, "add it")
        })
        .await;
        let next = self.sequences.entry((topic.into(), partition)).or_default();
        let sequence = Sequence { producer_id, producer_epoch, first: std::mem::replace(next, *next + 1) };
        let header = BatchHeader { sequence, transactional: true, ..batch.header() };
        self.kafka.send_under(Some(self.id.clone()), topic, partition, batch.with_header(header).bytes().clone()).await;
    }

    /// Commits or aborts, and gives the coordinator's error code.
    pub async fn end(&mut self, is_commit: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.0.into())
            .with_producer_epoch(self.producer.1)
            .with_committed(is_commit);
        retry("the end of a transaction", || async {
            let code = self.coordinator.send_as(&request, 3, Duration::ZERO).await?.error_code;
            Error::check(code, "end it")
                .or_else(|error| if error.is_retriable() { Err(error) } else { Ok(()) })
                .map(|()| code)
        })
        .await
    }
}
