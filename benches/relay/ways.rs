//! The pipelines that are compared.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use klamm::prelude::*;
use klamm::{Handle, Store};
use support::{Kafka, unique};

use crate::topics::topic;
use crate::workload::payment::Payment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    AtLeastOnce,
    ExactlyOnce,
    /// Each payment goes out with its key's total in place of its amount.
    Total,
    KeyOrder,
    /// The downstream refuses each key that ends in 7.
    TenthDown,
}

pub struct Relay {
    pub handle: Handle,
    pub output: String,
    /// The time of the first record, once there is one.
    pub first: Arc<OnceLock<Instant>>,
}

pub async fn start(kafka: &Kafka, source: &str, way: Way) -> Result<Relay> {
    let output = topic(kafka, "output").await;
    let first = Arc::new(OnceLock::new());
    let seen = first.clone();
    let mut flow = Pipeline::group(unique("relay")).consume(source, json::<Payment>()).filter(move |_| {
        seen.get_or_init(Instant::now);
        true
    });
    if way == Way::Total {
        flow = flow.stateful(Store::new("totals", json::<i64>()), |payment, total| {
            let mut payment = payment.into_value();
            payment.cents += total.get().unwrap_or(&0);
            total.set(payment.cents);
            Ok(payment)
        });
    } else if way == Way::TenthDown {
        flow = flow.try_map(|payment| match payment.key().is_some_and(|key| key.ends_with(b"7")) {
            true => Err(Failure::overloaded("down").for_key()),
            false => Ok(payment.into_value()),
        });
    }
    let pipeline = flow.produce(&output, json::<Payment>());
    let pipeline = match way {
        Way::AtLeastOnce | Way::Total => pipeline,
        Way::ExactlyOnce => pipeline.exactly_once(),
        Way::KeyOrder | Way::TenthDown => pipeline.keep_key_order(),
    };
    Ok(Relay { handle: pipeline.spawn(Config::new(kafka.direct())).await?, output, first })
}
