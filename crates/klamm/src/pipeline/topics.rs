//! What `consume` takes for its topics.

use std::sync::Arc;

/// One topic's name, or several: a `&str` or `String`, or an array, slice or `Vec` of them. Or a [`pattern`].
pub trait Topics: sealed::Names {}

impl<T: sealed::Names> Topics for T {}

pub(super) mod sealed {
    pub trait Names {
        fn names(&self) -> Vec<super::Arc<str>>;

        fn pattern(&self) -> Option<String> {
            None
        }
    }
}

impl sealed::Names for str {
    fn names(&self) -> Vec<Arc<str>> {
        vec![self.into()]
    }
}

impl sealed::Names for String {
    fn names(&self) -> Vec<Arc<str>> {
        self.as_str().names()
    }
}

impl<S: AsRef<str>> sealed::Names for [S] {
    fn names(&self) -> Vec<Arc<str>> {
        let names: std::collections::BTreeSet<&str> = self.iter().map(S::as_ref).collect();
        names.into_iter().map(Arc::from).collect()
    }
}

impl<S: AsRef<str>, const N: usize> sealed::Names for [S; N] {
    fn names(&self) -> Vec<Arc<str>> {
        self.as_slice().names()
    }
}

impl<S: AsRef<str>> sealed::Names for Vec<S> {
    fn names(&self) -> Vec<Arc<str>> {
        self.as_slice().names()
    }
}

impl<T: sealed::Names + ?Sized> sealed::Names for &T {
    fn names(&self) -> Vec<Arc<str>> {
        T::names(self)
    }

    fn pattern(&self) -> Option<String> {
        T::pattern(self)
    }
}

/// Every topic whose whole name matches a regular expression, those that are created later too.
///
/// It never matches Kafka's own topics, nor a DLQ, retry, parked, deferred, ledger or changelog topic.
pub fn pattern(regex: impl Into<String>) -> Pattern {
    Pattern(regex.into())
}

/// A family of topics: see [`pattern`].
#[derive(Clone, Debug)]
pub struct Pattern(String);

impl sealed::Names for Pattern {
    fn names(&self) -> Vec<Arc<str>> {
        Vec::new()
    }

    fn pattern(&self) -> Option<String> {
        Some(self.0.clone())
    }
}
