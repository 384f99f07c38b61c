//! Catches the panics of user code, and keeps Rust's hook from printing what must not be shown.

use std::any::Any;
use std::borrow::Cow;
use std::cell::Cell;
use std::io::Write;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use klamm_dlq::mask_urls;

thread_local! {
    /// While this thread is in a pipeline's user code: whether that pipeline redacts errors.
    static REDACTS: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs user code. The error is its panic's message.
#[inline]
pub(crate) fn contain<R>(redacts: bool, code: impl FnOnce() -> R) -> Result<R, String> {
    let outer = REDACTS.replace(Some(redacts));
    let result = panic::catch_unwind(AssertUnwindSafe(code));
    REDACTS.set(outer);
    result.map_err(|panic| message(&*panic).to_owned())
}

pub(crate) fn message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("a panic with no message")
}

/// Wraps the process's panic hook, once. That hook still gets every panic that has nothing to hide.
pub(crate) fn guard_hook() {
    static GUARD: Once = Once::new();
    GUARD.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let shown = match REDACTS.get().map(|redacts| (redacts, mask_urls(message(panic.payload())))) {
                Some((true, _)) => "(left out by redact_errors)".to_owned(),
                Some((false, Cow::Owned(masked))) => masked,
                Some((false, Cow::Borrowed(_))) | None => return usual(panic),
            };
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            let _ = writeln!(std::io::stderr(), "a pipeline's code panicked{place}:\n{shown}");
        }));
    });
}
