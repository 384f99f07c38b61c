//! The byte budget: `klamm.buffer.bytes`, in pools, so that no stage can starve another.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Mutex, Notify};

const MOST_AHEAD: usize = 16 << 10;

/// The capacity for a buffer that lives only as long as one request. Large ones come in few sizes, so that an allocator
/// gives each the memory of an earlier one, and keeps no pages for every size between.
pub(crate) fn passing_capacity(bytes: usize) -> usize {
    if bytes < 16 << 10 { bytes } else { bytes.next_power_of_two() }
}

/// The memory that one pipeline may hold in records.
#[derive(Clone, Debug)]
pub struct Budget {
    fetched: Pool,
    opened: Pool,
    outbound: Pool,
    total: usize,
}

impl Budget {
    /// Divides `bytes` among the pools.
    pub fn new(bytes: usize) -> Self {
        Self::in_eighths(bytes, [4, 3, 1])
    }

    /// As [`new`](Self::new), where what is written stays in memory until its transaction commits.
    pub fn for_transactions(bytes: usize) -> Self {
        Self::in_eighths(bytes, [2, 2, 4])
    }

    /// For a client that only writes.
    pub fn for_writing(bytes: usize) -> Self {
        Self::in_eighths(bytes, [0, 0, 8])
    }

    fn in_eighths(total: usize, shares: [usize; 3]) -> Self {
        let [fetched, opened, outbound] = shares.map(|share| Pool::new(total / 8 * share));
        Self { fetched, opened, outbound, total }
    }

    /// Batches as the broker sent them, and room reserved for fetches in flight.
    pub fn fetched(&self) -> &Pool {
        &self.fetched
    }

    /// Decompressed batches.
    pub fn opened(&self) -> &Pool {
        &self.opened
    }

    /// Records that a broker has not yet acknowledged, or committed.
    pub fn outbound(&self) -> &Pool {
        &self.outbound
    }

    /// The bytes charged to all pools.
    pub fn used(&self) -> usize {
        self.fetched.used() + self.opened.used() + self.outbound.used()
    }

    /// The most that one batch may decompress to.
    pub fn batch_limit(&self) -> usize {
        self.total
    }
}

/// One share of the budget. It admits work of any size while it has any room, so an empty pool always admits one.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    capacity: usize,
    used: AtomicUsize,
    /// How many wait, and the bytes that the first of them needs.
    waiting: AtomicUsize,
    needed: AtomicUsize,
    /// Tokio's mutex is first come, first served. Only its holder watches for room.
    turn: Mutex<()>,
    freed: Notify,
    wanted: Notify,
}

impl Pool {
    fn new(capacity: usize) -> Self {
        Self(Arc::new(Shared {
            capacity: capacity.max(1),
            used: AtomicUsize::new(0),
            waiting: AtomicUsize::new(0),
            needed: AtomicUsize::new(1),
            turn: Mutex::new(()),
            freed: Notify::new(),
            wanted: Notify::new(),
        }))
    }

    /// The pool's size in bytes.
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// The bytes charged to the pool, which the last charge may have taken past its capacity.
    #[inline]
    pub fn used(&self) -> usize {
        self.0.used.load(SeqCst)
    }

