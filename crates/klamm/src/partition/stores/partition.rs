//! A partition with state, as its chores see it.

use klamm_client::partition::TopicPartition;

use crate::HoldReason;
use crate::assignment::Role;
use crate::commit::Checkpoints;
use crate::holds::Held;
use crate::partition::context::Context;
use crate::partition::feed::Feed;
use crate::state::{AnyShard, Stores};

pub(super) struct Partition<'a> {
    pub feeds: &'a [Feed<'a>],
    pub stores: &'a Stores,
    pub checkpoints: &'a Checkpoints,
}

/// One hold on each of several feeds. It lasts until this is dropped.
#[derive(Default)]
pub(super) struct HeldAll(Vec<Option<Held>>);

impl<'a> Partition<'a> {
    /// The feed of the source that names the changelogs.
    pub fn first(&self) -> &'a Feed<'a> {
        &self.feeds[0]
    }

    pub fn context(&self) -> &'a Context {
        self.first().context
    }

    pub fn sources(&self) -> impl Iterator<Item = &'a Feed<'a>> + use<'a> {
        self.feeds.iter().filter(|feed| feed.view.assigned().role == Role::Source)
    }

    /// This partition of a shard's changelog.
    pub fn changelog(&self, shard: &dyn AnyShard) -> TopicPartition {
        TopicPartition::new(shard.head().site.destination.name(), self.stores.setting.partition)
    }
}

impl HeldAll {
    /// As [`Holds::keep`](crate::holds::Holds::keep), on the same feeds each time.
    pub fn keep<'a>(
        &mut self,
        feeds: impl IntoIterator<Item = &'a Feed<'a>>,
        reason: HoldReason,
        effects: u8,
        detail: &str,
    ) {
        for (index, feed) in feeds.into_iter().enumerate() {
            self.0.resize_with(self.0.len().max(index + 1), || None);
            feed.holds.keep(&mut self.0[index], reason, effects, detail.to_owned(), None);
        }
    }

    pub fn end(&mut self) {
        self.0.clear();
    }
}
