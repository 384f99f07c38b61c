use std::sync::Arc;

use parking_lot::Mutex;

use super::Request;
use crate::rule::{Rule, Rules};

/// Keeps every request that arrives while it lives, those that are then made to fail included.
#[derive(Debug)]
#[must_use = "it keeps no more requests once it is dropped"]
pub struct Observer {
    requests: Arc<Mutex<Vec<Request>>>,
    _rule: Rule,
}

impl Observer {
    pub(super) fn new(observers: &Rules<Request, ()>) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let _rule = observers.add(move |request| {
            log.lock().push(request.clone());
            None
        });
        Self { requests, _rule }
    }

    /// The requests so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }

    /// How many requests so far match.
    pub fn count(&self, mut matches: impl FnMut(&Request) -> bool) -> usize {
        self.requests.lock().iter().filter(|request| matches(request)).count()
    }

    /// Forgets the requests so far.
    pub fn clear(&self) {
        self.requests.lock().clear();
    }
}
