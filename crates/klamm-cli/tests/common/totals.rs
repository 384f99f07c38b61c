//! Pipelines with state.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Handle, Store, Windows};
use support::Message;

use super::Desk;

/// Leaves the totals a = 7 and b = 1, a window for each, and one letter that is late.
pub async fn with_totals() -> (Desk, Handle) {
    let desk = Desk::new(2).await;
    let booking = |key: &[u8], cents: &str, time| Message::new(cents).with_key(key).with_timestamp(time);
    let minute = 1_700_000_040_000;
    desk.send([booking(b"a", "5", minute), booking(b"a", "2", minute), booking(b"a", "9", minute - 1)]).await;
    desk.send([booking(b"\0b", "1", minute).on(1), booking(b"<i>", "3", minute).on(1)]).await;
    let totals = Pipeline::group(&desk.group).consume(&desk.topic, json::<i64>()).stateful(
        Store::new("totals", json::<i64>()),
        |cents, state| {
            state.set(state.get().unwrap_or(&0) + *cents);
            Ok(*cents)
        },
    );
    let minutes = Windows::tumbling(Duration::from_secs(60)).close_when_idle(None);
    let counts = totals.window(Store::new("counts", json::<i64>()), minutes, |count, _| {
        *count += 1;
        Ok(())
    });
    let handle = desk.spawn(counts.for_each(async |_| Ok(()))).await;
    desk.wait_committed(0, 3).await;
    desk.wait_committed(1, 2).await;
    (desk, handle)
}

/// Leaves the keys a and b behind letters, with two followers and one, and the tenant acme down, with one.
pub async fn with_blocked_keys() -> (Desk, Handle) {
    let desk = Desk::new(1).await;
    let records = [("a", "bad"), ("b", "bad"), ("a", "1"), ("c", "down"), ("b", "2"), ("a", "3"), ("d", "4")];
    desk.send(records.map(|(key, value)| Message::new(value).with_key(key))).await;
    let calls = desk.calls.clone();
    let pipeline = Pipeline::group(&desk.group).consume(&desk.topic, text()).for_each(async move |record| {
        let result = match record.as_str() {
            "bad" if record.redrives() == 0 => Err(Failure::permanent("no account")),
            "down" => Err(Failure::overloaded("busy").for_tenant("acme")),
            _ => Ok(()),
        };
        calls.note(&record, result)
    });
    let handle = desk.spawn(pipeline.keep_key_order()).await;
    desk.wait_committed(0, 7).await;
    (desk, handle)
}
