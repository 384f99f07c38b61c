//! The wall clock for output, which a run of quick records shares.

use klamm_client::env::Env;

/// While the time stands still from one reading to the next, one reading serves this many more records.
const SHARED_BY: u8 = 15;

/// Keep one only for as long as nothing is awaited.
#[derive(Default)]
pub(crate) struct Clock {
    now_ms: i64,
    left: u8,
}

impl Clock {
    #[inline]
    pub(super) fn now_ms(&mut self, env: &Env) -> i64 {
        if self.left > 0 {
            self.left -= 1;
        } else if std::mem::replace(&mut self.now_ms, env.now_ms()) == self.now_ms {
            self.left = SHARED_BY;
        }
        self.now_ms
    }
}
