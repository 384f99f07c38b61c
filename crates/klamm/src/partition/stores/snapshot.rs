//! A store's copy on disk, version 1, from which a restore needs only the end of the changelog.
//!
//! The file is a row of Kafka record batches, each with its checksum. The first names the changelog and the offset to go
//! on from, the last is the same again, and those between hold the entries as the changelog does. Records run while it is
//! written, which is sound since all that changes meanwhile is in the changelog after that offset.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use klamm_client::batch::{self, BatchBuilder, Compression, Headers, RawBatch};
use klamm_client::env::Env;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::partition::Partition;
use crate::partition::replay;
use crate::state::AnyShard;

const MAGIC: &str = "klamm snapshot 1";
/// How often a running partition considers a new snapshot. It writes one if the changelog has grown by as many records
/// as the store has keys, so that a restore never reads much more than twice the store.
const INTERVAL: Duration = Duration::from_secs(60);

fn path(partition: &Partition<'_>, shard: &dyn AnyShard) -> Option<PathBuf> {
    let changelog = partition.changelog(shard);
    // Without an id, nothing tells this changelog from another cluster's.
    let dir = partition.context().state.dir.as_ref().filter(|_| !shard.head().site.id.is_nil())?;
    Some(dir.join(format!("{}-{}.snapshot", changelog.topic, changelog.partition)))
}

/// What the first and the last batch say, before the offset.
fn title(partition: &Partition<'_>, shard: &dyn AnyShard) -> String {
    format!("{MAGIC} {} {} ", shard.head().site.id.simple(), partition.stores.setting.partition)
}

/// A simulation must not wait for another thread.
async fn blocking<T: Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    if env.is_simulated() { work() } else { tokio::task::spawn_blocking(work).await? }
}

/// A file that is being read.
pub(super) struct Snapshot {
    /// Where its changelog goes on.
    pub offset: i64,
    first: RawBatch,
    file: Option<File>,
    env: Env,
}

impl Snapshot {
    /// `None` unless there is one for this very changelog and partition.
    pub async fn open(partition: &Partition<'_>, shard: &dyn AnyShard) -> Option<Self> {
        let env = partition.context().env.clone();
        let path = path(partition, shard)?;
        let (file, first) = blocking(&env, move || read_batch(File::open(path)?)).await.ok()?;
        let batch = first.open(0).ok()?;
        let text = str::from_utf8(batch.records().next()?.ok()?.value?).ok()?;
        let offset = text.strip_prefix(&title(partition, shard))?.parse().ok().filter(|offset| *offset >= 0)?;
        Some(Self { offset, first, file: Some(file), env })
    }

    /// `None` at its proper end.
    pub async fn next(&mut self) -> io::Result<Option<RawBatch>> {
        let Some(file) = self.file.take() else { return Ok(None) };
        let (file, batch) = blocking(&self.env, move || read_batch(file)).await?;
        self.file = (batch.bytes() != self.first.bytes()).then_some(file);
        Ok(self.file.as_ref().map(|_| batch))
    }
}

/// Nothing is allocated on the word of a length, beyond what the file holds.
fn read_batch(mut file: File) -> io::Result<(File, RawBatch)> {
    let mut start = [0; 12];
    file.read_exact(&mut start)?;
    let [.., a, b, c, d] = start;
    let length = u64::from(u32::from_be_bytes([a, b, c, d]));
    let mut bytes = Vec::with_capacity(start.len() + length.min(file.metadata()?.len()) as usize);
    bytes.extend(start);
    (&mut file).take(length).read_to_end(&mut bytes)?;
    let batch = batch::split(bytes.into()).next().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((file, batch.map_err(io::Error::other)?))
}

/// Writes one partition's snapshots.
pub(super) struct Snapshots<'a> {
    partition: &'a Partition<'a>,
    /// For each store, the offset of the last one that was read or written.
    saved: Mutex<Vec<Option<i64>>>,
}

impl<'a> Snapshots<'a> {
    pub fn new(partition: &'a Partition<'a>, saved: Vec<Option<i64>>) -> Self {
        Self { partition, saved: Mutex::new(saved) }
    }

    /// It never returns.
    pub async fn keep_saving(&self) {
        let context = self.partition.context();
        while context.state.dir.is_some() {
            sleep(context.env.jitter(INTERVAL)).await;
            self.save(false).await;
        }
        std::future::pending().await
    }

    /// For a partition that has closed, and whose every checkpoint is stored.
    pub async fn save_last(&self) {
        self.save(true).await;
    }

    async fn save(&self, is_last: bool) {
        for (index, shard) in self.partition.stores.shards.iter().enumerate() {
            let Some(path) = path(self.partition, &**shard) else { continue };
            let offset = shard.head().site.destination.committed_end(self.partition.stores.setting.partition);
            // The marker of the last transaction is all that a restore finds past a snapshot that is up to date.
            let enough = if is_last { 1 } else { shard.head().keys() as i64 };
            if offset - self.saved.lock()[index].unwrap_or(0) <= enough {
                continue;
            }
            match self.write(&**shard, &path, offset, is_last).await {
                Ok(()) => self.saved.lock()[index] = Some(offset),
                Err(error) => {
                    tracing::warn!(path = %path.display(), %error, "could not write a snapshot; a restore will read the whole changelog")
                }
            }
        }
    }

    async fn write(&self, shard: &dyn AnyShard, path: &Path, offset: i64, is_last: bool) -> io::Result<()> {
        let Partition { checkpoints, .. } = self.partition;
        let context = self.partition.context();
        let env = &context.env;
        let append = async |mut file: NamedTempFile, builder: &BatchBuilder| {
            let batch = builder.finish(Compression::None);
            blocking(env, move || file.write_all(batch.bytes()).map(|()| file)).await
        };
        let mut ends = BatchBuilder::new();
        ends.push(0, None, Some(format!("{}{offset}", title(self.partition, shard)).as_bytes()), Headers::default());

        let target = path.to_owned();
        let mut file = append(blocking(env, move || create_beside(&target)).await?, &ends).await?;
        let mut builder = BatchBuilder::new();
        let mut next = Some(0);
        while let Some(first) = next {
            let dump = || {
                builder.clear();
                shard.dump(first, env.now_ms(), &mut builder)
            };
            let dumped = replay::insist(context, dump, drop).await;
            next = dumped.map_err(|fault| io::Error::other(self.partition.first().describe(&fault)))?;
            file = append(file, &builder).await?;
        }
        let file = append(file, &ends).await?;
        // It has changes that only the open checkpoint will store.
        if !is_last {
            checkpoints.touch();
            checkpoints.until_stored(checkpoints.open()).await;
        }
        let target = path.to_owned();
        blocking(env, move || Ok(file.persist(target).map(drop)?)).await
    }
}

/// A file that only its owner can read. Members that share the directory need no lock, since each renames its own.
fn create_beside(path: &Path) -> io::Result<NamedTempFile> {
    let (dir, name) =
        path.parent().zip(path.file_name().and_then(|name| name.to_str())).ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(dir)?;
    let prefix = format!("{name}.");
    // A process that was killed leaves its unfinished one.
    for entry in std::fs::read_dir(dir)?.flatten() {
        if entry.file_name().to_str().is_some_and(|other| other.starts_with(&prefix) && other.ends_with(".tmp")) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    tempfile::Builder::new().prefix(&prefix).suffix(".tmp").tempfile_in(dir)
}
