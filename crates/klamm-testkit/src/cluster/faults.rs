//! Makes things go wrong.

use super::Cluster;
use crate::{Action, Observer, Request, Restriction, Rule};

impl Cluster {
    /// Asks `rule` what to do with each request, for as long as the result is kept. Earlier rules are asked first.
    ///
    /// ```
    /// use klamm_testkit::{Action, Api, Cluster};
    ///
    /// let cluster = Cluster::simulated(1);
    /// let no_commits = cluster.intercept(|request| match request.api() {
    ///     Api::OffsetCommit => Action::Cut,
    ///     _ => Action::Pass,
    /// });
    /// drop(no_commits);
    /// ```
    pub fn intercept(&self, rule: impl FnMut(&Request) -> Action + Send + 'static) -> Rule {
        self.brokers.interceptor.intercept(rule)
    }

    /// Records each request, for as long as the result is kept.
    pub fn observe(&self) -> Observer {
        self.brokers.interceptor.observe()
    }

    /// Makes the brokers refuse what a hosted service would, from now on.
    pub fn restrict(&self, restriction: Restriction) {
        self.brokers.restrictions.add(restriction);
    }

    /// Closes every open connection to a broker.
    pub fn cut_connections(&self) {
        self.brokers.interceptor.cut_connections();
    }

    /// Stops or restarts a broker, with no loss of data. What it leads has no leader meanwhile, unless
    /// [`move_leader`](Self::move_leader) gives it another.
    pub fn set_broker_up(&self, broker: i32, up: bool) {
        self.brokers.interceptor.set_reachable(broker, up);
    }

    /// Elects `broker`, counted from 1, as a partition's leader in a new epoch.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        assert!((1..=self.brokers.count()).contains(&broker), "there is no broker {broker}");
        self.change_topic(topic, |topic| Ok(topic.log(partition).map(|log| log.elect(broker))?))
    }

    /// Loses a partition's records from the batch that holds `offset` on, as an unclean election does.
    #[track_caller]
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) {
        self.change_topic(topic, |topic| Ok(topic.log(partition).map(|log| log.truncate(offset))?))
    }

    /// Loses a partition's records before `offset`, as retention does.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        self.change_topic(topic, |topic| Ok(topic.log(partition)?.delete_records(offset)?));
    }
}
