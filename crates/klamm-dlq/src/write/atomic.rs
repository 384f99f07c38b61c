//! Writes a run's records in transactions. Each commits the lock's offset too, which only its holder can.

use std::sync::Arc;

use klamm_client::env::Env;
use klamm_client::error::{Error as KafkaError, ErrorKind};
use klamm_client::produce::{Aborted, Destination, Outgoing, Part, Staging, Transactor};
use klamm_client::watch;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::lock::Lock;
use super::patience::{FAULT_CHECK, Patience};
use crate::commit_notes::transaction_metadata;
use crate::error::Result;

/// The coordinator gets this many tries to commit where no record is at fault. A killed run's last request may cost one.
const TRIES: u32 = 20;

pub(super) struct Atomic {
    env: Env,
    staging: Staging,
    trouble: Arc<watch::Sender<Option<KafkaError>>>,
    transactor: Arc<Mutex<Transactor>>,
    /// A task of its own, so that a caller who stops waiting leaves no transaction halfway.
    running: Option<AbortOnDropHandle<Result<(), Aborted>>>,
    /// The letters before this number have had their first try.
    begun: i64,
}

impl Atomic {
    pub fn new(transactor: Transactor, env: &Env) -> Self {
        Self {
            env: env.clone(),
            staging: transactor.stagings().staging(false),
            trouble: transactor.trouble(),
            transactor: Arc::new(transactor.into()),
            running: None,
            begun: 0,
        }
    }

    /// The records of one letter have its number, and commit together.
    pub fn send(&self, topic: &Destination, partition: i32, record: Outgoing<'_>, letter: u64) {
        self.staging.send(topic, partition, record, letter as i64);
    }

    /// The number of the first letter that is not known to be committed.
    pub fn first_pending(&self) -> Option<u64> {
        self.staging.lowest_pending().map(i64::unsigned_abs)
    }

    /// Waits for the transaction that the last call began, and begins one for the letters before this number. Cancel-safe.
    pub async fn advance(&mut self, lock: &Lock, letters: u64) -> Result<()> {
        self.settle_before(lock, self.begun).await?;
        self.begun = letters as i64;
        if self.staging.limit(1).is_none() {
            self.begin(lock, self.begun);
        }
        Ok(())
    }

    /// Commits all that was sent. Cancel-safe.
    pub async fn settle(&mut self, lock: &Lock) -> Result<()> {
        self.settle_before(lock, i64::MAX).await
    }

    async fn settle_before(&mut self, lock: &Lock, end: i64) -> Result<()> {
        let mut patience = Patience::new();
        let mut tries = 0;
        loop {
            if let Some(running) = &mut self.running {
                let ended = patience.wait(running, || self.trouble.borrow().clone()).await?;
                self.running = None;
                match ended.map_err(|error| KafkaError::new(ErrorKind::Closed, error))? {
                    Ok(()) if self.staging.fault().is_none() => patience = Patience::new(),
                    Err(Aborted { error, culprits }) if culprits.is_empty() => {
                        tries += 1;
                        lock.check()?;
                        if tries == TRIES || patience.is_over() || error.kind() == ErrorKind::Authorization {
                            return Err(error.into());
                        }
                        sleep(FAULT_CHECK).await;
                    }
                    _ => {}
                }
            }
            let Some(first) = self.staging.lowest_pending().filter(|first| *first < end) else { return Ok(()) };
            lock.check()?;
            match self.staging.limit(1).unwrap_or(i64::MAX) {
                before if before > first => self.begin(lock, before),
                _ => {
                    patience.bear(self.staging.fault())?;
                    sleep(FAULT_CHECK).await;
                }
            }
        }
    }

    fn begin(&mut self, lock: &Lock, before: i64) {
        let commit = lock.commit(transaction_metadata("", self.env.random()));
        let part = Part { stagings: vec![self.staging.clone()], before, commits: vec![commit] };
        let transactor = self.transactor.clone();
        let member = lock.member().clone();
        let commit = async move { transactor.lock().await.commit(&member, &[part]).await };
        self.running = Some(AbortOnDropHandle::new(self.env.spawn_io(commit)));
    }
}
