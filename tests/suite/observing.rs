//! Metrics and health, as `serve_metrics` gives them.

use std::collections::BTreeSet;
use std::time::Duration;

use klamm::prelude::*;
use klamm::{ErrorKind, HoldReason};
use klamm_client::admin;
use klamm_client::partition::TopicPartition;
use klamm_dlq::Reason;
use support::{Downstream, Job, Message, Scraper, eventually};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn records_and_dead_letters_are_counted_by_outcome_and_reason() {
    let job = Job::new(1).await;
    job.send([job.good(0), job.garbage(), job.negative(), job.garbage(), job.good(1), job.good(2)]).await;
    let pipeline = job.flow().filter(|payment| payment.id != "p-2").for_each(async |_| Ok(()));
    let (handle, scraper) = Scraper::spawn(&job, pipeline).await;
    job.wait_committed(0, 6).await;

    let metrics = scraper.metrics().await;
    let outcomes =
        ["handled", "dropped", "dead-letter"].map(|it| metrics.get("klamm_records_total", &[("outcome", it)]));
    assert_eq!(outcomes, [2.0, 1.0, 3.0]);
    for reason in Reason::ALL {
        let expected =
            [(Reason::Undecodable, 2.0), (Reason::Rejected, 1.0)].iter().find(|it| it.0 == *reason).map(|it| it.1);
        let labels = [("topic", job.topic.as_str()), ("reason", reason.as_str())];
        assert_eq!(metrics.get("klamm_dead_letters_total", &labels), expected.unwrap_or(0.0), "{reason}");
    }
    assert_eq!(metrics.get("klamm_registry_lookups_total", &[("outcome", "found")]), 1.0);
    assert_eq!(metrics.get("klamm_rebalances_total", &[]), 1.0);
    assert!(metrics.get("klamm_handler_duration_seconds_count", &[]) >= 1.0);

    let letters = job.dead_letters().await;
    let ids: Vec<_> = letters.iter().map(|letter| letter.header("dlq.schema.id").is_some()).collect();
    assert_eq!(ids, [false, true, false], "a rejected record's schema is known too");

    let (code, body) = scraper.get("/status").await;
    let status: serde_json::Value = serde_json::from_str(&body).unwrap();
    assert_eq!((code, &status["pipelines"][0]["counts"]["dead_letters"]["undecodable"]), (200, &2.into()));
    handle.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pending_dead_letters_are_right_after_a_restart() {
    let job = Job::new(2).await;
    let before = jiff::Timestamp::now();
    job.send([job.garbage(), job.garbage().on(1), job.negative().on(1)]).await;
    let first = job.start().await;
    job.kafka.wait_for(&job.dlq, 3).await;
    first.shutdown().await.unwrap();

    let (handle, scraper) = Scraper::spawn(&job, job.pipeline(|_| Ok(()))).await;
    let dlq = [("dlq", job.dlq.as_str()), ("topic", job.topic.as_str())];
    scraper.wait_for("klamm_dead_letters_pending", &dlq, 3.0).await;
    let metrics = scraper.metrics().await;
    let age = metrics.get("klamm_dead_letters_oldest_age_seconds", &dlq);
    assert!(age > 0.0 && age <= jiff::Timestamp::now().duration_since(before).as_secs_f64() + 0.002, "{age}");
    assert_eq!(metrics.get("klamm_dead_letters_retention_seconds", &dlq), f64::INFINITY);
    assert_eq!(metrics.get("klamm_dead_letters_stored", &dlq), 3.0);

    job.send([job.garbage()]).await;
    scraper.wait_for("klamm_dead_letters_pending", &dlq, 4.0).await;
    assert_eq!(handle.status().dead_letter_queues[0].pending, Some(4));
    handle.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_paused_partition_is_live_and_shows_its_true_lag_and_its_distance_to_the_log_start() {
    let (job, downstream) = (Job::new(1).await, Downstream::overloaded());
    job.send_good(0, 0..20).await;
    let called = downstream.clone();
    let pipeline = job.pipeline(move |payment| if payment.offset() < 10 { Ok(()) } else { called.call() });
    let (handle, scraper) = Scraper::spawn(&job, pipeline).await;
    job.wait_held(&handle, 0, HoldReason::Overload).await;

    let topic = [("topic", job.topic.as_str())];
    scraper.wait_for("klamm_lag_records", &topic, 10.0).await;
    scraper.wait_for("klamm_retention_margin_records", &topic, 10.0).await;
    job.send_good(0, 20..50).await;
    admin::delete_records(job.kafka.client(), &TopicPartition::new(job.topic.as_str(), 0), 7).await.unwrap();
    scraper.wait_for("klamm_lag_records", &topic, 40.0).await;
    scraper.wait_for("klamm_retention_margin_records", &topic, 3.0).await;

    let (metrics, overload) = (scraper.metrics().await, [topic[0], ("reason", "overload")]);
    assert_eq!(metrics.get("klamm_held_partitions", &overload), 1.0);
    assert!(metrics.get("klamm_holds_total", &overload) >= 1.0);
    assert!(metrics.get("klamm_longest_hold_seconds", &overload) > 0.0);
    assert_eq!([scraper.get("/healthz").await.0, scraper.get("/readyz").await.0], [200, 200]);

    downstream.recover();
    scraper.wait_for("klamm_lag_records", &topic, 0.0).await;
    scraper.wait_for("klamm_held_partitions", &overload, 0.0).await;
    handle.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn series_do_not_pile_up_over_rebalances_errors_and_schema_ids() {
    let job = Job::new(2).await;
    job.send([job.good(0), job.good(1).on(1)]).await;
    let pipeline = || {
        let refusing = job.pipeline(|payment| Err(Failure::permanent(format!("no account for {}", payment.id))));
        refusing.max_dead_letters(usize::MAX, std::time::Duration::ZERO)
    };
    let (handle, scraper) = Scraper::spawn(&job, pipeline()).await;
    scraper.wait_for("klamm_dead_letters_pending", &[], 2.0).await;
    let before: BTreeSet<String> = scraper.metrics().await.series().collect();

    job.send_good(0, 0..2000).await;
    // A negative id needs no lookup, so each is condemned at once.
    job.send((1..=2000).map(|id: i32| Message::new([&[0][..], &(-id).to_be_bytes()].concat()).on(1))).await;
    job.wait_committed(0, 2001).await;
    job.wait_committed(1, 2001).await;
    for _ in 0..3 {
        let other = job.spawn(pipeline()).await;
        eventually("the group to share", async || job.owned(&other) == 1).await;
        other.shutdown().await.unwrap();
        eventually("the partition to return", async || job.owned(&handle) == 2).await;
    }

    let metrics = scraper.metrics().await;
    assert_eq!(metrics.series().collect::<BTreeSet<_>>(), before);
    assert_eq!(metrics.get("klamm_records_total", &[("outcome", "dead-letter")]), 4002.0);
    handle.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stuck_handler_fails_both_checks() {
    let job = Job::new(1).await;
    job.send([job.good(0)]).await;
    let (release, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = parking_lot::Mutex::new(blocked);
    let pipeline = job.pipeline(move |_| {
        tokio::task::block_in_place(|| blocked.lock().recv().unwrap_or(()));
        Ok(())
    });
    let (handle, scraper) = Scraper::spawn(&job, pipeline.timeout(Duration::from_millis(100))).await;

    eventually("liveness to fail", async || scraper.get("/healthz").await.0 == 503).await;
    assert_eq!(scraper.get("/readyz").await.0, 503);
    assert_eq!(scraper.metrics().await.get("klamm_live", &[]), 0.0);
    drop(release);
    assert_eq!(handle.join().await.unwrap_err().kind(), ErrorKind::Stuck);
    assert_eq!(scraper.get("/healthz").await.0, 503);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pipelines_share_a_listener_and_a_port_in_use_stops_the_start() {
    let (first, second) = (Job::new(1).await, Job::new(1).await);
    let (handle, scraper) = Scraper::spawn(&first, first.pipeline(|_| Ok(()))).await;
    let other = second.spawn(second.pipeline(|_| Ok(())).serve_metrics(handle.metrics_address().unwrap())).await;
    let groups = async || {
        let (_, status) = scraper.get("/status").await;
        [&first, &second].map(|job| status.contains(&job.group))
    };
    assert_eq!(groups().await, [true, true]);
    handle.shutdown().await.unwrap();
    assert_eq!(groups().await, [false, true]);
    other.shutdown().await.unwrap();

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let pipeline = first.pipeline(|_| Ok(())).serve_metrics(taken.local_addr().unwrap());
    let error = pipeline.spawn(first.config()).await.unwrap_err().to_string();
    assert!(error.contains(&format!("could not listen on {}", taken.local_addr().unwrap())), "{error}");
}
