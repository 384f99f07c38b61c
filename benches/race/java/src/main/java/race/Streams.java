package race;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams at its best: a thread for each core, large batches and polls, and keys that stay bytes. Its argument is `memory` or `rocksdb`. */
public final class Streams {
    public static final class Sale {
        public String id, account, currency;
        public long cents, created_at;
    }

    public record Receipt(String id, long cents, long fee) {}

    private static final ObjectReader SALES = new ObjectMapper().readerFor(Sale.class);
    private static final ObjectWriter RECEIPTS = new ObjectMapper().writerFor(Receipt.class);
    private static final String WORK = System.getenv("RACE_WORK");

    private final AtomicReference<Instant> first = new AtomicReference<>();
    private final LongAdder seen = new LongAdder();

    public static void main(String[] arguments) throws Exception {
        var rounds = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = rounds.readLine()) != null; ) {
            new Streams().run(line.split(" ")[0], line.split(" ")[1], arguments[0].equals("memory"));
        }
    }

    private void run(String group, String output, boolean inMemory) throws InterruptedException {
        long records = Long.parseLong(System.getenv("RACE_RECORDS"));
        try (var streams = new KafkaStreams(topology(output, inMemory), settings(group))) {
            streams.start();
            while (seen.sum() < records) Thread.sleep(5);
        }
        System.out.println("{\"first_record_ns\":" + first.get().toEpochMilli() * 1_000_000 + "}");
    }

    private Topology topology(String output, boolean inMemory) {
        var builder = new StreamsBuilder();
        var bytes = Serdes.ByteArray();
        var sales = builder.stream(System.getenv("RACE_TOPIC"), Consumed.with(bytes, bytes)).mapValues(this::read);
        if (WORK.equals("total")) {
            var store = inMemory ? Stores.inMemoryKeyValueStore("totals") : Stores.persistentTimestampedKeyValueStore("totals");
            // Every total is to be written, and the cache would leave some out.
            var totals = Materialized.<byte[], Long>as(store).withKeySerde(bytes).withValueSerde(Serdes.Long()).withCachingDisabled();
            sales.mapValues(sale -> sale.cents).groupByKey(Grouped.with(bytes, Serdes.Long())).reduce(Long::sum, totals)
                .toStream().mapValues(total -> Long.toString(total)).to(output, Produced.with(bytes, Serdes.String()));
        } else {
            sales.mapValues(Streams::receipt).to(output, Produced.with(bytes, bytes));
        }
        return builder.build();
    }

    private Sale read(byte[] value) {
        if (first.get() == null) first.compareAndSet(null, Instant.now());
        seen.increment();
        try {
            return SALES.readValue(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] receipt(Sale sale) {
        try {
            return RECEIPTS.writeValueAsBytes(new Receipt(sale.id, sale.cents, sale.cents / 50));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static Properties settings(String group) {
        var settings = new Properties();
        settings.put("bootstrap.servers", System.getenv("KAFKA_BOOTSTRAP_SERVERS"));
        settings.put("application.id", group);
        settings.put("state.dir", System.getenv("RACE_FILES") + "/streams");
        settings.put("processing.guarantee", WORK.equals("relay") ? "at_least_once" : "exactly_once_v2");
        settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
        settings.put("enable.metrics.push", false);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 256 << 10);
        settings.put("producer.linger.ms", 50);
        settings.put("consumer.max.poll.records", 5000);
        // A thread that joins late is heard of at once, so that no partition moves in the middle of a run.
        settings.put("consumer.heartbeat.interval.ms", 200);
        return settings;
    }
}
