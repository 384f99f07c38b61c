use std::{fmt, io};

use klamm_client::batch::{HeaderBuf, RecordRef};
use klamm_client::produce::Outgoing;
use uuid::Uuid;

use super::*;

/// 2026-01-01T00:00:00.123Z
const NOW: i64 = 1_767_225_600_123;

fn origin() -> Origin {
    let topic_id = Uuid::from_u128(0x0001_0203_0405_0607_0809_0a0b_0c0d_fbff);
    Origin {
        topic: "payments".into(),
        topic_id,
        partition: 3,
        offset: 42,
        timestamp: 1_700_000_000_000,
        append_time: false,
    }
}

fn letter_id() -> LetterId {
    LetterId { topic_id: Uuid::from_u128(1), partition: 3, offset: 7 }
}

fn buffer(headers: &[(&str, &str)]) -> HeaderBuf {
    let mut buffer = HeaderBuf::default();
    headers.iter().for_each(|(name, value)| buffer.push(name, Some(value.as_bytes())));
    buffer
}

fn record(headers: &HeaderBuf) -> RecordRef<'_> {
    let headers = headers.as_headers();
    RecordRef { offset: 42, timestamp: 5, append_time: false, key: Some(b"k"), value: Some(b"\xff"), headers }
}

fn cause<'a>(error: &'a dyn fmt::Display) -> Cause<'a> {
    Cause {
        reason: Reason::Rejected,
        error: Some(error),
        error_type: "Refusal",
        source: None,
        schema_id: None,
        attempts: 1,
    }
}

fn stored(outgoing: Outgoing<'_>) -> HeaderBuf {
    let mut all = HeaderBuf::default();
    all.extend(outgoing.headers);
    all.extend(outgoing.optional_headers);
    all
}

