//! Writes a pipeline's status to the `metrics` facade. `docs/observability.md` lists the metrics.
//!
//! Labels come from closed sets, and none is a partition: a recorder cannot forget a series, so one for each partition
//! would outlive its tenure.

use std::collections::BTreeMap;

use klamm_dlq::{Reason, gauges};
use metrics::describe_histogram;

use super::series::{Recorded, Series};
use crate::commit::TRANSACTION_TIME;
use crate::steps::LATENCY;
use crate::{Counts, DeadLetterQueue, HoldReason, PartitionStatus, Status};

#[derive(Default)]
pub(crate) struct Publisher(Recorded<Published>);

/// What one recorder has been given.
struct Published {
    pipeline: Series,
    /// Every topic that it has had a feed on. Their gauges fall to zero when the feeds go.
    topics: BTreeMap<String, Series>,
    /// By source topic.
    queues: BTreeMap<String, Series>,
    /// By the name of their label, and its value.
    stores: BTreeMap<(&'static str, String), Series>,
}

impl Publisher {
    pub fn publish(&mut self, status: &Status) {
        self.0.write(|| Published::new(&status.group), |published| published.write(status));
    }
}

impl Published {
    fn new(group: &str) -> Self {
        describe_histogram!(LATENCY, "How long calls take. Those under 0.1 ms are sampled.");
        describe_histogram!(TRANSACTION_TIME, "How long transactions take, with the recovery after an abort.");
        Self {
            pipeline: Series::new(&[("group", group)]),
            topics: BTreeMap::new(),
            queues: BTreeMap::new(),
            stores: BTreeMap::new(),
        }
    }

