//! The default policies over minutes, on the simulated cluster under paused time.

use std::time::Duration;

use klamm::prelude::*;
use klamm::{Handle, HoldReason};
use klamm_testkit::Cluster;
use support::{Answer, Calls, Downstream, Message, Outage, Payment, Payments, eventually};
use tokio::time::sleep;

const MINUTE: Duration = Duration::from_secs(60);

struct Run {
    cluster: Cluster,
    calls: Calls,
    handle: Handle,
}

impl Run {
    async fn start(seed: u64, handler: impl Fn() -> Result<(), Failure> + Clone + Send + Sync + 'static) -> Self {
        let (cluster, calls) = (Cluster::simulated(seed), Calls::default());
        cluster.create_topic("payments", 1);
        let noted = calls.clone();
        let flow = Pipeline::group("g").consume("payments", avro::<Payment>());
        let pipeline = flow.for_each(async move |payment| noted.note(&payment, handler()));
        let config = cluster.config().set("fetch.max.wait.ms", 20_000).unwrap();
        Self { handle: pipeline.spawn(config).await.unwrap(), cluster, calls }
    }

    fn send(&self, count: i64) {
        let payments = Payments::register(self.cluster.registry(), "payments");
        self.cluster.send("payments", (0..count).map(|number| payments.message(&Payment::new(number))));
    }

    fn dead_letters(&self) -> Vec<Message> {
        self.cluster.records("payments.g.dlq")
    }

    fn assert_held_with_no_harm(&self, reason: HoldReason) {
        let status = self.handle.status();
        assert!(status.partition("payments", 0).unwrap().is_held(reason), "{status:?}");
        assert_eq!((status.rebalances, status.live, self.dead_letters()), (1, true, vec![]));
    }

    async fn assert_handles(&self, count: i64) {
        eventually("the commit", async || self.cluster.committed("g", "payments", 0) == Some(count)).await;
        assert_eq!((self.calls.handled(0), self.dead_letters()), (Vec::from_iter(0..count), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn by_default_a_record_gets_five_attempts_1_2_4_and_8_seconds_apart() {
    let run = Run::start(1, || Err(Failure::transient("no"))).await;
    run.send(1);
    sleep(MINUTE).await;
    let calls = run.calls.all();
    assert_eq!(calls.len(), 5);
    for (pair, seconds) in calls.windows(2).zip([1.0, 2.0, 4.0, 8.0]) {
        let gap = (pair[1].at - pair[0].at).as_secs_f64();
        assert!((0.79..1.21).contains(&(gap / seconds)), "{gap} s in place of {seconds} s");
    }
    assert_eq!(run.dead_letters()[0].header_text("dlq.reason"), Some("exhausted"));
}

#[tokio::test(start_paused = true)]
async fn ten_minutes_of_overload_give_no_dead_letter_and_no_rebalance() {
    let downstream = Downstream::overloaded();
    let called = downstream.clone();
    let run = Run::start(3, move || called.call()).await;
    run.send(100);
    sleep(10 * MINUTE).await;
    run.assert_held_with_no_harm(HoldReason::Overload);
    downstream.recover();
    run.assert_handles(100).await;
}

#[tokio::test(start_paused = true)]
async fn minutes_of_any_registry_outage_make_no_dead_letter() {
    let statuses = [401, 403, 429, 500, 503].map(Outage::Status);
    for outage in statuses.into_iter().chain([Outage::Unreachable, Outage::Hang]) {
        let run = Run::start(4, || Ok(())).await;
        run.cluster.registry().set_outage(Some(outage));
        run.send(3);
        sleep(2 * MINUTE).await;
        run.assert_held_with_no_harm(HoldReason::Registry);
        run.cluster.registry().set_outage(None);
        run.assert_handles(3).await;
        run.handle.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_that_is_not_the_registrys_own_condemns_no_record() {
    for answer in [Answer::html(404, "<h1>Not Found</h1>"), Answer::json(404, r#"{"error_code": 0, "message": "no"}"#)]
    {
        let run = Run::start(5, || Ok(())).await;
        let wrong_path = run.cluster.registry().intercept(move |_| Some(answer.clone()));
        run.send(3);
        sleep(2 * MINUTE).await;
        run.assert_held_with_no_harm(HoldReason::Registry);
        drop(wrong_path);
        run.assert_handles(3).await;
    }
}

#[tokio::test(start_paused = true)]
async fn records_with_many_unknown_ids_wait_for_their_verdicts_together() {
    let run = Run::start(6, || Ok(())).await;
    run.cluster.send("payments", (100..150_i32).map(|id| Message::new([&[0][..], &id.to_be_bytes()].concat())));
    sleep(Duration::from_millis(4500)).await;
    assert_eq!(run.dead_letters(), []);
    sleep(Duration::from_secs(15)).await;
    assert_eq!(run.dead_letters().len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_batch_holds_its_partition_and_is_never_skipped() {
    let run = Run::start(7, || Ok(())).await;
    run.send(2);
    let batch = Message::pack([Message::new("value")], 0, klamm_client::batch::Compression::None).remove(0).1;
    let mut bytes = batch.bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    run.cluster.append_batch("payments", 0, bytes);
    run.send(2);
    sleep(2 * MINUTE).await;
    run.assert_held_with_no_harm(HoldReason::Unreadable);
    run.assert_handles(2).await;
}

#[tokio::test(start_paused = true)]
async fn an_hours_retry_after_shows_on_every_partition_and_ends_by_a_skip_a_resume_or_for_the_others_a_minute() {
    for ending in ["skip", "resume", "time"] {
        let (cluster, calls) = (Cluster::simulated(8), Calls::default());
        cluster.create_topic("t", 2);
        cluster.send("t", [Message::new("refused once"), Message::new("next")]);
        let noted = calls.clone();
        let pipeline = Pipeline::group("g").consume("t", text()).for_each(async move |record| {
            let refusal = Failure::overloaded("busy").retry_after(60 * MINUTE);
            noted.note(&record, if noted.all().is_empty() { Err(refusal) } else { Ok(()) })
        });
        let handle = pipeline.spawn(cluster.config().set("fetch.max.wait.ms", 20_000).unwrap()).await.unwrap();
        eventually("the refusal", async || calls.all().len() == 1).await;
        cluster.send("t", [Message::new("other").on(1)]);
        sleep(MINUTE / 2).await;
        let wait =
            |partition| handle.status().partition("t", partition).unwrap().holds[0].retry_after.unwrap().as_secs();
        assert_eq!((wait(0), wait(1), calls.all().len()), (3569, 29, 1));

        match ending {
            "skip" => assert!(handle.skip("t", 0, 0)),
            "resume" => handle.resume(),
            _ => sleep(MINUTE / 2).await,
        }
        sleep(Duration::from_secs(2)).await;
        let first: &[i64] = match ending {
            "skip" => &[1],
            "resume" => &[0, 1],
            _ => &[],
        };
        assert_eq!((&calls.handled(0)[..], calls.handled(1)), (first, vec![0]), "{ending}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hold_on_a_corrupt_batch_lasts_through_each_new_try() {
    let run = Run::start(1, || Ok(())).await;
    let (_, batch) = Message::pack([Message::new("v")], 0, klamm_client::batch::Compression::None).remove(0);
    let mut bytes = batch.bytes().to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    run.cluster.append_batch("payments", 0, bytes);
    sleep(2 * MINUTE).await;
    run.assert_held_with_no_harm(HoldReason::Unreadable);
    assert!(run.handle.status().partition("payments", 0).unwrap().holds[0].duration > MINUTE);
}
