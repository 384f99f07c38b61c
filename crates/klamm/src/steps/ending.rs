//! The endings that call the user's downstream: a handler, or a tower service.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Items, Setback};
use crate::effects::Effects;
use crate::failure::BoxError;
use crate::{Batch, Failure, Record};

pub(crate) trait Ending<T>: Send {
    /// Whether all that its calls do is in their effects, so that a failure undoes the earlier calls of its attempt too.
    const IS_BUFFERED: bool = false;

    /// Waits until the ending can take a call.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    /// Starts a call with the first `count` items.
    fn start(&mut self, items: &mut Items<T>, count: usize, effects: &mut Effects) -> Result<(), Setback>;

    /// Waits for the call that was started.
    fn poll(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    /// Drops the call that was started.
    fn cancel(&mut self) {}
}

/// What an ending is called with.
pub(crate) trait Pack<T>: Sized {
    fn pack(items: &mut Items<T>, count: usize) -> Option<Self>;
}

impl<T> Pack<T> for Record<T> {
    #[inline]
    fn pack(items: &mut Items<T>, _: usize) -> Option<Self> {
        items.pop_front()
    }
}

impl<T> Pack<T> for Batch<T> {
    fn pack(items: &mut Items<T>, count: usize) -> Option<Self> {
        Some(items.drain(..count).collect())
    }
}

/// Room for one future, used again for each call so that a call allocates nothing.
struct Call<Fut>(Pin<Box<Option<Fut>>>);

impl<Fut: Future> Call<Fut> {
    fn new() -> Self {
        Self(Box::pin(None))
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Fut::Output>> {
        let Some(future) = self.0.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let output = ready!(future.poll(cx));
        self.0.set(None);
        Poll::Ready(Some(output))
    }
}

/// Names a handler's future through the handler, which shows the compiler that it lives as long.
pub(crate) trait Handle<I>: FnOnce(I) -> Self::Future + Clone + Send {
    type Future: Future<Output = Result<(), Failure>> + Send;
}

impl<I, F: FnOnce(I) -> Fut + Clone + Send, Fut: Future<Output = Result<(), Failure>> + Send> Handle<I> for F {
    type Future = Fut;
}

pub(crate) struct Handler<F: Handle<I>, I> {
    handler: F,
    call: Call<F::Future>,
}

impl<F: Handle<I>, I> Handler<F, I> {
    pub fn new(handler: F) -> Self {
        Self { handler, call: Call::new() }
    }
}

impl<T, F: Handle<I>, I: Pack<T>> Ending<T> for Handler<F, I> {
    #[inline]
    fn start(&mut self, items: &mut Items<T>, count: usize, _: &mut Effects) -> Result<(), Setback> {
        self.call.0.set(I::pack(items, count).map(self.handler.clone()));
        Ok(())
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.call.poll(cx).map(|output| output.unwrap_or(Ok(())))
    }

    fn cancel(&mut self) {
        self.call.0.set(None);
    }
}

/// Any tower service that is `Clone + Send`, with a `Send` future and an error that converts to a boxed one.
///
/// It is implemented for all of those, and cannot be implemented otherwise.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tower service for `{R}`",
    note = "`call` needs `tower::Service<{R}> + Clone + Send`; for an async closure, use `for_each`",
    note = "its error must convert to a boxed one: `Failure::into_error` gives one that keeps the failure's class"
)]
pub trait Service<R>: sealed::Service<R> {}

impl<R, S: sealed::Service<R>> Service<R> for S {}

mod sealed {
    use super::*;

    pub trait Service<R>: Clone + Send + 'static {
        type Response;
        type Error: Into<BoxError> + 'static;
        type Future: Future<Output = Result<Self::Response, Self::Error>> + Send + 'static;

        fn poll_capacity(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>>;

        fn start_call(&mut self, request: R) -> Self::Future;
    }

    impl<R, S> Service<R> for S
    where
        S: tower::Service<R, Error: Into<BoxError> + 'static, Future: Send + 'static> + Clone + Send + 'static,
    {
        type Response = S::Response;
        type Error = S::Error;
        type Future = S::Future;

        fn poll_capacity(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
            self.poll_ready(cx)
        }

        fn start_call(&mut self, request: R) -> S::Future {
            self.call(request)
        }
    }
}

pub(crate) struct Tower<S: Service<I>, I> {
    /// Never polled, so that its clones start with no capacity reserved.
    pristine: S,
    service: S,
    call: Call<S::Future>,
}

impl<S: Service<I>, I> Tower<S, I> {
    pub fn new(service: S) -> Self {
        Self { pristine: service.clone(), service, call: Call::new() }
    }
}

impl<T, S: Service<I>, I: Pack<T>> Ending<T> for Tower<S, I> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        // The service failed before it saw a record, so no record is to blame.
        self.service.poll_capacity(cx).map_err(Failure::overloaded)
    }

    fn start(&mut self, items: &mut Items<T>, count: usize, _: &mut Effects) -> Result<(), Setback> {
        self.call.0.set(I::pack(items, count).map(|request| self.service.start_call(request)));
        Ok(())
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        self.call.poll(cx).map(|output| output.and_then(Result::err).map_or(Ok(()), |error| Err(Failure::from(error))))
    }

    /// Also gives back any capacity that the service reserved, and replaces one that has failed.
    fn cancel(&mut self) {
        self.call.0.set(None);
        self.service = self.pristine.clone();
    }
}
