//! klamm-dlq through its documented API alone.

use klamm_dlq::{
    Client, Error, Filter, Job, Letter, Progress, Reason, Redrive, Repair, Signature, State, Target, Verb,
};
use support::{Payment, eventually};
use tokio::sync::Notify;

use crate::common::Desk;

#[tokio::test]
async fn a_program_reads_repairs_and_redrives() {
    let desk = Desk::new(1).await;
    let original = desk.negative().with_header("trace", Some(b"abc"));
    desk.post([desk.letter(0, original.clone(), Reason::Rejected, "amount must be positive")]).await;
    desk.fill(1..3).await;
    let client = Client::connect(&desk.config()).await.unwrap();
    assert!(matches!(client.open(Target::named("absent.dlq")).await, Err(Error::NoTopic(_))));
    let dlq = client.open(Target::of(&desk.topic, &desk.group)).await.unwrap();

    let letter = dlq.scan(Filter::pending()).next().await.unwrap().unwrap();
    assert_eq!((letter.key(), letter.value()), (original.key.as_deref(), original.value.as_deref()));
    assert_eq!((letter.state(), letter.timestamp()), (State::Pending, desk.epoch));
    assert_eq!(letter.headers(), [(b"trace".to_vec(), Some(b"abc".to_vec()))]);

    let (mut redrive, mut repair) = (Redrive::default(), Repair::default());
    repair.value = Some(Some(desk.payments.encode(&Payment::new(0))));
    redrive.repairs.insert((0, 0), repair);
    let job = Job::new(Verb::Redrive(redrive), Filter::pending(), Signature::default());
    let (tally, mut outcomes) = dlq.start(&job).await.unwrap().complete().await.unwrap();
    assert_eq!((tally.taken, tally.edited, dlq.pending().await.unwrap().count), (3, 1, 0));
    desk.start().await;
    eventually("the copies to succeed", async || outcomes.check().await.unwrap().recovered == 3).await;
}

#[tokio::test]
async fn letters_in_batches_of_any_size_come_in_order_with_their_own_facts() {
    let desk = Desk::new(2).await;
    let letter = |number| desk.letter(number, desk.negative(), Reason::Rejected, &format!("error {number}"));
    let mut count = 0;
    for size in [2, 1000, 1, 1, 1000, 30, 1000, 1000, 3] {
        desk.post((count..count + size).map(letter)).await;
        count += size;
    }
    let client = Client::connect(&desk.config()).await.unwrap();
    let mut scan = client.open(Target::of(&desk.topic, &desk.group)).await.unwrap().scan(Filter::pending());
    let mut next = [0, 1];
    let mut given = 0;
    while let Some(letter) = scan.next().await.unwrap() {
        given += 1;
        // The other partition's next letter has been passed too.
        assert!((given..=given + 1).contains(&scan.position()));
        let number = &mut next[letter.id().partition as usize];
        assert_eq!(letter.facts().error, format!("error {number}"));
        assert_eq!(letter.facts().origin.unwrap().offset, *number / 2);
        *number += 2;
    }
    assert_eq!(next, [count + 1, count]);
}

#[tokio::test]
async fn a_stopped_job_reports_what_it_wrote_and_its_preview_takes_the_rest() {
    let desk = Desk::new(1).await;
    desk.fill(0..5).await;
    let client = Client::connect(&desk.config()).await.unwrap();
    let open = async || client.open(Target::of(&desk.topic, &desk.group)).await.unwrap();
    let mut job = Job::new(Verb::Discard, Filter::pending(), Signature::default());
    let mut shown = Vec::new();
    let show = async |letter: &Letter, _| shown.push(letter.id().offset);
    let preview = open().await.preview(&job, show).await.unwrap();
    assert_eq!(shown, [0, 1, 2, 3, 4]);
    job.filter = preview.filter();
    desk.fill(5..6).await;

    job.rate = Some(0.01);
    let stop = Notify::new();
    let stop_at_first = |news| {
        if let Progress::Wrote(_) = news {
            stop.notify_one();
        }
    };
    let report = open().await.execute(&job, None, stop.notified(), stop_at_first).await.unwrap();
    assert_eq!((report.is_stopped, report.tally.taken), (true, 1), "{report:?}");

    job.rate = None;
    let report = open().await.execute(&job, None, std::future::pending(), drop).await.unwrap();
    assert_eq!((report.is_stopped, report.tally.taken), (false, 4), "{report:?}");
    assert_eq!(open().await.pending().await.unwrap().count, 1);
}
