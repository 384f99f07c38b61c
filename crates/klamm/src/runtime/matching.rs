//! Keeps a pipeline's sources equal to the topics that match its pattern.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::config::OffsetReset;
use klamm_client::group::{self, Member};
use klamm_client::produce::Producer;
use klamm_client::watch;
use tokio::time::sleep;

use super::changelogs;
use super::preparing::prepare;
use crate::assignment::{Consumed, SourceTopic};
use crate::matcher::Matcher;
use crate::partition::Changelogs;
use crate::spec::Spec;
use crate::{Error, last_resort};

/// So many topics are made ready at once.
const AT_ONCE: usize = 8;

pub(super) struct Matching<'a> {
    pub cluster: &'a Cluster,
    pub producer: &'a Producer,
    pub spec: &'a Spec,
    pub matcher: &'a Matcher,
    pub changelogs: &'a Changelogs,
    pub consumed: &'a watch::Sender<Consumed>,
}

impl Matching<'_> {
    /// A topic that cannot be consumed stops the start only if no other can be.
    pub async fn start(&self, listed: &[Arc<Topic>]) -> Result<(), Error> {
        let group = &self.spec.source.group;
        let mut is_known = false;
        if self.cluster.settings().offset_reset == OffsetReset::Latest {
            is_known = group::all_offsets(self.cluster, group).await?.keys().any(|it| self.matcher.matches(&it.topic));
        }
        let failure = self.add_new(listed, is_known).await;
        match (self.consumed.borrow().sources.is_empty(), failure) {
            (true, Some(failure)) => return Err(failure),
            (true, None) => tracing::warn!(group, pattern = self.spec.source.pattern, "no topic matches yet"),
            (false, _) => {}
        }
        Ok(())
    }

    /// It never returns.
    pub async fn keep_up(&self, member: &Member) {
        loop {
            sleep(self.cluster.settings().metadata_max_age).await;
            let Ok(listed) = self.cluster.all_topics().await else { continue };
            let before = self.names();
            self.add_new(&listed, true).await;
            self.drop_deleted(&listed).await;
            if self.names() != before {
                member.subscribe(self.names()).await;
            }
        }
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.consumed.borrow().sources.keys().cloned().collect()
    }

    /// With `are_later`, they came after the group did, so that all their records are its to handle.
    async fn add_new(&self, listed: &[Arc<Topic>], are_later: bool) -> Option<Error> {
        let group = &self.spec.source.group;
        let is_new = |name: &Arc<str>| self.matcher.matches(name) && !self.consumed.borrow().sources.contains_key(name);
        let new = Vec::from_iter(listed.iter().map(|topic| topic.name.clone()).filter(is_new));
        let mut unread = BTreeMap::new();
        let mut failure = None;
        for names in new.chunks(AT_ONCE) {
            let sources = join_all(Vec::from_iter(names.iter().map(|name| self.prepare(listed, name)))).await;
            for (name, source) in names.iter().zip(sources) {
                match source {
                    Ok(mut source) => {
                        tracing::info!(group, topic = %name, "a topic matches the pattern");
                        source.first_added = if are_later { 0 } else { source.first_added };
                        self.consumed.send_modify(|it| drop(it.sources.insert(name.clone(), Arc::new(source))));
                    }
                    Err(error) => {
                        self.report(name, &error);
                        unread.insert(name.to_string(), error.to_string());
                        failure.get_or_insert(error);
                    }
                }
            }
        }
        if self.consumed.borrow().unread != unread {
            self.consumed.send_modify(|consumed| consumed.unread = unread);
        }
        failure
    }

    async fn prepare(&self, listed: &[Arc<Topic>], name: &str) -> Result<SourceTopic, Error> {
        let Self { cluster, producer, spec, .. } = *self;
        if !spec.has_blocked_store() && changelogs::has_blocked_store(listed, name, &spec.source.group) {
            return Err(Error::config("the group may have blocked keys there; a restart releases them"));
        }
        let source = prepare(cluster, producer, spec, listed, spec.sides_of(name)?).await?;
        changelogs::add(cluster, producer, spec, vec![&source.topics], self.changelogs).await?;
        Ok(source)
    }

    fn report(&self, topic: &str, error: &Error) {
        if !self.consumed.borrow().unread.contains_key(topic) {
            tracing::error!(group = self.spec.source.group, topic, %error, "a topic matches, and cannot be consumed");
            if !self.cluster.env().is_simulated() {
                last_resort::report(format_args!("{topic} matches, and cannot be consumed: {:?}", error.to_string()));
            }
        }
    }

    /// A topic that an ACL has hidden is missing from the list too. It stays, so that its partitions show a hold.
    async fn drop_deleted(&self, listed: &[Arc<Topic>]) {
        for name in self.names() {
            if listed.binary_search_by(|topic| topic.name.cmp(&name)).is_err()
                && self.cluster.fresh_topic(&name).await.is_err_and(|error| error.is_unknown_topic())
            {
                tracing::info!(group = self.spec.source.group, topic = %name, "a topic of the pattern was deleted");
                self.consumed.send_modify(|consumed| drop(consumed.sources.remove(&name)));
                self.changelogs.forget(&name);
            }
        }
    }
}