    fn write(&mut self, status: &Status) {
        let group = ("group", status.group.as_str());
        write_pipeline(&mut self.pipeline, status);
        if let Some(state) = &status.state {
            let keys = ("klamm_store_keys", "Keys and open windows in this process's partitions.");
            let rows = ("klamm_table_rows", "Rows of a table.");
            for (label, metric, sizes) in [("store", keys, &state.stores), ("table", rows, &state.tables)] {
                for size in sizes {
                    let new = || Series::new(&[group, (label, &size.name)]);
                    self.stores.entry((label, size.name.clone())).or_insert_with(new).level(
                        metric,
                        None,
                        size.keys as f64,
                    );
                }
            }
        }

        // A status lists feeds in the order of their topics.
        let by_topic = status.partitions.chunk_by(|one, next| one.topic == next.topic);
        let feeds: BTreeMap<&str, _> = by_topic.map(|feeds| (feeds[0].topic.as_str(), feeds)).collect();
        for topic in status.topics.keys().map(String::as_str).chain(feeds.keys().copied()) {
            if !self.topics.contains_key(topic) {
                self.topics.insert(topic.to_owned(), Series::new(&[group, ("topic", topic)]));
            }
        }
        for (topic, series) in &mut self.topics {
            if let Some(counts) = status.topics.get(topic) {
                write_counts(series, counts);
            }
            write_feeds(series, feeds.get(topic.as_str()).copied().unwrap_or_default());
        }

        // Another member counts these now. A recorder cannot forget them, and zero upsets neither a sum nor a maximum.
        let is_counted = |source: &String| status.dead_letter_queues.iter().any(|queue| queue.source == *source);
        for (_, mut series) in self.queues.extract_if(.., |source, _| !is_counted(source)) {
            [gauges::PENDING, gauges::OLDEST_AGE, gauges::STORED]
                .into_iter()
                .for_each(|gauge| series.level(gauge, None, 0.0));
        }
        for queue in &status.dead_letter_queues {
            let labels = [group, ("topic", queue.source.as_str()), ("dlq", queue.topic.as_str())];
            write_queue(self.queues.entry(queue.source.clone()).or_insert_with(|| Series::new(&labels)), queue);
        }
    }
}

fn write_pipeline(series: &mut Series, status: &Status) {
    series.total(("klamm_rebalances_total", "Rebalances, the first join included."), None, status.rebalances);
    series.total(("klamm_commit_failures_total", "Commits that failed."), None, status.commit_failures);
    for (outcome, count) in
        status.transactions.iter().flat_map(|it| [("committed", it.committed), ("aborted", it.aborted)])
    {
        series.total(
            ("klamm_transactions_total", "Transactions, by how they ended."),
            Some(("outcome", outcome)),
            count,
        );
    }
    for (&outcome, &count) in &status.registry_lookups {
        let metric = ("klamm_registry_lookups_total", "Requests to the schema registry.");
        series.total(metric, Some(("outcome", outcome)), count);
    }
    if let Some(state) = &status.state {
        series.level(
            ("klamm_state_bytes", "An estimate of the memory of stores and tables."),
            None,
            state.bytes as f64,
        );
        series.level(("klamm_state_limit_bytes", "klamm.state.bytes."), None, state.limit as f64);
    }
    if let Some(blocked) = &status.blocked {
        for (cause, keys) in &blocked.causes {
            series.level(
                ("klamm_blocked_keys", "Keys whose records wait, by the cause."),
                Some(("cause", cause)),
                *keys as f64,
            );
        }
        series.level(("klamm_waiting_records", "Records that wait for their keys."), None, blocked.followers as f64);
        let longest = blocked.oldest.first().map_or(0.0, |key| key.duration.as_secs_f64());
        series.level(("klamm_longest_block_seconds", "How long the oldest blocked key has been so."), None, longest);
    }
    let help = "Topics that match the pattern and cannot be consumed.";
    series.level(("klamm_unread_topics", help), None, status.unread_topics.len() as f64);
    let concurrency = status.concurrency_limit.map_or(f64::INFINITY, f64::from);
    series.level(("klamm_throttle_concurrency_limit", "The throttle's limit on calls at once."), None, concurrency);
    let rate = status.rate_limit.unwrap_or(f64::INFINITY);
    series.level(("klamm_throttle_rate_limit", "The throttle's limit on calls a second."), None, rate);
    series.level(("klamm_buffered_bytes", "Bytes in use of klamm.buffer.bytes."), None, status.buffered_bytes as f64);
    series.level(("klamm_live", "0 once the pipeline is stuck or has failed."), None, u8::from(status.live).into());
}

fn write_counts(series: &mut Series, counts: &Counts) {
    let &Counts { handled, dropped, parked, deferred, expired, .. } = counts;
    let outcomes = [
        ("handled", handled),
        ("dropped", dropped),
        ("parked", parked),
        ("deferred", deferred),
        ("dead-letter", counts.dead_lettered()),
    ];
    for (outcome, count) in outcomes {
        series.total(("klamm_records_total", "Records, by what became of them."), Some(("outcome", outcome)), count);
    }
    for reason in Reason::ALL.iter().map(|reason| reason.as_str()) {
        let count = counts.dead_letters.get(reason).copied().unwrap_or(0);
        series.total(("klamm_dead_letters_total", "Dead letters, by reason."), Some(("reason", reason)), count);
    }
    for reason in HoldReason::ALL {
        let (label, count) = (Some(("reason", reason.label())), counts.holds.get(&reason).copied().unwrap_or(0));
        series.total(("klamm_holds_total", "Times a partition was paused or held."), label, count);
    }
    series.total(("klamm_expired_records_total", "Offsets that retention took before they were read."), None, expired);
}

fn write_feeds(series: &mut Series, feeds: &[PartitionStatus]) {
    series.level(("klamm_assigned_partitions", "Partitions that this process reads."), None, feeds.len() as f64);
    let lag: u64 = feeds.iter().filter_map(|feed| feed.lag).sum();
    series.level(("klamm_lag_records", "Offsets not yet settled, over this process's partitions."), None, lag as f64);
    let margin = feeds.iter().filter(|feed| feed.lag > Some(0)).filter_map(|feed| feed.retention_margin).min();
    let help = "The least distance to the start of the log among partitions with lag.";
    series.level(("klamm_retention_margin_records", help), None, margin.map_or(f64::INFINITY, |it| it as f64));

    let held: Vec<_> = feeds.iter().filter(|feed| !feed.holds.is_empty()).collect();
    let asked = held.iter().flat_map(|feed| &feed.holds).filter_map(|hold| hold.retry_after).max();
    let help = "What is left of the longest wait that the downstream asked for.";
    series.level(("klamm_retry_after_seconds", help), None, asked.unwrap_or_default().as_secs_f64());
    for reason in HoldReason::ALL {
        let oldest = held.iter().filter_map(|feed| feed.holds.iter().find(|hold| hold.reason == reason));
        let (count, longest) =
            oldest.fold((0u32, 0f64), |(count, longest), hold| (count + 1, longest.max(hold.duration.as_secs_f64())));
        let label = Some(("reason", reason.label()));
        series.level(("klamm_held_partitions", "Partitions that are paused or held."), label, count.into());
        series.level(("klamm_longest_hold_seconds", "How long the oldest pause or hold has lasted."), label, longest);
    }
}

fn write_queue(series: &mut Series, queue: &DeadLetterQueue) {
    let age = queue.oldest_age.unwrap_or_default().as_secs_f64();
    series.level(gauges::PENDING, None, queue.pending.map_or(f64::NAN, |count| count as f64));
    series.level(gauges::OLDEST_AGE, None, queue.pending.map_or(f64::NAN, |_| age));
    series.level(gauges::STORED, None, queue.stored.map_or(f64::NAN, |count| count as f64));
    series.level(gauges::RETENTION, None, queue.retention.map_or(f64::INFINITY, |time| time.as_secs_f64()));
}

#[cfg(all(test, feature = "serve-metrics"))]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    fn handled(handled: u64) -> Status {
        let counts = Counts { handled, ..Counts::default() };
        Status {
            group: "g".to_owned(),
            live: true,
            ready: true,
            topics: [("t".to_owned(), counts.clone())].into(),
            counts,
            unread_topics: BTreeMap::new(),
            partitions: Vec::new(),
            dead_letter_queues: Vec::new(),
            rebalances: 1,
            commit_failures: 0,
            transactions: None,
            state: None,
            blocked: None,
            registry_lookups: BTreeMap::new(),
            buffered_bytes: 0,
            concurrency_limit: None,
            rate_limit: None,
        }
    }

    #[test]
    fn a_recorder_that_comes_late_gets_every_total_once() {
        let (mut publisher, recorder) = (Publisher::default(), PrometheusBuilder::new().build_recorder());
        publisher.publish(&handled(3));
        for total in [5, 5, 8] {
            metrics::with_local_recorder(&recorder, || publisher.publish(&handled(total)));
        }
        let text = recorder.handle().render();
        let lines = [
            "# HELP klamm_records_total Records, by what became of them.",
            r#"klamm_records_total{group="g",topic="t",outcome="handled"} 8"#,
            r#"klamm_rebalances_total{group="g"} 1"#,
            r#"klamm_live{group="g"} 1"#,
        ];
        for wanted in lines {
            assert!(text.lines().any(|line| line == wanted), "no {wanted} in {text}");
        }
    }
}
