//! Consumer processes in one group, and what they have handled.

use std::collections::BTreeSet;

use support::{Job, Kafka, eventually, stdout, within};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{PARTITIONS, job};

/// Each partition has a bad record at these offsets.
pub fn is_bad(offset: i64) -> bool {
    offset % 50 == 7
}

/// A line of the journal.
pub struct Handled {
    pub process: u32,
    pub partition: i32,
    pub offset: i64,
}

/// Processes in one group, which share a journal.
pub struct Fleet {
    pub job: Job,
    journal: NamedTempFile,
    /// The end offset of every partition.
    pub end: i64,
}

impl Fleet {
    pub async fn new() -> Self {
        Self { job: job(Kafka::real().await).await, journal: NamedTempFile::new().unwrap(), end: 0 }
    }

    pub fn spawn(&self) -> Child {
        self.command().spawn().unwrap()
    }

    pub fn command(&self) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_consumer"))
    }

    pub fn command_of(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args([&self.job.topic, &self.job.group]).arg(self.journal.path()).env_clear().envs([
            ("KAFKA_BOOTSTRAP_SERVERS", self.job.kafka.direct()),
            ("SCHEMA_REGISTRY_URL", self.job.kafka.registry().url()),
            ("KAFKA_SESSION_TIMEOUT_MS", "12000"),
            ("KAFKA_HEARTBEAT_INTERVAL_MS", "500"),
            ("KAFKA_AUTO_COMMIT_INTERVAL_MS", "200"),
        ]);
        command.kill_on_drop(true);
        command
    }

    /// The topic that the option `relay` writes.
    pub fn copies(&self) -> String {
        format!("{}.copies", self.job.topic)
    }

    /// Adds `count` records to every partition.
    pub async fn send(&mut self, count: i64) {
        let (job, offsets) = (&self.job, self.end..self.end + count);
        let message = |offset| if is_bad(offset) { job.garbage() } else { job.good(offset) };
        job.send((0..PARTITIONS).flat_map(|p| offsets.clone().map(move |offset| message(offset).on(p)))).await;
        self.end += count;
    }

    pub fn handled(&self) -> Vec<Handled> {
        let journal = std::fs::read_to_string(&self.journal).unwrap();
        let parse = |line: &str| {
            let fields: Vec<i64> = line.split_whitespace().map(|field| field.parse().unwrap()).collect();
            Handled { process: fields[0] as u32, partition: fields[1] as i32, offset: fields[2] }
        };
        journal.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse).collect()
    }

    /// Sends a backlog, and returns when `process` is well into it.
    pub async fn keep_busy(&mut self, process: &Child) {
        let from = self.end + 100;
        self.send(1000).await;
        let is_busy = |handled: &Handled| Some(handled.process) == process.id() && handled.offset >= from;
        eventually("work", async || self.handled().iter().any(is_busy)).await;
    }

    /// Keeps records coming until each of two processes has had three partitions to itself.
    pub async fn wait_shared(&mut self, processes: [&Child; 2]) {
        eventually("the partitions to be shared", async || {
            let from = self.end;
            self.send(10).await;
            self.wait_drained().await;
            let handled = self.handled();
            let partitions = |process: &Child| -> BTreeSet<_> {
                let own = handled.iter().filter(|h| Some(h.process) == process.id() && h.offset >= from);
                own.map(|handled| handled.partition).collect()
            };
            processes.map(|process| partitions(process).len()) == [3, 3]
        })
        .await;
    }

    async fn wait_drained(&self) {
        for partition in 0..PARTITIONS {
            self.job.wait_committed(partition, self.end).await;
        }
    }

    /// Checks that each good record was first handled in order, and each bad one is in the DLQ. Counts the repeats.
    pub async fn assert_nothing_lost(&self) -> usize {
        self.wait_drained().await;
        let (handled, letters) = (self.handled(), self.job.dead_letters().await);
        for partition in 0..PARTITIONS {
            let (bad, good): (Vec<_>, Vec<_>) = (0..self.end).partition(|&offset| is_bad(offset));
            let mut seen = BTreeSet::new();
            let offsets = handled.iter().filter(|h| h.partition == partition).map(|handled| handled.offset);
            assert_eq!(offsets.filter(|&offset| seen.insert(offset)).collect::<Vec<_>>(), good);
            let origins =
                letters.iter().filter(|l| l.partition == partition).map(|l| l.header_text("dlq.original.offset"));
            let origins: BTreeSet<i64> = origins.map(|offset| offset.unwrap().parse().unwrap()).collect();
            assert_eq!(Vec::from_iter(origins), bad);
        }
        handled.len() + letters.len() - (self.end * i64::from(PARTITIONS)) as usize
    }
}

pub async fn send_signal(process: &Child, signal: &str) {
    stdout(Command::new("sh").args(["-c", &format!("kill -{signal} {}", process.id().unwrap())])).await;
}

/// Sends a signal, after which the process must end cleanly.
pub async fn stop(mut process: Child, signal: &str) {
    send_signal(&process, signal).await;
    assert!(within("the process to end", process.wait()).await.unwrap().success());
}
