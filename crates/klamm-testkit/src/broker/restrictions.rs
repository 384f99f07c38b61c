//! What hosted services refuse, and Apache Kafka does not.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey;
use klamm_client::batch::Compression;
use parking_lot::Mutex;

use super::refusal::Refusal;

/// A way in which a hosted service differs from Apache Kafka: see [`Cluster::restrict`](crate::Cluster::restrict).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restriction {
    /// Nobody gets a producer id, as on Amazon MSK for a role without `WriteDataIdempotently`.
    NoProducerIds,
    /// Of the codecs, only gzip is taken, as on Azure Event Hubs' higher tiers.
    OnlyGzip,
    /// No codec is taken.
    NoCompression,
    /// A request of more bytes closes its connection.
    RequestBytes(usize),
    /// DescribeConfigs is not offered to new connections, and closes one that sends it.
    NoDescribeConfigs,
    /// A client may not set this property of a topic.
    FixedConfig(&'static str),
    /// A client may not set this property above this number, or to -1.
    CappedConfig(&'static str, i64),
    /// A leader cannot say where an earlier leader's epoch ended.
    NoEpochHistory,
    /// The requests of transactions are not offered to new connections, and close one that sends them.
    NoTransactions,
    /// Nobody may use a transactional id, as where no ACL allows one.
    NoTransactionalIds,
    /// Transactions use the protocol of Kafka 3, as on a cluster whose `transaction.version` was never raised.
    TransactionVersion1,
}

#[derive(Default)]
pub(crate) struct Restrictions(Mutex<Vec<Restriction>>);

impl Restrictions {
    pub(crate) fn add(&self, restriction: Restriction) {
        self.0.lock().push(restriction);
    }

    pub(crate) fn has(&self, restriction: Restriction) -> bool {
        self.0.lock().contains(&restriction)
    }

    /// Whether the request with this API key is not served.
    pub(crate) fn withholds(&self, key: i16) -> bool {
        use ApiKey::*;
        match ApiKey::try_from(key) {
            Ok(DescribeConfigs) => self.has(Restriction::NoDescribeConfigs),
            Ok(AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn | DescribeProducers) => {
                self.has(Restriction::NoTransactions)
            }
            _ => false,
        }
    }

    pub(crate) fn admits_request(&self, bytes: usize) -> bool {
        !self.0.lock().iter().any(|it| matches!(it, Restriction::RequestBytes(most) if bytes > *most))
    }

    pub(crate) fn check_codec(&self, codec: Option<Compression>) -> Result<(), ResponseError> {
        let is_refused = match codec {
            None | Some(Compression::None) => false,
            Some(Compression::Gzip) => self.has(Restriction::NoCompression),
            Some(_) => self.has(Restriction::NoCompression) || self.has(Restriction::OnlyGzip),
        };
        if is_refused { Err(UnsupportedForMessageFormat) } else { Ok(()) }
    }

    pub(crate) fn check_config(&self, name: &str, value: Option<&str>) -> Result<(), Refusal> {
        let number = value.and_then(|value| value.parse::<i64>().ok());
        self.0.lock().iter().try_for_each(|restriction| match *restriction {
            Restriction::FixedConfig(fixed) if fixed == name => {
                Err(Refusal(PolicyViolation, format!("Config property '{name}' may not be set.")))
            }
            Restriction::CappedConfig(capped, most)
                if capped == name && number.is_some_and(|it| !(0..=most).contains(&it)) =>
            {
                Err(Refusal(PolicyViolation, format!("Config property '{name}' exceeded its limit of {most}.")))
            }
            _ => Ok(()),
        })
    }
}
