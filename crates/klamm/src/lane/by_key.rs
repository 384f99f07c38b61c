//! Several calls at once, each key in order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::in_order::settle;
use super::key_window::KeyWindow;
use super::reader::{Read, Reader};
use super::{Exit, Input, Lane};

/// Records read ahead for each call, so that a run of one key does not leave the other calls idle.
const READ_AHEAD: usize = 32;

pub(super) async fn run(lane: &Lane, reader: &mut Reader<'_>, calls: usize) -> Exit {
    let mut window = KeyWindow::<Input>::new(calls * READ_AHEAD);
    let (mut running, mut spare_runners) = (FuturesUnordered::new(), Vec::new());
    let mut is_closing = false;
    loop {
        while !is_closing
            && running.len() < calls
            && let Some((key, mut input)) = window.start()
        {
            let mut runner = spare_runners.pop().unwrap_or_else(|| lane.runner());
            running.push(async move { (settle(lane, &mut runner, &mut input, None).await, runner, input.offset, key) });
        }
        if is_closing && running.is_empty() {
            return Exit::Closed;
        }
        tokio::select! {
            biased;
            Some((settled, runner, offset, key)) = running.next() => {
                spare_runners.push(runner);
                match settled {
                    Ok(()) => window.settle(offset, key),
                    Err(_) => is_closing = true,
                }
            }
            read = reader.next_or_wanted(window.has_room()), if !is_closing => match read {
                Ok(Read::Record(input)) => {
                    // Keys that collide only wait for each other.
                    let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(input.meta.raw().key);
                    window.offer(input.offset, key, input);
                }
                Ok(Read::Passed) => window.pass(reader.position()),
                Ok(Read::Wanted) => reader.give_back(window.release()),
                Err(Exit::Closed) => is_closing = true,
                Err(exit) => return exit,
            },
        }
        lane.progress.pass(window.first_unsettled().unwrap_or(reader.position()));
    }
}
