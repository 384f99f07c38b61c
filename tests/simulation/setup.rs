//! What a seed decides before the run: the cluster, the group and the pipeline.

use std::time::Duration;

use fastrand::Rng;

pub const PROTOCOLS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("partition.assignment.strategy", "range"),
    ("group.protocol", "consumer"),
];

/// The variable that takes the fencing out.
pub const UNFENCED: &str = "KLAMM_UNFENCED";

/// The variable that plants a bug in the order of keys: a letter for a permanent failure lets its key pass.
pub const LEAKY: &str = "KLAMM_LEAKY";

/// What a pipeline keeps. `KLAMM_KIND` gives every seed the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Stateless,
    /// Totals and windows.
    State,
    /// Those, `dedup`, and the order of keys.
    Keys,
}

/// About one large batch of the traffic to each of the budget's pools, so that partitions contend for memory.
const SMALL_BUFFER: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    Keyed { calls: usize },
    Batched { max: usize, linger: Duration },
    Producing { calls: usize },
}

impl Shape {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Keyed { .. } => "keyed",
            Self::Batched { .. } => "batched",
            Self::Producing { .. } => "producing",
        }
    }
}

#[derive(Debug)]
pub struct Setup {
    pub kind: Kind,
    pub shape: Shape,
    pub is_exactly_once: bool,
    /// Whether the cluster speaks only the first version of transactions.
    pub has_first_transactions: bool,
    /// False for a run that is meant to fail: the group is not told who commits a transaction's offsets.
    pub is_fenced: bool,
    pub protocol: (&'static str, &'static str),
    pub brokers: u8,
    pub partitions: i32,
    pub members: usize,
    pub is_static: bool,
    pub buffer_bytes: usize,
    pub commit_interval_ms: u64,
    /// Whether an async step calls the downstream before the ending does.
    pub has_step: bool,
    /// Whether a `flat_map` makes several children of each record.
    pub has_children: bool,
    pub has_parking_lot: bool,
    pub has_allowance: bool,
    pub rate_limit: Option<u32>,
    /// The longest that a healthy downstream takes. With 0 its calls never wait.
    pub latency_ms: u64,
}

impl Setup {
    pub fn new(seed: u64) -> Self {
        let random = &mut Rng::with_seed(!seed);
        let shape = match random.u8(..7) {
            0 | 1 => Shape::Plain,
            2 | 3 => Shape::Keyed { calls: random.usize(2..6) },
            4 | 5 => {
                Shape::Batched { max: random.usize(1..12), linger: Duration::from_millis(pick(random, &[0, 20, 900])) }
            }
            _ => Shape::Producing { calls: pick(random, &[1, 3]) },
        };
        let once = &mut Rng::with_seed(seed.rotate_left(32));
        let kind = match std::env::var("KLAMM_KIND").as_deref() {
            Ok("stateless") => Kind::Stateless,
            Ok("state") => Kind::State,
            Ok("keys") => Kind::Keys,
            Ok(other) => panic!("KLAMM_KIND is stateless, state or keys, not {other}"),
            Err(_) => [Kind::Stateless, Kind::Stateless, Kind::State, Kind::Keys][seed as usize % 4],
        };
        let is_exactly_once = once.bool() || kind != Kind::Stateless;
        // Only output shows all that a transaction holds.
        let shape =
            if is_exactly_once && once.bool() { Shape::Producing { calls: pick(once, &[1, 3]) } } else { shape };
        let shape = match (kind, shape) {
            (Kind::Stateless, _) | (_, Shape::Batched { .. } | Shape::Producing { .. }) => shape,
            (_, Shape::Keyed { calls }) => Shape::Producing { calls },
            (_, Shape::Plain) => Shape::Producing { calls: 1 },
        };
        let is_producing = matches!(shape, Shape::Producing { .. });
        Self {
            kind,
            shape,
            is_exactly_once,
            has_first_transactions: once.bool(),
            is_fenced: std::env::var_os(UNFENCED).is_none(),
            protocol: pick(random, &PROTOCOLS),
            brokers: random.u8(1..=3),
            partitions: random.i32(1..=5),
            members: random.usize(2..=3),
            is_static: random.u8(..5) == 0,
            buffer_bytes: pick(random, &[SMALL_BUFFER, 64 << 20]),
            commit_interval_ms: pick(random, &[100, 1000, 3000]),
            has_step: is_producing || random.u8(..3) == 0,
            has_children: !is_producing && random.u8(..3) == 0,
            has_parking_lot: random.u8(..3) == 0,
            has_allowance: random.u8(..6) == 0,
            rate_limit: (random.u8(..6) == 0).then(|| random.u32(20..200)),
            latency_ms: pick(random, &[0, 10, 100, 300]),
        }
    }

    /// Whether only each key keeps its order. An output topic spreads a partition's keys over its own partitions.
    pub fn is_by_key(&self) -> bool {
        matches!(self.shape, Shape::Keyed { .. } | Shape::Producing { .. }) || self.kind == Kind::Keys
    }
}

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
