import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;
import org.apache.kafka.streams.state.Stores;

/** Restore BOOTSTRAP APPLICATION SOURCE memory|rocksdb STATE_DIR KEYS: prints the seconds that restoring so many keys takes. */
public class Restore {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        var store = arguments[3].equals("memory") ? Stores.inMemoryKeyValueStore("totals") : Stores.persistentKeyValueStore("totals");
        builder.<String, String>stream(arguments[2]).groupByKey().reduce((total, next) -> next, Materialized.as(store));

        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[4]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", "2");
        settings.put("restore.consumer.max.poll.records", "20000");
        settings.put("restore.consumer.max.partition.fetch.bytes", "8388608");
        settings.put("restore.consumer.receive.buffer.bytes", "-1");

        var began = new AtomicLong();
        var left = new AtomicLong(Long.parseLong(arguments[5]));
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setGlobalStateRestoreListener(new StateRestoreListener() {
            @Override
            public void onRestoreStart(TopicPartition partition, String name, long start, long end) {
                began.compareAndSet(0, System.nanoTime());
            }

            @Override
            public void onBatchRestored(TopicPartition partition, String name, long end, long restored) {
                if (left.addAndGet(-restored) <= 0) {
                    System.out.println((System.nanoTime() - began.get()) / 1e9);
                    Runtime.getRuntime().halt(0);
                }
            }

            @Override
            public void onRestoreEnd(TopicPartition partition, String name, long restored) {}
        });
        streams.start();
    }
}
