//! What every partition's batches are sealed with: the codecs and sizes that the broker takes.

use crate::batch::Compression;
use crate::budget::Pool;
use crate::cluster::Cluster;
use crate::engine::Engine;
use crate::env::Env;
use crate::partition::TopicPartition;

/// A request's size unless `max.request.size` is set. Azure Event Hubs cuts the connection at 1,046,528 bytes.
const DEFAULT_REQUEST_BYTES: usize = 1_000_000;

/// The most that a request adds to its batches, besides its ids, and that each batch adds besides its topic's name.
const REQUEST_OVERHEAD: usize = 64;
const WRITE_OVERHEAD: usize = 48;

/// With fewer, a quick codec costs more on another thread than it saves.
const MANY_CORES: usize = 4;

pub(super) struct Batcher {
    pub codec: Compression,
    /// The codec for a record that does not fit otherwise.
    pub strongest: Compression,
    /// `max.request.size`, if it was set.
    pub request_limit: Option<usize>,
    /// The length of the client id, and of any transactional id.
    pub id_bytes: usize,
    pub is_transactional: bool,
    pub has_many_cores: bool,
    pub pool: Pool,
    pub env: Env,
}

impl Batcher {
    pub fn new(cluster: &Cluster, engine: &dyn Engine, pool: &Pool, transactional_id: Option<&str>) -> Self {
        let settings = cluster.settings();
        Self {
            codec: engine.codec(settings.compression),
            strongest: engine.codec(Compression::Zstd),
            request_limit: settings.request_bytes,
            id_bytes: settings.client_id.len() + transactional_id.map_or(0, str::len),
            is_transactional: transactional_id.is_some(),
            has_many_cores: cluster.env().cores() >= MANY_CORES,
            pool: pool.clone(),
            env: cluster.env().clone(),
        }
    }

    /// The room in a request for its batches, as [`wire_bytes`] counts them.
    pub fn request_room(&self) -> usize {
        self.request_limit.unwrap_or(DEFAULT_REQUEST_BYTES).saturating_sub(REQUEST_OVERHEAD + self.id_bytes)
    }

    /// Whether batches in this codec are left for other threads to compress.
    pub fn hands_over(&self, codec: Compression) -> bool {
        match codec {
            Compression::None => false,
            Compression::Snappy | Compression::Lz4 => self.has_many_cores,
            Compression::Gzip | Compression::Zstd => true,
        }
    }

    /// The broker does not take `refused`. Every broker that takes any codec takes gzip.
    pub fn give_up(&mut self, refused: Compression) {
        let next = if refused == Compression::Gzip { Compression::None } else { Compression::Gzip };
        if self.codec == refused {
            tracing::warn!(?refused, using = ?next, "the broker refuses this codec; set compression.type to one that it takes");
            self.codec = next;
        }
        if self.strongest == refused {
            self.strongest = next;
        }
    }
}

/// What a batch of this size takes of a request.
pub(super) fn wire_bytes(partition: &TopicPartition, batch_bytes: usize) -> usize {
    batch_bytes + partition.topic.len() + WRITE_OVERHEAD
}
