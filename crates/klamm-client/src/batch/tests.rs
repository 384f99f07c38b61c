use std::io::Write;

use bytes::{BufMut, Bytes};
use fastrand::Rng;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

const LIMIT: usize = 8 << 20;

/// Segment files of a broker, which tests/kafka/cluster/golden.py remakes.
macro_rules! golden {
    ($($name:literal)*) => { [$(($name, include_bytes!(concat!("golden/", $name)).as_slice())),*] };
}
const GOLDEN: [(&str, &[u8]); 10] = golden!(
    "java.none" "java.gzip" "java.snappy" "java.lz4" "java.zstd"
    "librdkafka.none" "librdkafka.gzip" "librdkafka.snappy" "librdkafka.lz4" "librdkafka.zstd"
);

type Header = (Vec<u8>, Option<Vec<u8>>);

#[derive(Clone, Debug, PartialEq)]
struct Owned {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<Header>,
}

impl From<RecordRef<'_>> for Owned {
    fn from(RecordRef { offset, timestamp, key, value, headers, .. }: RecordRef<'_>) -> Self {
        let headers = headers.iter().map(|(name, value)| (name.into(), value.map(Vec::from))).collect();
        Self { offset, timestamp, key: key.map(Vec::from), value: value.map(Vec::from), headers }
    }
}

fn read(bytes: &[u8], limit: usize) -> crate::error::Result<Vec<Owned>> {
    let mut records = Vec::new();
    for batch in split(Bytes::copy_from_slice(bytes)) {
        for record in batch?.open(limit)?.records() {
            records.push(record?.into());
        }
    }
    Ok(records)
}

fn build(records: &[Owned]) -> BatchBuilder {
    let (mut builder, mut next) = (BatchBuilder::new(), 0);
    for record in records {
        let mut headers = HeaderBuf::default();
        record.headers.iter().for_each(|(name, value)| headers.push(name, value.as_deref()));
        builder.skip((record.offset - next) as u32);
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), headers.as_headers());
        next = record.offset + 1;
    }
    builder
}

fn golden_records(count: i64) -> Vec<Owned> {
    let headers: [(_, Option<&[u8]>); 5] =
        [("a", Some(b"1")), ("a", Some(b"2")), ("b", None), ("c", Some(b"")), ("d", Some(b"\xff"))];
    let record = |n: i64| Owned {
        offset: n,
        timestamp: 1_700_000_000_050 + n * 37 % 101 - n % 3 * 20,
        key: (n % 7 != 0).then(|| format!("k{n}").into()),
        value: (n % 11 != 0).then(|| format!("value {n} ").repeat(if n % 13 == 0 { 0 } else { 100 }).into()),
        headers: headers
            .iter()
            .filter(|_| n % 5 == 0)
            .map(|(name, value)| ((*name).into(), value.map(Vec::from)))
            .collect(),
    };
    (0..count).map(record).collect()
}

fn random_records(rng: &mut Rng) -> Vec<Owned> {
    fn field(rng: &mut Rng) -> Option<Vec<u8>> {
        let (length, alphabet) =
            (rng.choice([0, 1, 63, 64, 200, 200, 200, 8192]).unwrap(), rng.choice([0, 3, 255]).unwrap());
        (rng.u8(..5) > 0).then(|| (0..length).map(|_| rng.u8(..=alphabet)).collect())
    }
    let mut offset = -1;
    let count = rng.usize(1..30);
    let mut record = || {
        offset += rng.choice([1, 1, 1, 2, 70, 100_000]).unwrap();
        let headers = (0..rng.u8(..3)).map(|_| (field(rng).unwrap_or_default(), field(rng))).collect();
        Owned { offset, timestamp: rng.i64(..) >> rng.u8(..64), key: field(rng), value: field(rng), headers }
    };
    (0..count).map(|_| record()).collect()
}

/// A batch with a true CRC around any payload.
fn wrap(payload: &[u8], codec: Compression, count: i32) -> Bytes {
    let batch = RawBatch::assemble([&[0; HEADER_BYTES], payload].concat(), codec, count, (1_700_000_000_050, 0));
    let header = BatchHeader { last_offset_delta: i32::MAX, ..batch.header() };
    batch.with_header(header).bytes().clone()
}

fn plain(records: &[Owned]) -> Bytes {
    build(records).finish(Compression::None).bytes().slice(HEADER_BYTES..)
}

#[test]
fn batches_from_java_and_librdkafka_are_read_exactly_in_every_codec() {
    for ((name, bytes), codec) in GOLDEN.into_iter().zip(Compression::ALL.into_iter().cycle()) {
        let batches: Vec<_> = split(bytes.into()).map(Result::unwrap).collect();
        assert_eq!(batches.iter().map(RawBatch::compression).collect::<Vec<_>>(), [Some(codec)], "{name}");
        assert_eq!(bytes[HEADER_BYTES..].starts_with(b"\x82SNAPPY"), name == "java.snappy");
        let expected = golden_records(if codec == Compression::None { 14 } else { 250 });
        assert!(read(bytes, LIMIT).unwrap() == expected, "{name}");
    }
}

