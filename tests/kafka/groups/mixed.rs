//! klamm and Java consumers in one group.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::SyncGroupRequest;
use klamm::Handle;
use support::{Action, Api, Observer, eventually, within};
use tokio::time::sleep;

use crate::crew::{Crew, Protocol, SHORT_SESSION, is_to_coordinator, stop};
use crate::java::Java;

const PARTITIONS: i32 = 5;
const BRISK: &str = "heartbeat.interval.ms=300";
const STICKY: &str = "partition.assignment.strategy=org.apache.kafka.clients.consumer.CooperativeStickyAssignor";
const RANGE: &str = "partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor";
const ROUND_ROBIN: &str = "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor";

/// Who joins first, and so leads a classic group.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Java,
    Klamm,
}

struct Pair {
    crew: Crew,
    java: Java,
    klamm: Handle,
}

impl Pair {
    /// Returns once the two share the partitions evenly.
    async fn start(crew: Crew, first: First, java: &[&str], klamm: &[(&str, &str)]) -> Self {
        let (java, klamm) = join_both(&crew, first, java, klamm).await;
        Self { crew, java, klamm }
    }

    async fn balanced(&self) {
        balanced(&self.crew, &self.java, &self.klamm).await;
    }

    /// Writes more, and checks that every record so far was read exactly once.
    async fn share_work(&self, sent: i64) {
        self.crew.send(3).await;
        self.crew.committed(sent + 3).await;
        let read = |partition| {
            let report = self.java.report();
            let by_java = report.records.iter().filter(|it| it.0 == partition).map(|it| it.1);
            let mut offsets: Vec<_> = by_java.chain(self.crew.handled(partition)).collect();
            offsets.sort();
            offsets
        };
        eventually("Java's output", async || (0..PARTITIONS).all(|it| read(it).len() as i64 >= sent + 3)).await;
        (0..PARTITIONS).for_each(|it| assert_eq!(read(it), Vec::from_iter(0..sent + 3), "partition {it}"));
    }

    async fn stop(mut self) {
        self.java.stop().await;
        stop([self.klamm]).await;
    }
}

async fn join_both(crew: &Crew, first: First, java: &[&str], klamm: &[(&str, &str)]) -> (Java, Handle) {
    let (java, klamm) = if first == First::Java {
        let java = Java::start(crew, java).await;
        eventually("Java to own everything", async || java.owned().len() == PARTITIONS as usize).await;
        (java, crew.start("klamm", klamm).await)
    } else {
        let klamm = crew.start("klamm", klamm).await;
        crew.balanced(&[&klamm]).await;
        (Java::start(crew, java).await, klamm)
    };
    balanced(crew, &java, &klamm).await;
    (java, klamm)
}

async fn balanced(crew: &Crew, java: &Java, klamm: &Handle) {
    eventually("an even share for Java and klamm", async || {
        let (java, klamm) = (java.owned(), crew.owned(klamm));
        java.is_disjoint(&klamm) && matches!((java.len(), klamm.len()), (2, 3) | (3, 2))
    })
    .await;
}

fn has_led_two(log: &Observer) -> bool {
    log.count(|request| request.decode::<SyncGroupRequest>().is_some_and(|sync| sync.assignments.len() == 2)) > 0
}

/// Records flow while the second member joins. Then the first leaves. Returns the partitions that Java had meanwhile.
async fn roll_over(protocol: Protocol, first: First, java: &[&str], klamm: &[(&str, &str)]) -> BTreeSet<i32> {
    let crew = Crew::new(protocol, PARTITIONS).await;
    let log = crew.kafka.observe();
    let joins = join_both(&crew, first, java, klamm);
    let (sent, (java, klamm)) = crew.with_traffic(Duration::from_millis(100), joins).await;
    let mut pair = Pair { crew, java, klamm };
    pair.share_work(sent).await;
    assert_eq!(has_led_two(&log), protocol == Protocol::Classic && first == First::Klamm);
    let share = pair.java.owned();

    if first == First::Java {
        pair.java.stop().await;
        pair.share_work(sent + 3).await;
        stop([pair.klamm]).await;
    } else {
        stop([pair.klamm.clone()]).await;
        pair.share_work(sent + 3).await;
        pair.java.stop().await;
    }
    share
}

async fn classic(first: First, java: &str, klamm: &str) -> BTreeSet<i32> {
    roll_over(Protocol::Classic, first, &[BRISK, java], &[("partition.assignment.strategy", klamm)]).await
}

#[tokio::test]
async fn cooperative_sticky_with_java_leading() {
    assert_eq!(classic(First::Java, STICKY, "cooperative-sticky").await.len(), 3);
}

#[tokio::test]
async fn cooperative_sticky_with_klamm_leading() {
    assert_eq!(classic(First::Klamm, STICKY, "cooperative-sticky").await.len(), 2);
}

