//! A value that can find its way back from a call that failed.
//!
//! A second attempt at a `flat_map` may give its children in another order, as a `HashMap` does. So the only way to try
//! one child again without its finished siblings is to have that very child back, and `T` need not be `Clone`.

use tokio::sync::oneshot;

pub(super) struct Loan<T> {
    /// `None` only while it is being consumed.
    value: Option<T>,
    lender: Option<oneshot::Sender<T>>,
}

impl<T> Loan<T> {
    #[inline]
    pub fn new(value: T) -> Self {
        Self { value: Some(value), lender: None }
    }

    pub fn lend(&mut self) -> oneshot::Receiver<T> {
        let (lender, returned) = oneshot::channel();
        self.lender = Some(lender);
        returned
    }

    #[inline]
    pub fn get(&self) -> &T {
        self.value.as_ref().expect("it has not been consumed")
    }

    /// A value that may have been changed does not go back.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.lender = None;
        self.value.as_mut().expect("it has not been consumed")
    }

    #[inline]
    pub fn take(mut self) -> T {
        self.value.take().expect("it has not been consumed")
    }

    #[cold]
    fn give_back(&mut self) {
        if let Some((lender, value)) = self.lender.take().zip(self.value.take()) {
            drop(lender.send(value));
        }
    }
}

impl<T: Clone> Clone for Loan<T> {
    fn clone(&self) -> Self {
        Self::new(self.get().clone())
    }
}

impl<T> Drop for Loan<T> {
    #[inline]
    fn drop(&mut self) {
        if self.lender.is_some() {
            self.give_back();
        }
    }
}