#[test]
fn the_builder_writes_the_bytes_that_java_writes() {
    let java = split(GOLDEN[0].1.into()).next().unwrap().unwrap();
    assert_eq!(build(&golden_records(14)).finish(Compression::None).with_header(java.header()).bytes(), java.bytes());
}

#[test]
fn any_records_survive_any_codec_and_a_copy() {
    for seed in 0..100 {
        let records = random_records(&mut Rng::with_seed(seed));
        let builder = build(&records);
        let batch = builder.finish(Compression::ALL[seed as usize % 5]);
        assert!(read(batch.bytes(), LIMIT).unwrap() == records, "seed {seed}");
        assert_eq!(batch.next_offset(), records.last().unwrap().offset + 1);
        assert_eq!(Some(batch.max_timestamp()), records.iter().map(|record| record.timestamp).max());
        let opened = batch.open(LIMIT).unwrap();
        assert_eq!(opened.size() + HEADER_BYTES, builder.size());
        for record in opened.records().map(Result::unwrap) {
            let (copy, slot) = Batch::single(record);
            assert_eq!(copy.record(&slot), record, "seed {seed}");
        }
    }
}

#[test]
fn varints_of_every_width_survive() {
    for value in (0..64).flat_map(|shift| [1i64 << shift, (1i64 << shift).wrapping_sub(1), !(1i64 << shift)]) {
        let mut bytes = Vec::new();
        varint::put(&mut bytes, value);
        assert_eq!(bytes.len(), varint::size(value));
        assert_eq!(varint::Scan { bytes: &bytes, at: 0 }.number(), Some(value));
        assert_eq!(varint::Scan { bytes: &bytes[..bytes.len() - 1], at: 0 }.number(), None);
    }
}

#[test]
fn with_append_time_every_record_takes_the_brokers_time() {
    let batch = build(&golden_records(5)).finish(Compression::Lz4);
    let header = BatchHeader { append_time: Some(42), ..batch.header() };
    let batch = batch.with_header(header).open(LIMIT).unwrap();
    let times: Vec<_> =
        batch.records().map(Result::unwrap).map(|record| (record.timestamp, record.append_time)).collect();
    assert_eq!(times, [(42, true); 5]);
}

#[test]
fn a_cut_off_tail_is_dropped_at_every_length() {
    let batch = build(&golden_records(2)).finish(Compression::Snappy).bytes().clone();
    let both = [&batch[..], &batch].concat();
    for length in 0..=both.len() {
        assert_eq!(read(&both[..length], LIMIT).unwrap().len(), length / batch.len() * 2);
    }
}

#[test]
fn a_flipped_bit_under_the_crc_is_an_error() {
    let batch = build(&golden_records(1)).finish(Compression::None).bytes().clone();
    for bit in 16 * 8..batch.len() * 8 {
        let mut flipped = batch.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(read(&flipped, LIMIT).unwrap_err().kind(), ErrorKind::Batch, "bit {bit}");
    }
}

#[test]
fn a_false_record_count_is_an_error_and_never_a_skip() {
    let payload = plain(&golden_records(3));
    assert_eq!(read(&wrap(&payload, Compression::None, 3), LIMIT).unwrap().len(), 3);
    for count in [i32::MIN, -1, 0, 2, 4, i32::MAX] {
        assert!(read(&wrap(&payload, Compression::None, count), LIMIT).is_err(), "count {count}");
    }
}

#[test]
fn offsets_that_do_not_rise_are_an_error_each_time_they_are_read() {
    let once = plain(&golden_records(1));
    let batch = split(wrap(&[&once[..], &once].concat(), Compression::None, 2)).next().unwrap().unwrap();
    let batch = batch.open(LIMIT).unwrap();
    let mut cursor = batch.cursor();
    let outcomes: Vec<_> = (0..3).map(|_| batch.next(&mut cursor).unwrap().is_ok()).collect();
    assert_eq!(outcomes, [true, false, false]);
}