fn lines(headers: &HeaderBuf) -> Vec<String> {
    let text = |bytes| str::from_utf8(bytes).unwrap();
    headers.as_headers().iter().map(|(name, value)| format!("{}={}", text(name), text(value.unwrap()))).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Link(String, #[source] Option<Box<Link>>);

fn chain(texts: &[&str]) -> Box<Link> {
    texts.iter().rfold(None, |next, text| Some(Box::new(Link(text.to_string(), next)))).unwrap()
}

const COMMON: [&str; 10] = [
    "dlq.version=1",
    "dlq.group=notifier",
    "dlq.retry.topic=payments.notifier.retry",
    "dlq.original.topic=payments",
    "dlq.original.topic.id=AAECAwQFBgcICQoLDA37_w",
    "dlq.original.partition=3",
    "dlq.original.offset=42",
    "dlq.original.timestamp=1700000000000",
    "dlq.original.timestamp.type=CreateTime",
    "dlq.timestamp=2026-01-01T00:00:00.123Z",
];

fn builder() -> RecordBuilder {
    RecordBuilder::new("notifier", Some("payments.notifier.retry"))
}

#[test]
fn a_dead_letter_never_changes() {
    let (own, causes) = (buffer(&[("a", "1"), ("dlq.redrives", "99")]), chain(&["one", "two", "three", "four"]));
    let cause = Cause { source: Some(&causes), schema_id: Some(&17), ..cause(&"amount must be positive") };
    let mut builder = builder();
    let letter = builder.dead_letter(record(&own), &origin(), None, &cause, NOW);
    assert_eq!((letter.timestamp, letter.key, letter.value), (NOW, Some(&b"k"[..]), Some(&b"\xff"[..])));
    assert!(letter.headers.encoded().starts_with(b"\x02a\x021\x30dlq.escaped.dlq.redrives\x0499\x16dlq.version\x021"));
    assert_eq!(letter.optional_headers.len(), 2);
    let rest = [
        "dlq.reason=rejected",
        "dlq.first.failure=2026-01-01T00:00:00.123Z",
        "dlq.attempts=1",
        "dlq.redrives=0",
        "dlq.schema.id=17",
        "dlq.error.type=Refusal",
        "dlq.error=amount must be positive",
        "dlq.error.trace=one\ntwo\nthree",
    ];
    assert_eq!(lines(&stored(letter)), [&["a=1", "dlq.escaped.dlq.redrives=99"][..], &COMMON, &rest].concat());
}

#[test]
fn a_redrive_its_parked_copy_and_its_marker_never_change() {
    let (none, mut builder) = (HeaderBuf::default(), builder());
    let redrive = Envelope {
        action: Some(Action::Redrive),
        origin: Some(origin()),
        group: Some("notifier".into()),
        redrives: 1,
        first_failure: Some(NOW - 123),
        previous: Some(letter_id()),
        edited: true,
        operator: Some("oncall".into()),
        note: Some("fixed".into()),
        ..Envelope::default()
    };
    let first = "dlq.first.failure=2026-01-01T00:00:00.000Z";
    let lineage = ["dlq.redrives=1", "dlq.previous=AAAAAAAAAAAAAAAAAAAAAQ:3:7", "dlq.edited=true"];
    let copy = stored(builder.entry(Some(record(&none)), &redrive, NOW));
    let by = ["dlq.operator=oncall", "dlq.note=fixed"];
    assert_eq!(lines(&copy), [&COMMON[..], &["dlq.action=redrive", first], &lineage, &by].concat());
    assert_eq!(Envelope::read(copy.as_headers()).unwrap(), redrive);

    let parked = stored(builder.park(record(&none), &origin(), Some(&redrive), &cause(&"early"), NOW, NOW + 1000));
    let park = ["dlq.action=park", "dlq.due=1767225601123", first, "dlq.attempts=1"];
    assert_eq!(lines(&parked), [&COMMON[..], &park, &lineage, &["dlq.error.type=Refusal", "dlq.error=early"]].concat());

    let parked = Envelope::read(parked.as_headers()).unwrap();
    let again = lines(&stored(builder.dead_letter(record(&none), &origin(), Some(&parked), &cause(&"late"), NOW)));
    assert_eq!(again[COMMON.len()..][..6], [&["dlq.reason=rejected", first, "dlq.attempts=2"][..], &lineage].concat());

    let done = builder.done(&parked, NOW).unwrap();
    assert_eq!((done.key, done.value), (None, None));
    assert_eq!(lines(&stored(done)), [&COMMON[..], &["dlq.action=done", first], &lineage].concat());

    // Release 1's marker does not name its failure.
    let mut old = HeaderBuf::default();
    for line in [&COMMON[..], &["dlq.action=done"], &lineage].concat() {
        let (name, value) = line.split_once('=').unwrap();
        old.push(name, Some(value.as_bytes()));
    }
    let old = Envelope::read(old.as_headers()).unwrap();
    assert_eq!((old.action, old.origin, old.previous), (Some(Action::Done), parked.origin, parked.previous));
}

#[test]
fn the_words_never_change() {
    let reasons: Vec<_> = Reason::ALL.iter().map(|reason| reason.as_str()).collect();
    assert_eq!(
        reasons.join(" "),
        "undecodable unknown-schema incompatible limit rejected exhausted panic crash operator late"
    );
    let actions: Vec<_> = Action::ALL.iter().map(|action| action.as_str()).collect();
    assert_eq!(actions.join(" "), "redrive done discard sent skip park defer");
}

#[test]
fn headers_stay_under_4_kib_through_twenty_rounds_of_huge_errors() {
    let (huge, name) = ("é".repeat(50_000), "t".repeat(249));
    let causes = chain(&[&huge, &huge, &huge, &huge]);
    let cause =
        Cause { error_type: &huge, source: Some(&causes), schema_id: Some(&huge), attempts: u32::MAX, ..cause(&huge) };
    let origin =
        Origin { topic: name.as_str().into(), partition: i32::MAX, offset: i64::MAX, timestamp: i64::MIN, ..origin() };
    let previous = Some(LetterId { partition: i32::MAX, offset: i64::MAX, ..letter_id() });
    let (mut builder, mut own) = (RecordBuilder::new(&huge, Some(&name)), HeaderBuf::default());
    let mut envelope = Envelope::default();
    for round in 1..=20 {
        let letter = stored(builder.dead_letter(record(&own), &origin, Some(&envelope), &cause, NOW));
        let parked = stored(builder.park(record(&own), &origin, Some(&envelope), &cause, NOW, i64::MAX));
        original_headers(letter.as_headers(), &mut own);
        envelope = Envelope::read(letter.as_headers()).unwrap();
        (envelope.action, envelope.previous, envelope.edited) = (Some(Action::Redrive), previous, true);
        (envelope.operator, envelope.note) = (Some(huge.clone()), Some(huge.clone()));
        let copy = stored(builder.entry(Some(record(&own)), &envelope, NOW));
        for headers in [&letter, &parked, &copy] {
            assert!(headers.as_headers().encoded().len() < 4096);
        }
        assert!(lines(&letter).iter().any(|line| line.starts_with("dlq.error=éé") && line.ends_with("é…")));
        assert_eq!(envelope.redrives, round);
    }
}

#[test]
fn any_headers_come_back_exactly() {
    let names: [&[u8]; 7] = [b"a", b"", b"\xff", b"dlq.", b"dlq.action", b"dlq.escaped.dlq.version", b"dlq"];
    let values: [Option<&[u8]>; 4] = [None, Some(b""), Some(b"\xff"), Some(b"7")];
    let (mut random, mut builder, mut back) = (fastrand::Rng::with_seed(1), builder(), HeaderBuf::default());
    for _ in 0..2000 {
        let mut own = HeaderBuf::default();
        (0..random.usize(..6)).for_each(|_| own.push(random.choice(names).unwrap(), random.choice(values).unwrap()));
        let origin = Origin { partition: random.i32(0..3), append_time: random.bool(), ..origin() };
        let letter = stored(builder.dead_letter(record(&own), &origin, None, &cause(&"no"), NOW));
        original_headers(letter.as_headers(), &mut back);
        assert_eq!(back, own);
        let stamp = Stamp::read(letter.as_headers());
        assert_eq!((stamp.action(), stamp.origin()), (Ok(None), Some(origin)));
    }
}

#[test]
fn a_clone_of_a_dead_letter_is_a_redrive_and_a_bare_record_is_ordinary() {
    let earlier = Envelope { redrives: 1, previous: Some(letter_id()), ..Envelope::default() };
    let none = HeaderBuf::default();
    let letter =
        stored(builder().dead_letter(record(&none), &origin(), Some(&earlier), &cause(&io::ErrorKind::Other), NOW));
    let clone = Envelope::read(letter.as_headers()).unwrap();
    assert!(clone.is_copy() && builder().done(&clone, NOW).is_some());
    assert_eq!((clone.origin, clone.redrives, clone.attempts, clone.previous), (Some(origin()), 2, 0, None));

    let bare = Envelope::read(buffer(&[("a", "1"), ("dlq.future", "x")]).as_headers()).unwrap();
    assert_eq!(bare, Envelope::default());
    assert!(bare.is_copy() && builder().done(&bare, NOW).is_none());
}

#[test]
fn an_unknown_version_or_action_is_unreadable() {
    for (name, value) in [("dlq.version", "2"), ("dlq.action", "archive")] {
        let error = Envelope::read(buffer(&[(name, value)]).as_headers()).unwrap_err();
        assert!(error.to_string().contains(&format!("{name}=\"{value}\"")), "{error}");
    }
}

#[test]
fn a_skip_names_one_record_of_one_topic_id() {
    let skip = Envelope { action: Some(Action::Skip), origin: Some(origin()), ..Envelope::default() };
    assert!(skip.skips("payments", origin().topic_id, 3, 42) && !skip.is_copy());
    assert!(!skip.skips("payments", origin().topic_id, 3, 43) && !skip.skips("payments", Uuid::max(), 3, 42));
    assert!(!Envelope { action: Some(Action::Redrive), ..skip }.skips("payments", origin().topic_id, 3, 42));
}
