//! The signals that end `Pipeline::run`.

use crate::{Error, ErrorKind};

/// Resolves on SIGINT or SIGTERM. It listens from this call on.
#[cfg(unix)]
pub(crate) fn termination() -> Result<impl Future<Output = ()>, Error> {
    use tokio::signal::unix::{SignalKind, signal};

    let refused = |error| Error::new(ErrorKind::Internal, format!("could not listen for signals: {error}"));
    let mut interrupt = signal(SignalKind::interrupt()).map_err(refused)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(refused)?;
    Ok(async move {
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(windows)]
pub(crate) fn termination() -> Result<impl Future<Output = ()>, Error> {
    let refused = |error| Error::new(ErrorKind::Internal, format!("could not listen for Ctrl-C: {error}"));
    let mut interrupt = tokio::signal::windows::ctrl_c().map_err(refused)?;
    Ok(async move { drop(interrupt.recv().await) })
}
