//! The arguments that several commands share.

mod connection;
mod filter;
mod target;

pub use self::connection::Connection;
pub use self::filter::{Filters, duration, time};
pub use self::target::Target;
