//! What a fetcher's feeds share with its task.

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::planner::Planner;
use super::stream::Stream;

pub(super) struct Shared {
    pub(super) planner: Mutex<Planner>,
    /// Asks the task to plan again.
    pub(super) replan: Notify,
}

impl Shared {
    /// Changes one stream, if its feed is still open, and has the task look at it.
    pub(super) fn change(&self, id: u64, change: impl FnOnce(&mut Stream) -> bool) {
        if self.planner.lock().stream(id).is_some_and(change) {
            self.replan.notify_one();
        }
    }
}
