//! Starts consumer processes, and reads what they leave.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use support::Kafka;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::consumer::{JOURNAL, MENDED, OVERLOAD, Sample};

pub struct Fleet {
    dir: TempDir,
    topic: String,
    variables: Vec<(&'static str, String)>,
}

impl Fleet {
    /// Its processes reach the brokers through the proxy.
    pub fn new(kafka: &Kafka, topic: &str, settings: &[(&'static str, &str)]) -> Result<Self> {
        let addresses =
            [("KAFKA_BOOTSTRAP_SERVERS", kafka.bootstrap()), ("SCHEMA_REGISTRY_URL", kafka.registry().url())];
        let variables = addresses.iter().chain(settings).map(|&(name, value)| (name, value.into())).collect();
        let fleet = Self { dir: TempDir::new()?, topic: topic.into(), variables };
        File::create(fleet.journal())?;
        Ok(fleet)
    }

    pub fn journal(&self) -> PathBuf {
        self.dir.path().join(JOURNAL)
    }

    /// A process whose handler waits `work_ms` in each call.
    pub fn spawn(&self, work_ms: u64) -> Result<Child> {
        // Unlike its path, this still leads to the same program after a build has replaced it.
        let mut command = Command::new("/proc/self/exe");
        command.args(["consume", &self.topic]).arg(self.dir.path()).arg(work_ms.to_string());
        command.env_clear().envs(self.variables.clone()).envs(std::env::var("RUST_LOG").map(|log| ("RUST_LOG", log)));
        Ok(command.kill_on_drop(true).spawn()?)
    }

    pub fn set_overloaded(&self, is_overloaded: bool) -> Result<()> {
        let flag = self.dir.path().join(OVERLOAD);
        Ok(if is_overloaded { fs::write(flag, "") } else { fs::remove_file(flag) }?)
    }

    pub fn mend(&self) -> Result<()> {
        Ok(fs::write(self.dir.path().join(MENDED), "")?)
    }

    /// What a running process has measured so far.
    pub fn samples(&self, process: &Child) -> Vec<Sample> {
        let lines = process.id().and_then(|id| fs::read_to_string(self.dir.path().join(id.to_string())).ok());
        lines.unwrap_or_default().lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }
}
