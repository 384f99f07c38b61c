//! The depth of every DLQ, under the names and labels that a pipeline gives its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use klamm_dlq::gauges;
use metrics::{Label, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::index::Backlog;
use super::indexer::Status;
use super::state::Console;
use super::system::now_ms;

pub async fn scrape(State(console): State<Arc<Console>>) -> impl IntoResponse {
    // A recorder for each scrape, so that a DLQ's series end when it is deleted.
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        console.queues.all().iter().for_each(|(dlq, indexer)| record(dlq, &indexer.status()));
    });
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder.handle().render())
}

fn record(dlq: &str, status: &Status) {
    let level = |(name, help): (&'static str, &'static str), labels: &[(&'static str, &str)], value: f64| {
        describe_gauge!(name, help);
        let labels: Vec<_> = labels.iter().map(|(name, value)| Label::new(*name, value.to_string())).collect();
        gauge!(name, labels).set(value);
    };
    let is_up = u8::from(status.index.is_some() && status.fault.is_none()).into();
    let up = ("klamm_console_dlq_up", "Whether the console's last reading of the queue succeeded.");
    level(up, &[("dlq", dlq)], is_up);
    let Some(index) = &status.index else { return };

    let mut series = BTreeMap::<_, Backlog>::new();
    for (source, backlog) in index.sources.iter().zip(&index.glance.pending) {
        let sum = series.entry((source.group.as_str(), source.topic.as_str())).or_default();
        *sum = sum.and(*backlog);
    }
    // What a full index has not read counts as pending, so that an alert errs on the safe side.
    if series.is_empty() || status.unread > 0 {
        series.entry(("", "")).or_default().count += status.unread;
    }
    for ((group, topic), Backlog { count, oldest }) in series {
        let labels = [("dlq", dlq), ("group", group), ("topic", topic)];
        let age = oldest.map_or(0, |oldest| (now_ms() - oldest).max(0)) as f64 / 1000.0;
        let retention = status.retention.map_or(f64::INFINITY, |time| time.as_secs_f64());
        level(gauges::PENDING, &labels, count as f64);
        level(gauges::OLDEST_AGE, &labels, age);
        level(gauges::STORED, &labels, index.dlq.offsets() as f64);
        level(gauges::RETENTION, &labels, retention);
    }
}
