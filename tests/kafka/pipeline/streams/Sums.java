import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;

/** Sums BOOTSTRAP APPLICATION FROM TO STATE_DIR: writes the final sum of each tumbling, hopping and session window. */
public class Sums {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        var amounts = builder.<String, String>stream(arguments[2]).groupByKey(Grouped.with(Serdes.String(), Serdes.String()));
        var grace = Duration.ofSeconds(10);
        var minutes = TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), grace);
        var sessions = SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(20), grace);
        write("tumbling", amounts.windowedBy(minutes).reduce(Sums::add), arguments[3]);
        write("hopping", amounts.windowedBy(minutes.advanceBy(Duration.ofSeconds(25))).reduce(Sums::add), arguments[3]);
        write("session", amounts.windowedBy(sessions).reduce(Sums::add), arguments[3]);

        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[4]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("dsl.store.suppliers.class", "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers");
        settings.put("statestore.cache.max.bytes", "0");
        new KafkaStreams(builder.build(), settings).start();
    }

    private static String add(String one, String other) {
        return String.valueOf(Long.parseLong(one) + Long.parseLong(other));
    }

    private static void write(String kind, KTable<Windowed<String>, String> sums, String topic) {
        sums.suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
            .toStream()
            .filter((window, sum) -> sum != null)
            .map((it, sum) -> KeyValue.pair(it.key(), kind + " " + it.window().start() + " " + it.window().end() + " " + sum))
            .to(topic);
    }
}
