//! What the project's tests share. Each helper panics when it fails.

mod broker;
mod job;
mod kafka;
#[cfg(doctest)]
mod manual;
mod payment;
mod proxy;
mod scraper;
mod topics;
mod transaction;
mod wait;

pub use broker::{Broker, java, stdout, tool};
pub use job::{Call, Calls, Downstream, Job};
pub use kafka::{Kafka, is_rskafka, unique};
pub use klamm_testkit::{Action, Answer, Api, Message, Observer, Outage, Registered, Registry, Request, Rule, Schema};
pub use payment::{PAYMENT_SCHEMA, Payment, Payments};
pub use scraper::{Metrics, Scraper, http_get};
pub use transaction::Transaction;
pub use wait::{DEADLINE, eventually, within};
