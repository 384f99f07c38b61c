//! A sealed batch, which may be compressed as late as on the way to its broker.

use std::sync::{Arc, LazyLock};

use futures_util::future::join_all;

use crate::batch::{BatchBuilder, Compression, RawBatch, Sequence};
use crate::budget::{Lease, Pool};
use crate::env::Env;

/// Less than this is compressed sooner than another thread would wake.
const HANDOVER_BYTES: usize = 64 << 10;
/// One thread's share of a request, unless a single batch is larger.
const SHARE_BYTES: usize = 256 << 10;

type Compress = Box<dyn FnOnce() -> (RawBatch, Lease) + Send>;

/// It is compressed once, by the first thread that needs it, and is never larger for it.
#[derive(Clone)]
pub(super) struct LazyBatch {
    pub count: i32,
    pub plain_bytes: usize,
    compressed: Arc<LazyLock<(RawBatch, Lease), Compress>>,
}

impl LazyBatch {
    pub fn new(
        builder: BatchBuilder,
        codec: Compression,
        sequence: Sequence,
        transactional: bool,
        pool: &Pool,
    ) -> Self {
        let count = builder.count() as i32;
        let plain_bytes = builder.size();
        let mut lease = pool.charge(plain_bytes);
        let compress = move || {
            let finish = |codec| builder.finish_from(sequence, transactional, codec);
            let batch = finish(codec);
            let batch = if batch.bytes().len() > plain_bytes { finish(Compression::None) } else { batch };
            lease.shrink(plain_bytes - batch.bytes().len());
            (batch, lease)
        };
        Self { count, plain_bytes, compressed: Arc::new(LazyLock::new(Box::new(compress))) }
    }

    /// Its size, or the most that that can come to.
    pub fn most_bytes(&self) -> usize {
        LazyLock::get(&self.compressed).map_or(self.plain_bytes, |(batch, _)| batch.bytes().len())
    }

    /// Compresses it on this thread, if no other has.
    pub fn raw(&self) -> &RawBatch {
        &self.compressed.0
    }

    /// Compresses these side by side, and away from the thread that sends heartbeats.
    pub async fn compress_all(batches: impl Iterator<Item = &Self>, env: &Env) {
        let mut shares = Vec::new();
        let mut share = Vec::new();
        let mut bytes = 0;
        for batch in batches.filter(|batch| LazyLock::get(&batch.compressed).is_none()) {
            if bytes >= SHARE_BYTES {
                shares.push(std::mem::take(&mut share));
                bytes = 0;
            }
            share.push(batch.clone());
            bytes += batch.plain_bytes;
        }
        let compress = |share: Vec<Self>| share.iter().for_each(|batch| _ = batch.raw());
        if shares.is_empty() && bytes < HANDOVER_BYTES {
            return compress(share);
        }
        shares.push(share);
        join_all(shares.into_iter().map(|share| env.compute(move || compress(share)))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::batch::Headers;
    use crate::budget::Budget;

    fn builder(value: &[u8]) -> BatchBuilder {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(value), Headers::default());
        builder
    }

    #[test]
    fn a_batch_never_outgrows_its_plain_size_and_is_charged_what_it_takes() {
        let pool = Budget::new(1 << 20).outbound().clone();
        let mut noise = vec![0; 5_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        for codec in Compression::ALL {
            for (value, written_in) in [(&noise, Compression::None), (&vec![7; 5_000], codec)] {
                let batch = LazyBatch::new(builder(value), codec, Sequence::NONE, false, &pool);
                assert_eq!([pool.used(), batch.most_bytes()], [batch.plain_bytes; 2]);
                assert_eq!(batch.raw().compression(), Some(written_in));
                assert!(batch.raw().bytes().len() <= batch.plain_bytes);
                assert_eq!([pool.used(), batch.most_bytes()], [batch.raw().bytes().len(); 2]);
            }
        }
    }

    #[tokio::test]
    async fn only_a_small_request_is_compressed_on_the_callers_thread() {
        let pool = Budget::new(1 << 20).outbound().clone();
        for (sizes, is_here) in [(&[100, 100][..], true), (&[40_000, 40_000], false), (&[300_000, 300_000, 1], false)] {
            let (told, threads) = std::sync::mpsc::channel();
            let spy = |plain_bytes: &usize| {
                let (told, lease) = (told.clone(), pool.charge(0));
                let compress: Compress = Box::new(move || {
                    told.send(thread::current().id()).unwrap();
                    (builder(b"").finish(Compression::None), lease)
                });
                LazyBatch { count: 1, plain_bytes: *plain_bytes, compressed: Arc::new(LazyLock::new(compress)) }
            };
            let batches = Vec::from_iter(sizes.iter().map(spy));
            LazyBatch::compress_all(batches.iter(), &Env::default()).await;
            let here = Vec::from_iter(threads.try_iter().map(|id| id == thread::current().id()));
            assert_eq!(here, vec![is_here; sizes.len()], "{sizes:?}");
        }
    }
}
