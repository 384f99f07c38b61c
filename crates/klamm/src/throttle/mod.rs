//! Slows a pipeline to what its downstream can take. `docs/throttle.md` has the rules and their measured effect.

mod governor;
mod limit;
mod meter;
mod noise;
mod queue;
mod turns;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_client::env::Env;
use klamm_client::watch;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

pub(crate) use self::governor::{Class, Standstill};
use self::governor::{Governor, Ticket};
use self::queue::{Next, Place, Queue};
use self::turns::Turns;

/// One per pipeline. [`Throttle::keep_time`] must be running.
pub(crate) struct Throttle {
    /// Mirrors [`Governor::is_open`], so that an unrestrained call takes no lock and reads no clock.
    open: AtomicBool,
    standstill: watch::Sender<Option<Standstill>>,
    state: Mutex<State>,
    timer_changed: Notify,
}

struct State {
    governor: Governor,
    queue: Queue<oneshot::Sender<Ticket>>,
    timer: Option<Instant>,
}

impl Throttle {
    pub fn new(env: &Env, rate_limit: Option<f64>) -> Self {
        let now = Instant::now();
        let queue = Queue::new(now, if env.is_simulated() { Turns::default() } else { Turns::of_process() });
        Self {
            open: AtomicBool::new(rate_limit.is_none()),
            standstill: watch::Sender::new(None),
            state: Mutex::new(State { governor: Governor::new(now, rate_limit), queue, timer: None }),
            timer_changed: Notify::new(),
        }
    }

    /// Whether nothing restrains calls.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.load(Relaxed)
    }

    /// Leave to call at once, while nothing restrains calls.
    #[inline]
    pub fn try_admit(&self) -> Option<Permit<'_>> {
        self.is_open().then(|| self.unasked())
    }

    /// Stands for a call that was made without waiting for leave.
    #[inline]
    pub fn unasked(&self) -> Permit<'_> {
        Permit { throttle: self, ticket: None }
    }

    /// Waits for leave to call. It is safe to cancel.
    pub async fn admit(&self, class: Class) -> Permit<'_> {
        let (sender, receiver) = oneshot::channel();
        let place = self.update(|state, _| state.queue.push(class, sender));
        let mut waiting = Waiting { throttle: self, place: Some(place), receiver };
        let ticket = (&mut waiting.receiver).await.ok();
        waiting.place = None;
        Permit { throttle: self, ticket }
    }

    /// Why no call gets through, once there is a reason other than `known`.
    pub async fn standstill(&self, known: Option<Standstill>) -> Option<Standstill> {
        *self.standstill.subscribe().wait_for(|now| now.is_some() && *now != known).await.ok()?
    }

    /// Lets calls start before the time that the downstream asked for.
    pub fn end_wait(&self) {
        self.update(|state, now| state.governor.end_wait(now));
    }

    /// The limits in force: on calls at once, and on calls a second.
    pub fn limits(&self) -> (Option<u32>, Option<f64>) {
        let governor = &self.state.lock().governor;
        (governor.concurrency(), governor.rate())
    }

    /// Starts the calls that wait for a time. It never returns.
    pub async fn keep_time(&self) {
        loop {
            let timer = self.state.lock().timer;
            tokio::select! {
                biased;
                () = self.timer_changed.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => self.update(|_, _| ()),
            }
        }
    }

    /// Applies a change, then starts every call that may start.
    fn update<R>(&self, change: impl FnOnce(&mut State, Instant) -> R) -> R {
        let state = &mut *self.state.lock();
        let now = Instant::now();
        let result = change(state, now);
        let timer = loop {
            match state.queue.next(now, &mut state.governor) {
                Next::Start(waiter, ticket) => waiter.send(ticket).unwrap_or_else(|it| state.governor.abandon(it)),
                Next::Wait(timer) => break timer,
            }
        };
        if std::mem::replace(&mut state.timer, timer) != timer {
            self.timer_changed.notify_one();
        }
        self.open.store(state.governor.is_open(now) && state.queue.is_empty(), Relaxed);
        let standstill = state.governor.standstill(now);
        if *self.standstill.borrow() != standstill {
            self.standstill.send_replace(standstill);
        }
        result
    }
}

struct Waiting<'a> {
    throttle: &'a Throttle,
    place: Option<Place>,
    receiver: oneshot::Receiver<Ticket>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Some(place) = self.place else { return };
        self.throttle.update(|state, _| {
            state.queue.remove(place);
            if let Ok(ticket) = self.receiver.try_recv() {
                state.governor.abandon(ticket);
            }
        });
    }
}

/// Leave for one call. Dropping it tells the throttle nothing about the downstream.
pub(crate) struct Permit<'a> {
    throttle: &'a Throttle,
    /// `None` for a call that was not restrained and has not had to wait for its answer.
    ticket: Option<Ticket>,
}

impl Permit<'_> {
    /// The call did not finish at once, so it counts among those in flight.
    pub fn in_flight(&mut self) {
        if self.ticket.is_none() {
            self.ticket = Some(self.throttle.update(|state, now| state.governor.start(now, Class::Live)));
        }
    }

    /// The call has to wait for something else first, and leaves its place in the window to others.
    pub fn step_aside(&mut self) {
        if let Some(ticket) = self.ticket.take_if(|ticket| ticket.class != Class::Probe) {
            self.throttle.update(|state, _| state.governor.abandon(ticket));
        }
    }

    #[inline]
    pub fn accepted(mut self) {
        let Some(ticket) = self.ticket.take() else { return };
        self.throttle.update(|state, now| {
            if state.governor.accept(now, ticket) {
                state.queue.wake_probes();
            }
        });
    }

    pub fn refused(mut self, retry_after: Option<Duration>) {
        let ticket = self.ticket.take();
        self.throttle.update(|state, now| {
            let ticket = ticket.unwrap_or_else(|| state.governor.start(now, Class::Live));
            state.governor.refuse(now, ticket, retry_after);
        });
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.throttle.update(|state, _| state.governor.abandon(ticket));
        }
    }
}