#[test]
fn mangled_payloads_under_a_true_crc_never_panic_or_pass_the_limit() {
    const SMALL_LIMIT: usize = 256 << 10;
    let mut refused = 0;
    for seed in 0..600 {
        let mut rng = Rng::with_seed(seed);
        let (codec, (_, golden)) = (Compression::ALL[seed as usize % 5], GOLDEN[seed as usize % 10]);
        let mut payload = golden[HEADER_BYTES..].to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..payload.len()) >> rng.u8(..10);
            payload[at] = rng.u8(..);
        }
        payload.truncate(if rng.u8(..4) == 0 { rng.usize(..payload.len()) } else { usize::MAX });
        let batch =
            split(wrap(&payload, codec, if codec == Compression::None { 14 } else { 250 })).next().unwrap().unwrap();
        let opened = batch.open(SMALL_LIMIT);
        assert!(opened.as_ref().map_or(0, Batch::size) <= SMALL_LIMIT, "seed {seed}");
        refused += usize::from(!opened.is_ok_and(|opened| opened.records().all(|record| record.is_ok())));
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn the_output_limit_is_exact_in_every_codec_that_unpacks() {
    // The first size is that of a new buffer, which a gzip member then ends with.
    for size in [64 << 10, 300_000] {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(&vec![b'x'; size - 11]), Headers::default());
        for codec in Compression::ALL {
            let batch = builder.finish(codec);
            assert_eq!(batch.open(size).unwrap().size(), size, "{codec}");
            let is_refused = batch.open(size - 1).is_err_and(|error| error.to_string().contains("klamm.buffer.bytes"));
            assert_eq!(is_refused, codec != Compression::None, "{codec}");
        }
    }
}

#[test]
fn a_snappy_block_is_not_given_the_memory_that_it_claims() {
    let claims_a_gigabyte = [0x80, 0x80, 0x80, 0x80, 0x04, 0, 0];
    let error = read(&wrap(&claims_a_gigabyte, Compression::Snappy, 1), usize::MAX).unwrap_err();
    assert!(error.to_string().contains("claims to hold 1073741824"), "{error}");
}

#[test]
fn lz4_frames_with_any_options_are_read() {
    let records = golden_records(250);
    let payload = plain(&records);
    for options in 0..32 {
        let has = |bit: u8| options & 1 << bit != 0;
        let info = FrameInfo::new()
            .block_mode(if has(0) { BlockMode::Linked } else { BlockMode::Independent })
            .block_size(if has(1) { BlockSize::Max4MB } else { BlockSize::Max64KB })
            .block_checksums(has(2))
            .content_checksum(has(3))
            .content_size(has(4).then_some(payload.len() as u64));
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(&payload).unwrap();
        assert!(read(&wrap(&encoder.finish().unwrap(), Compression::Lz4, 250), LIMIT).unwrap() == records, "{options}");
    }
}

/// Plain text with literals and matches of every length, some of them overlapping what they copy.
fn repetitive(rng: &mut Rng) -> Vec<u8> {
    let mut text = vec![rng.u8(..)];
    for _ in 0..rng.usize(..200) {
        let length = rng.usize(..600) >> rng.u8(..8);
        let distance = (rng.usize(..text.len()) >> rng.u8(..12)) + 1;
        let is_match = rng.bool();
        for _ in 0..length {
            text.push(if is_match { text[text.len() - distance] } else { rng.u8(..) });
        }
    }
    text
}

/// Buffers are reused, so a block that could read past what it wrote would show another batch's bytes.
#[test]
fn a_whole_or_mangled_lz4_block_gives_what_another_decoder_gives_or_an_error() {
    let mut mangled_yet_read = 0;
    for seed in 0..1_500 {
        let mut rng = Rng::with_seed(seed);
        let text = repetitive(&mut rng);
        let mut block = lz4_flex::block::compress(&text);
        let changes = rng.u8(..3);
        for _ in 0..changes {
            let at = rng.usize(..block.len());
            block[at] = if rng.bool() { 0 } else { rng.u8(..) };
        }
        let frame = [&lz4::OUR_HEADER[..], &(block.len() as u32).to_le_bytes(), &block, &[0; 4]].concat();
        let limit = text.len() + if rng.bool() { 0 } else { 100_000 };
        let mut out = buffer::Buffer::new(limit);
        out.parts().1.fill(0xEE);
        let ours = lz4::decompress(&frame, &mut out).ok().map(|()| out.as_ref());
        if changes == 0 {
            assert!(ours == Some(&text), "seed {seed}");
        } else if ours.is_some() {
            assert!(ours == lz4_flex::block::decompress(&block, limit).ok().as_deref(), "seed {seed}");
            mangled_yet_read += 1;
        }
    }
    assert!((300..950).contains(&mangled_yet_read), "{mangled_yet_read}");
}

#[test]
fn several_gzip_members_or_frames_in_one_batch_are_all_read() {
    let records = golden_records(20);
    for codec in [Compression::Gzip, Compression::Lz4, Compression::Zstd] {
        let mut payload = Vec::new();
        plain(&records).chunks(5_000).for_each(|part| codec.compress(part, &mut payload));
        assert!(read(&wrap(&payload, codec, 20), LIMIT).unwrap() == records, "{codec}");
    }
}

#[test]
fn an_old_message_format_is_named() {
    let mut legacy = Vec::new();
    legacy.put_i64(7);
    legacy.put_i32(22);
    legacy.extend([0, 0, 0, 0, 1]);
    let error = read(&legacy, LIMIT).unwrap_err().to_string();
    assert!(error.contains("offset 7 has message format 1"), "{error}");
}
