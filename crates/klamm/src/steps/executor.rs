//! Joins a chain of steps to an ending, and hides the type between them.

use std::task::{Context, Poll, ready};

use klamm_client::batch::RecordRef;
use tokio::sync::oneshot;

use super::stage::Later;
use super::{Ending, Items, Setback, Stage};
use crate::effects::Effects;
use crate::record::Meta;
use crate::{Failure, Record};

pub(crate) trait Executor: Send {
    /// Decodes a record and runs its steps. `false` means that an async step is left for [`poll`](Self::poll).
    fn prepare(&mut self, meta: Meta) -> Result<bool, Setback>;

    /// Prepares a record and, if it `may_call`, goes on as far as it can without waiting.
    fn attempt(&mut self, meta: Meta, may_call: bool, effects: &mut Effects, cx: &mut Context<'_>) -> Reached;

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>);

    /// How many items wait for the ending.
    fn len(&self) -> usize;

    /// The next call is to give back its first `count` items if it fails.
    fn lend(&mut self, count: usize);

    /// Drops the call that failed, and has its first `count` items wait again. False if they cannot.
    fn take_back(&mut self, count: usize) -> bool;

    /// Gives the first `count` items, which are children of one record, that record's present bytes and attempt.
    fn renew(&mut self, count: usize, record: &Meta);

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>>;

    /// Calls the ending with the first `count` items, and polls it once.
    fn call(&mut self, count: usize, effects: &mut Effects, cx: &mut Context<'_>) -> Poll<Result<(), Setback>>;

    /// Waits for the async step or the call that is under way.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Setback>>;

    /// Drops what is under way, and all but the first `keep` items.
    fn cancel(&mut self, keep: usize);
}

/// How far an attempt came without waiting.
pub(crate) enum Reached {
    Handled,
    Dropped,
    Halfway(Halfway),
}

/// Where an attempt that has to wait, or has failed, goes on from.
pub(crate) enum Halfway {
    /// With what [`Executor::prepare`] gave.
    Prepared(Result<bool, Setback>),
    /// With what [`Executor::call`] gave for the record's only item.
    Called(Poll<Result<(), Setback>>),
}

pub(crate) struct Typed<T, E> {
    stage: Box<dyn Stage<T>>,
    later: Option<Later<T>>,
    items: Items<T>,
    lent: Vec<(oneshot::Receiver<T>, Meta)>,
    ending: E,
}

impl<T, E> Typed<T, E> {
    pub fn new(stage: Box<dyn Stage<T>>, ending: E) -> Self {
        Self { stage, later: None, items: Items::new(), lent: Vec::new(), ending }
    }
}

impl<T: Send, E: Ending<T>> Executor for Typed<T, E> {
    #[inline]
    fn prepare(&mut self, meta: Meta) -> Result<bool, Setback> {
        self.later = self.stage.run(meta, &mut self.items)?;
        Ok(self.later.is_none())
    }

    fn attempt(&mut self, meta: Meta, may_call: bool, effects: &mut Effects, cx: &mut Context<'_>) -> Reached {
        match (self.prepare(meta), self.items.len()) {
            (Ok(true), 0) => return Reached::Dropped,
            (Ok(true), 1) if may_call => {}
            (prepared, _) => return Reached::Halfway(Halfway::Prepared(prepared)),
        }
        match self.poll_ready(cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(failure)) => return Reached::Halfway(Halfway::Called(Poll::Ready(Err(failure.into())))),
            Poll::Pending => return Reached::Halfway(Halfway::Prepared(Ok(true))),
        }
        match self.call(1, effects, cx) {
            Poll::Ready(Ok(())) => Reached::Handled,
            answer => Reached::Halfway(Halfway::Called(answer)),
        }
    }

    fn prefetch(&mut self, topic: &str, raw: RecordRef<'_>) {
        self.stage.prefetch(topic, raw);
    }

    fn len(&self) -> usize {
        self.items.len()
    }

    fn lend(&mut self, count: usize) {
        self.lent.clear();
        let lent = self.items.iter_mut().take(if E::IS_BUFFERED { 0 } else { count });
        self.lent.extend(lent.map(|item| (item.lend(), item.meta.clone())));
    }

    fn take_back(&mut self, count: usize) -> bool {
        self.ending.cancel();
        while let Some((mut returned, meta)) = self.lent.pop() {
            let Ok(value) = returned.try_recv() else { return false };
            self.items.push_front(Record::from_parts(value, meta));
        }
        self.items.truncate(count);
        !E::IS_BUFFERED
    }

    fn renew(&mut self, count: usize, record: &Meta) {
        for item in self.items.iter_mut().take(count) {
            item.meta = Meta { child: item.meta.child, ..record.clone() };
        }
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.ending.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, count: usize, effects: &mut Effects, cx: &mut Context<'_>) -> Poll<Result<(), Setback>> {
        self.ending.start(&mut self.items, count, effects)?;
        self.ending.poll(cx).map_err(Setback::from)
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Setback>> {
        let Some(later) = &mut self.later else { return self.ending.poll(cx).map_err(Setback::from) };
        let items = ready!(later.as_mut().poll(cx));
        self.later = None;
        self.items.extend(items?);
        Poll::Ready(Ok(()))
    }

    fn cancel(&mut self, keep: usize) {
        self.later = None;
        self.ending.cancel();
        self.lent.clear();
        self.items.truncate(keep);
    }
}
