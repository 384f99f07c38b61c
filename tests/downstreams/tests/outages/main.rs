//! With plain `?`, a downstream that is down makes no dead letter, through the crates that programs really use.

mod aws;
mod grpc;
mod http;
mod postgres;
mod redis;
mod server;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use klamm::prelude::*;
use klamm::testing::{Driver, Outcome};
use klamm::{FailureKind, Retries};
use tokio::sync::Semaphore;

const DEADLINE: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
enum Wrapped<E: Error + 'static> {
    #[error(transparent)]
    Transparent(E),
    #[error("could not book the payment")]
    Source(#[source] E),
}

/// Asserts the kind that `?` gives the errors of `fail`: bare, and in each way that programs wrap them.
async fn assert_kind<E: Error + Send + Sync + 'static>(kind: FailureKind, mut fail: impl AsyncFnMut() -> E) {
    let wrappers: [fn(E) -> Failure; 6] = [
        Failure::from,
        |error| Box::<dyn Error + Send + Sync>::from(error).into(),
        |error| anyhow::Error::from(error).into(),
        |error| anyhow::Error::from(error).context("booking").into(),
        |error| Wrapped::Transparent(error).into(),
        |error| Wrapped::Source(error).into(),
    ];
    for (index, wrap) in wrappers.into_iter().enumerate() {
        let failure = wrap(fail().await);
        assert_eq!(failure.kind(), kind, "wrapper {index}: {failure}: {failure:?}");
    }
}

async fn assert_outage<E: Error + Send + Sync + 'static>(fail: impl AsyncFnMut() -> E) {
    assert_kind(FailureKind::Overloaded, fail).await;
}

/// Runs a pipeline whose handler is `call`, and stops and starts `server` under it. One attempt is all that a record
/// gets, so any error that is not taken for an outage is a dead letter.
async fn survives_a_restart<F>(server: &mut server::Server, call: impl Fn() -> F + Clone + Send + Sync + 'static)
where
    F: Future<Output = Result<(), Failure>> + Send,
{
    let [passed, failed] = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
    let is_back = Arc::new(AtomicBool::new(false));
    let seen = (passed.clone(), failed.clone(), is_back.clone());
    let handler = async move |_| {
        // Each record keeps the server busy until it is back, so that calls are under way as it stops and as it starts.
        loop {
            let is_last = seen.2.load(SeqCst);
            call().await.inspect_err(|_| seen.1.add_permits(1))?;
            seen.0.add_permits(1);
            if is_last {
                return Ok(());
            }
        }
    };
    let pipeline = Pipeline::group("g").consume("t", text()).for_each(handler).retries(Retries::attempts(1));
    let records = (0..20).map(|number| Record::new("payment").with_partition(number % 4));
    let run = tokio::spawn(records.fold(Driver::new(pipeline).patience(DEADLINE), Driver::send).run());

    let calls = async |of: &Semaphore, count| {
        tokio::time::timeout(DEADLINE, of.acquire_many(count)).await.unwrap().unwrap().forget()
    };
    calls(&passed, 20).await;
    server.stop().await;
    calls(&failed, 8).await;
    server.start().await;
    is_back.store(true, SeqCst);
    assert_eq!(run.await.unwrap().unwrap().outcomes, vec![Outcome::Handled; 20]);
}
