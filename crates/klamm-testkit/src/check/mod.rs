//! Checks a run against klamm's guarantees. A `History` judges what it is told, and an `Audit` tells it what the
//! embedded cluster sees.

mod audit;
mod copies;
mod history;
mod once;
mod report;

pub use self::audit::Audit;
pub use self::history::History;
pub use self::report::{Guarantee, Report, Violation};