    /// Whether more work may start.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.used() < self.0.capacity
    }

    /// The bytes that are not charged.
    pub fn free(&self) -> usize {
        self.0.capacity.saturating_sub(self.used())
    }

    /// Whether someone waits for room that the pool does not have.
    pub fn is_wanted(&self) -> bool {
        self.0.waiting.load(SeqCst) > 0 && self.free() < self.0.needed.load(SeqCst)
    }

    /// Whether [`room`](Self::room) would not wait.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.has_room() && self.0.waiting.load(SeqCst) == 0
    }

    /// Waits for room, behind those who came first.
    pub async fn room(&self) {
        self.room_for(1).await;
    }

    /// Waits until `bytes` are free, or the whole pool if that is smaller.
    pub async fn room_for(&self, bytes: usize) {
        let bytes = bytes.min(self.0.capacity);
        if self.free() >= bytes && self.0.waiting.load(SeqCst) == 0 {
            return;
        }
        let _waiting = Waiting::new(&self.0.waiting);
        let _turn = self.0.turn.lock().await;
        self.0.needed.store(bytes, SeqCst);
        loop {
            let freed = self.0.freed.notified();
            if self.free() >= bytes {
                return;
            }
            self.0.wanted.notify_waiters();
            freed.await;
        }
    }

    /// Waits until the pool is full and someone waits in [`room`](Self::room): the time to give back what can be had again.
    pub async fn wanted(&self) {
        loop {
            let wanted = self.0.wanted.notified();
            if self.is_wanted() {
                return;
            }
            wanted.await;
        }
    }

    /// Counts `bytes` against the pool until the lease drops. It never waits.
    pub fn charge(&self, bytes: usize) -> Lease {
        let mut lease = Lease { pool: self.clone(), bytes: 0, ahead: 0 };
        lease.grow(bytes);
        lease
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.used(), self.capacity())
    }
}

/// Counts a waiter until it has room or is cancelled.
struct Waiting<'a>(&'a AtomicUsize);

impl<'a> Waiting<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Bytes charged to a pool, and returned on drop.
#[derive(Debug)]
#[must_use = "dropping a lease returns its bytes"]
pub struct Lease {
    pool: Pool,
    bytes: usize,
    /// What the pool counts beyond those.
    ahead: usize,
}

impl Lease {
    /// The bytes held.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Charges `bytes` more.
    #[inline]
    pub fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.pool.0.used.fetch_add(bytes, SeqCst);
    }

    /// As [`grow`](Self::grow), for each of many records. A large lease charges a little ahead, since every core that
    /// writes to the pool's count takes it from the others' caches.
    #[inline]
    pub fn grow_often(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.ahead < bytes {
            let more = bytes + (self.bytes / 32).min(MOST_AHEAD);
            self.pool.0.used.fetch_add(more, SeqCst);
            self.ahead += more;
        }
        self.ahead -= bytes;
    }

    /// Returns `bytes`, or all that is held if that is less.
    pub fn shrink(&mut self, bytes: usize) {
        let (pool, bytes) = (&self.pool.0, bytes.min(self.bytes));
        self.bytes -= bytes;
        pool.used.fetch_sub(bytes + std::mem::take(&mut self.ahead), SeqCst);
        if pool.waiting.load(SeqCst) > 0 && self.pool.free() >= pool.needed.load(SeqCst) {
            pool.freed.notify_waiters();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_empty_pool_admits_one_charge_of_any_size() {
        let budget = Budget::new(0);
        assert!(budget.opened().has_room());
        let lease = budget.opened().charge(1 << 30);
        assert!(!budget.opened().has_room());
        assert!(budget.outbound().has_room());
        assert_eq!(budget.used(), 1 << 30);
        drop(lease);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn room_goes_to_waiters_in_their_order() {
        let pool = Pool::new(10);
        let mut lease = pool.charge(12);
        let (mut first, mut second) = (pin!(pool.room()), pin!(pool.room()));
        assert!(first.as_mut().now_or_never().is_none());
        lease.shrink(2);
        assert!(first.as_mut().now_or_never().is_none());
        lease.shrink(1);
        assert!(second.as_mut().now_or_never().is_none());
        assert!(first.now_or_never().is_some());
        assert!(second.now_or_never().is_some());
    }

    #[test]
    fn a_full_pool_is_wanted_only_while_someone_waits() {
        let pool = Pool::new(10);
        let _lease = pool.charge(10);
        let mut wanted = pin!(pool.wanted());
        assert!(wanted.as_mut().now_or_never().is_none());
        let mut waiter = Box::pin(pool.room());
        assert!(waiter.as_mut().now_or_never().is_none());
        assert!(wanted.now_or_never().is_some());
        drop(waiter);
        assert!(pool.wanted().now_or_never().is_none());
    }
}