#[tokio::test]
async fn range_gives_the_same_shares_whichever_side_leads() {
    let shares = tokio::join!(classic(First::Java, RANGE, "range"), classic(First::Klamm, RANGE, "range"));
    assert_eq!(shares, ([0, 1, 2].into(), [0, 1, 2].into()));
}

#[tokio::test]
async fn round_robin_gives_the_same_shares_whichever_side_leads() {
    let led_by = |first| classic(first, ROUND_ROBIN, "roundrobin");
    assert_eq!(tokio::join!(led_by(First::Java), led_by(First::Klamm)), ([0, 2, 4].into(), [0, 2, 4].into()));
}

#[tokio::test]
async fn klamm_with_its_defaults_takes_over_from_java_with_its_defaults() {
    roll_over(Protocol::Classic, First::Java, &[BRISK], &[]).await;
}

#[tokio::test]
async fn kip848_is_shared_with_java_whichever_joins_first() {
    let begun_by = |first| roll_over(Protocol::Kip848, first, &["group.protocol=consumer"], &[]);
    tokio::join!(begun_by(First::Java), begun_by(First::Klamm));
}

#[tokio::test]
async fn a_classic_member_works_in_a_kip848_group() {
    roll_over(Protocol::Classic, First::Java, &["group.protocol=consumer"], &[]).await;
}

#[tokio::test]
async fn a_java_member_that_has_only_range_moves_a_cooperative_group_to_it() {
    let crew = Crew::new(Protocol::Classic, PARTITIONS).await;
    let pair = Pair::start(crew, First::Klamm, &[BRISK, RANGE], &[]).await;
    assert_eq!(pair.java.owned(), [0, 1, 2].into());
    pair.share_work(0).await;
    pair.stop().await;
}

#[tokio::test]
async fn java_that_was_frozen_past_its_session_shares_no_partition_with_its_leader() {
    let crew = Crew::new(Protocol::Classic, PARTITIONS).await;
    let pair = Pair::start(crew, First::Klamm, &[BRISK, STICKY, "session.timeout.ms=6000"], &[]).await;
    pair.java.signal("STOP").await;
    pair.crew.balanced(&[&pair.klamm]).await;
    pair.java.signal("CONT").await;
    pair.balanced().await;
    assert!(pair.java.report().lost >= 2);
    pair.share_work(0).await;
    pair.stop().await;
}

#[tokio::test]
async fn klamm_that_was_cut_off_past_its_session_shares_no_partition_with_its_java_leader() {
    let crew = Crew::new(Protocol::Classic, PARTITIONS).await;
    let pair = Pair::start(crew, First::Java, &[BRISK, STICKY], &[SHORT_SESSION]).await;
    let cut = pair.crew.kafka.intercept(|request| {
        let is_cut = is_to_coordinator(request, "klamm") && request.api() != Api::FindCoordinator;
        if is_cut { Action::DropRequest } else { Action::Pass }
    });
    eventually("Java to own everything", async || pair.java.owned().len() == PARTITIONS as usize).await;
    pair.share_work(0).await;
    assert!(pair.crew.calls().is_empty());
    drop(cut);
    pair.crew.kafka.cut_connections();
    pair.balanced().await;
    pair.share_work(3).await;
    pair.stop().await;
}

/// Under range, Java would give up everything in any rebalance.
#[tokio::test]
async fn a_static_leader_restarts_unnoticed_by_java() {
    let properties = [("partition.assignment.strategy", "range"), ("group.instance.id", "klamm-1")];
    let crew = Crew::new(Protocol::Classic, PARTITIONS).await;
    let mut pair = Pair::start(crew, First::Klamm, &[BRISK, RANGE], &properties).await;
    // Java puts static members first too.
    assert_eq!(pair.crew.owned(&pair.klamm), [0, 1, 2].into());
    stop([pair.klamm.clone()]).await;
    pair.klamm = pair.crew.start("klamm", &properties).await;
    pair.share_work(0).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(pair.java.owned(), [3, 4].into());
    assert_eq!(pair.java.report().revoked, 0);
    pair.stop().await;
}

#[tokio::test]
async fn java_with_the_same_instance_id_fences_klamm_and_takes_its_partitions() {
    let crew = Crew::new(Protocol::Classic, PARTITIONS).await;
    let klamm = crew.start("klamm", &[("group.instance.id", "twin")]).await;
    crew.balanced(&[&klamm]).await;
    let java = Java::start(&crew, &[BRISK, STICKY, "group.instance.id=twin"]).await;
    let error = within("klamm to stop", klamm.join()).await.unwrap_err().to_string();
    assert!(error.contains("group.instance.id=twin"), "{error}");
    let mut pair = Pair { crew, java, klamm };
    pair.share_work(0).await;
    assert!(pair.crew.calls().is_empty());
    pair.java.stop().await;
}
