//! Several calls at once, each key in order.

use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::attempts::{Attempts, Until};
use super::feed::Feed;
use super::key_window::KeyWindow;
use super::reader::{Read, Reader};
use super::turns::Turns;
use crate::commit::MAX_UNSETTLED;
use crate::holds::Closed;
use crate::input::Input;

/// Records read ahead for each call, so that a run of one key does not leave the other calls idle.
const READ_AHEAD: usize = 32;

pub(super) async fn run(feed: &Feed<'_>, reader: &mut Reader<'_>, calls: usize) -> Result<Infallible, Closed> {
    let mut window =
        KeyWindow::<Input>::new((calls * READ_AHEAD).min(if feed.has_state() { MAX_UNSETTLED } else { usize::MAX }));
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
                    feed.settler.expect(input.offset);
                    window.offer(input.offset, Turns::key(input.meta.raw().key), input);
                }
                Ok(Read::Passed) => window.pass(reader.position()),
                Ok(Read::Wanted) => reader.give_back(window.release()),
                Err(Closed) => is_closing = true,
            },
        }
        feed.settler.reach(window.first_unsettled().unwrap_or(reader.position()));
    }
}
