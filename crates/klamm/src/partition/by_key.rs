//! Several calls at once, each key in order.

use std::convert::Infallible;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::attempts::{Attempts, Until};
use super::feed::Feed;
use super::key_window::KeyWindow;
use super::reader::{Read, Reader};
use crate::holds::Closed;
use crate::record::Input;

/// Records read ahead for each call, so that a run of one key does not leave the other calls idle.
const READ_AHEAD: usize = 32;

pub(super) async fn run(feed: &Feed<'_>, reader: &mut Reader<'_>, calls: usize) -> Result<Infallible, Closed> {
    let mut window = KeyWindow::<Input>::new(calls * READ_AHEAD);
    let mut running = FuturesUnordered::new();
    let mut spare = Vec::new();
    let mut is_closing = false;
    loop {
        while !is_closing
            && running.len() < calls
            && let Some((key, input)) = window.start()
        {
            let mut attempts = spare.pop().unwrap_or_else(|| Box::new(Attempts::new(feed, 1)));
            let offset = input.offset;
            attempts.key = key;
            attempts.push(input);
            running.push(async move { (attempts.run(Until::Settled, None).await, attempts, offset) });
        }
        if is_closing && (running.is_empty() || feed.view.outbox.is_void()) {
            return Err(Closed);
        }
        tokio::select! {
            biased;
            Some((settled, attempts, offset)) = running.next() => match settled {
                Ok(()) => {
                    window.settle(offset, attempts.key);
                    spare.push(attempts);
                }
                Err(Closed) => is_closing = true,
            },
            read = reader.next_or_wanted(window.has_room()), if !is_closing => match read {
                Ok(Read::Record(input)) => {
                    // Keys that collide only wait for each other.
                    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(input.meta.raw().key);
                    window.offer(input.offset, key, input);
                }
                Ok(Read::Passed) => window.pass(reader.position()),
                Ok(Read::Wanted) => reader.give_back(window.release()),
                Err(Closed) => is_closing = true,
            },
        }
        feed.settler.reach(window.first_unsettled().unwrap_or(reader.position()));
    }
}
