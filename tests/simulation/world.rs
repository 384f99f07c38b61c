//! What all parts of one run share, and the course of a run: faults, calm, the last redrives, the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use klamm::Config;
use klamm_testkit::{Audit, Cluster, History, Restriction};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::downstream::Downstream;
use crate::member::{self, Fleet};
use crate::network::{self, Network};
use crate::setup::{Kind, Setup, pick};
use crate::traffic::{self, Traffic};
use crate::{balance, faults, operator};

pub const GROUP: &str = "g";
pub const SOURCE: &str = "t";
pub const DLQ: &str = "t.g.dlq";
pub const RETRY: &str = "t.g.retry";
pub const OUTPUT: &str = "out";
pub const OUTPUT_PARTITIONS: i32 = 2;

/// Records and faults begin within this time.
const STORM: Duration = Duration::from_secs(35);
/// How long a group may take to catch up once the faults have stopped.
/// Each time that bad records meet in two partitions, with nothing else to do, they pass for an outage for ten minutes.
pub const PATIENCE: Duration = Duration::from_secs(3600);

pub type Counts = BTreeMap<String, u64>;

#[derive(Default, Serialize, Deserialize)]
pub struct Verdict {
    pub complaints: Vec<String>,
    pub counts: Counts,
    /// A digest of every request and call, with its time.
    pub trace: u64,
}

pub struct World {
    pub setup: Setup,
    pub cluster: Cluster,
    pub history: History,
    pub traffic: Mutex<Traffic>,
    pub network: Mutex<Network>,
    pub downstream: Mutex<Downstream>,
    pub fleet: Mutex<Fleet>,
    /// The final results of windows that a batch has taken.
    pub results: Mutex<BTreeSet<(u8, String)>>,
    pub random: Mutex<Rng>,
    pub start: Instant,
    complaints: Mutex<Vec<String>>,
    counts: Mutex<Counts>,
    trace: Mutex<DefaultHasher>,
}

impl World {
    pub async fn run(seed: u64) -> Verdict {
        let world = Arc::new(Self::new(seed));
        tracing::info!(seed, setup = ?world.setup);
        world.count(world.setup.shape.name(), 1);
        world.count(world.setup.protocol.1, 1);
        world.count(&format!("kind: {:?}", world.setup.kind), 1);
        world.cluster.create_topic(SOURCE, world.setup.partitions);
        world.cluster.create_topic(OUTPUT, OUTPUT_PARTITIONS);
        world.count("exactly once", world.setup.is_exactly_once.into());
        let audit = (world.setup.kind == Kind::Stateless).then(|| {
            let audit = world.cluster.audit(GROUP, SOURCE, &world.history);
            let audit = audit.output(OUTPUT, |output| traffic::place(output.text().unwrap()));
            if world.setup.is_exactly_once { audit.exactly_once() } else { audit }
        });
        let _network = network::intercept(&world);
        let members: Vec<_> =
            (0..world.setup.members).map(|seat| tokio::spawn(member::keep_running(world.clone(), seat))).collect();

        tokio::join!(biased; traffic::send(&world), faults::inflict(&world));
        tracing::info!("the faults have stopped");
        match &audit {
            Some(audit) => world.judge(audit).await,
            None => balance::judge(&world).await,
        }
        world.fleet.lock().end();
        join_all(members).await;

        world.count("simulated seconds", world.start.elapsed().as_secs());
        let (complaints, counts) = (world.complaints.lock().clone(), world.counts.lock().clone());
        Verdict { complaints, counts, trace: world.trace.lock().finish() }
    }

    fn new(seed: u64) -> Self {
        let (setup, mut random) = (Setup::new(seed), Rng::with_seed(seed));
        let cluster = Cluster::builder().brokers(setup.brokers).simulated(random.u64(..));
        cluster.expect_panics();
        if setup.has_first_transactions {
            cluster.restrict(Restriction::TransactionVersion1);
        }
        Self {
            cluster,
            history: if setup.is_by_key() { History::by_key() } else { History::by_partition() },
            traffic: Mutex::new(Traffic::new(setup.partitions)),
            network: Mutex::default(),
            downstream: Mutex::default(),
            fleet: Mutex::default(),
            results: Mutex::default(),
            random: Mutex::new(random),
            start: Instant::now(),
            complaints: Mutex::default(),
            counts: Mutex::default(),
            trace: Mutex::default(),
            setup,
        }
    }

    async fn judge(&self, audit: &Audit) {
        let mut report = audit.report(PATIENCE).await;
        while report.violations.is_empty() && operator::redrive_the_rest(self).await {
            report = audit.report(PATIENCE).await;
        }
        if report.violations.is_empty() {
            operator::check_ledger(self).await;
        } else {
            self.complain(report.to_string());
            self.fleet.lock().log_status();
        }
        for violation in &report.violations {
            self.count(&format!("violations: {:?}", violation.guarantee), 1);
        }
        self.count("handled", report.handled);
        self.count("dead letters", report.dead_lettered);
        self.count("duplicates", report.duplicates);
    }

    /// Time-outs are short so that they pass within a run, and polls are long so that a run is cheap.
    pub fn config(&self, client: &str) -> Config {
        let settings = [("client.id", client), ("request.timeout.ms", "4000"), ("fetch.max.wait.ms", "1500")];
        settings.into_iter().fold(self.cluster.config(), |config, (name, value)| config.set(name, value).unwrap())
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        pick(&mut self.random.lock(), choices)
    }

    pub fn number(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.lock().u64(range)
    }

    pub fn millis(&self, range: impl RangeBounds<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    /// Waits until a random moment of the storm.
    pub async fn some_time(&self) {
        sleep_until(self.start + self.millis(..STORM.as_millis() as u64)).await;
    }

    pub fn complain(&self, complaint: String) {
        tracing::error!("{complaint}");
        let mut complaints = self.complaints.lock();
        if complaints.len() < 5 {
            complaints.push(format!("at {:?}: {complaint}", self.start.elapsed()));
        }
    }

    pub fn count(&self, name: &str, count: u64) {
        *self.counts.lock().entry(name.into()).or_default() += count;
    }

    pub fn trace(&self, event: impl Hash) {
        (self.start.elapsed(), event).hash(&mut *self.trace.lock());
    }
}
