//! A decoder and the function that wraps its values, behind one pointer.

use crate::{Decoder, Payload, Unavailable, Verdict};

/// A [`Decoder`] that can be boxed.
pub(super) trait Arm<T>: Send + Sync {
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T>;
    fn prefetch(&mut self, payload: Payload<'_>);
    fn needs_registry(&self) -> bool;
    fn check(&self) -> Result<(), Unavailable>;
    fn boxed_clone(&self) -> Box<dyn Arm<T>>;
}

impl<T, D: Decoder, F: Fn(D::Value) -> T + Clone + Send + Sync + 'static> Arm<T> for (D, F) {
    fn decode(&mut self, payload: Payload<'_>) -> Verdict<T> {
        self.0.decode(payload).map(&self.1)
    }

    fn prefetch(&mut self, payload: Payload<'_>) {
        self.0.prefetch(payload);
    }

    fn needs_registry(&self) -> bool {
        self.0.needs_registry()
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.0.check()
    }

    fn boxed_clone(&self) -> Box<dyn Arm<T>> {
        Box::new(self.clone())
    }
}
