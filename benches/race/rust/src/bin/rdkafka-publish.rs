//! rust-rdkafka's fastest producer: no future for a record, one reused buffer, mimalloc, and a linger to suit the race.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use race::{Error, TIMED, env, load_sales, now_ns, pace, report_publishing, rounds};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Deliveries {
    began: Instant,
    delays: Mutex<Vec<Duration>>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// When the record was sent, in nanoseconds since `began`, or 0 if it is not timed.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, sent: usize) {
        assert!(result.is_ok(), "a record was not written");
        if sent > 0 {
            self.delays.lock().unwrap().push(self.began.elapsed() - Duration::from_nanos(sent as u64));
        }
    }
}

fn main() -> Result<(), Error> {
    let sales = load_sales(&env("RACE_FILES"));
    let is_live = env("RACE_WORK") == "publish-live";
    for (_, output) in rounds() {
        let producer: ThreadedProducer<Deliveries> = ClientConfig::new()
            .set("bootstrap.servers", env("KAFKA_BOOTSTRAP_SERVERS"))
            .set("enable.idempotence", "true")
            .set("compression.type", "lz4")
            .set("partitioner", "murmur2_random")
            .set("socket.nagle.disable", "true")
            .set("linger.ms", if is_live { "0" } else { "20" })
            .create_with_context(Deliveries { began: Instant::now(), delays: Mutex::default() })?;
        producer.client().fetch_metadata(Some(&output), Duration::from_secs(10))?;
        // It asks for its producer id half a second after its start.
        std::thread::sleep(Duration::from_secs(1));

        let first_record_ns = now_ns();
        let began = Instant::now();
        let mut payload = Vec::new();
        for (number, sale) in sales.iter().cycle().take(env("RACE_RECORDS").parse()?).enumerate() {
            if is_live {
                pace(began, number);
            }
            let sent = if number % TIMED == 0 { producer.context().began.elapsed().as_nanos() as usize } else { 0 };
            payload.clear();
            serde_json::to_writer(&mut payload, sale)?;
            let mut record = BaseRecord::with_opaque_to(&output, sent).key(&sale.account).payload(&payload);
            while let Err((error, refused)) = producer.send(record) {
                if error != KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) {
                    return Err(error.into());
                }
                std::thread::sleep(Duration::from_millis(1));
                record = refused;
            }
        }
        producer.flush(Duration::from_secs(60))?;
        report_publishing(first_record_ns, std::mem::take(&mut producer.context().delays.lock().unwrap()));
    }
    Ok(())
}
