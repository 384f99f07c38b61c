//! The result of reading a property, or a file that one names.

pub(super) type Parsed<T> = Result<T, String>;
