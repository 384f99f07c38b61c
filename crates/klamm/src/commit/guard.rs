//! Keeps state from being committed once its topics are no longer those that the pipeline started with.
//!
//! When a source gains partitions, its keys go to partitions that lack their state. No fetch shows that, so each commit
//! looks at the sources first.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_client::admin::topic_config;
use klamm_client::cluster::{Cluster, Topic};
use klamm_client::watch;
use klamm_dlq::stores::{check_policy, reset_command};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::Cut;

/// A commit goes by what is known if the brokers take longer to answer.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often the changelogs' `cleanup.policy` is read.
const POLICY_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct Guard {
    pub group: String,
    /// Otherwise its only store is that of blocked keys.
    pub has_steps_with_state: bool,
    pub watched: Mutex<Vec<Watched>>,
    /// Why state would be wrong, with the remedy.
    pub trouble: watch::Sender<Option<String>>,
}

/// The topics of one set of stores, as they were when the pipeline began to consume them.
#[derive(Default)]
pub(crate) struct Watched {
    /// The first one names the changelogs.
    pub sources: Vec<Arc<Topic>>,
    pub changelogs: Vec<Arc<Topic>>,
}

impl Guard {
    pub fn forget(&self, source: &str) {
        self.watched.lock().retain(|watched| *watched.sources[0].name != *source);
    }

    /// Asks the brokers about the sources of a commit, and says whether state may be committed.
    pub(super) async fn admits(&self, cluster: &Cluster, cuts: &[Cut]) -> bool {
        let committed: BTreeSet<_> = cuts.iter().flat_map(|cut| &cut.commits).map(|it| &it.partition.topic).collect();
        let mut sources = Vec::from_iter(self.watched.lock().iter().flat_map(|it| it.sources.clone()));
        sources.retain(|topic| committed.contains(&topic.name));
        let _ = timeout(PATIENCE, join_all(sources.iter().map(|topic| cluster.fresh_topic(&topic.name)))).await;
        if let Some(change) = self.change(cluster) {
            self.set(Some(change));
        }
        self.trouble.borrow().is_none()
    }

    /// It never returns.
    pub async fn keep_watching(&self, cluster: &Cluster) {
        let mut changes = cluster.changes();
        let mut policy = None;
        loop {
            let due = Instant::now() + POLICY_INTERVAL;
            while timeout_at(due, changes.changed()).await.is_ok_and(|changed| changed.is_ok()) {
                self.set(self.change(cluster).or(policy.clone()));
            }
            policy = None;
            let changelogs = Vec::from_iter(self.watched.lock().iter().flat_map(|it| it.changelogs.clone()));
            for changelog in changelogs {
                let config = topic_config(cluster, &changelog.name).await.unwrap_or_default();
                let found = config.get("cleanup.policy").and_then(|it| check_policy(cluster, &changelog.name, it));
                policy = policy.or(found.map(|finding| finding.to_string()));
            }
            self.set(self.change(cluster).or(policy.clone()));
        }
    }

    fn set(&self, trouble: Option<String>) {
        if *self.trouble.borrow() != trouble {
            self.trouble.send_replace(trouble);
        }
    }

    fn change(&self, cluster: &Cluster) -> Option<String> {
        let changed = |then: &Arc<Topic>, is_changelog: bool| match cluster.cached(&then.name) {
            None => is_changelog.then(|| format!("the changelog {} was deleted", then.name)),
            Some(now) if now.id != then.id => Some(format!("{} was deleted and made anew", then.name)),
            Some(now) => (now.partitions.len() != then.partitions.len() && !is_changelog).then(|| {
                let counts = format!("{} partitions, and had {}", now.partitions.len(), then.partitions.len());
                format!("{} has {counts}, so keys no longer go where their state is", then.name)
            }),
        };
        let watched = self.watched.lock();
        let sources = watched.iter().flat_map(|it| &it.sources).map(|topic| (topic, false));
        let mut all = sources.chain(watched.iter().flat_map(|it| &it.changelogs).map(|topic| (topic, true)));
        let change = all.find_map(|(then, is_changelog)| changed(then, is_changelog))?;
        if !self.has_steps_with_state {
            return Some(format!("{change}; restart the group, whose start names any topic that must be mended"));
        }
        let reset = reset_command(&watched[0].sources[0].name, &self.group, None);
        Some(format!("{change}; stop the group, and go on with empty stores after {reset}"))
    }
}
