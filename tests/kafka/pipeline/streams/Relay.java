import java.util.Properties;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/** Relay BOOTSTRAP APPLICATION FROM TO VALUE STATE_DIR: copies a topic exactly once, and fails the first time that it meets VALUE. */
public class Relay {
    public static void main(String[] arguments) {
        var hasFailed = new AtomicBoolean();
        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(Serdes.String(), Serdes.String()))
                .peek((key, value) -> {
                    if (value.equals(arguments[4]) && !hasFailed.getAndSet(true)) {
                        failOnceWritten();
                    }
                })
                .to(arguments[3], Produced.with(Serdes.String(), Serdes.String()));
        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[5]);
        settings.put("processing.guarantee", "exactly_once_v2");
        // No commit may come between the first records and the failure.
        settings.put("commit.interval.ms", "4000");
        settings.put("session.timeout.ms", "6000");
        settings.put("heartbeat.interval.ms", "500");
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> StreamThreadExceptionResponse.REPLACE_THREAD);
        streams.start();
    }

    /** The producer sends on a thread of its own, which gets a moment to write what is to be aborted. */
    private static void failOnceWritten() {
        try {
            Thread.sleep(2000);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
        throw new IllegalStateException("as planned");
    }
}
