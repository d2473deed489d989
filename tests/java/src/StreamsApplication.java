import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.processor.StateRestoreListener;

/**
 * The application of the streams suite, which xtask feeds, kills and checks. Its arguments are the
 * brokers and a directory for its state.
 *
 * <p>It joins {@code orders} (order: customer) with {@code payments} (order: amount) into {@code paid},
 * repartitions that by customer, and writes each change of a customer's count and sum in a window to
 * {@code totals}. Nothing is late and nothing is cached, so the output does not depend on timing.
 */
public final class StreamsApplication {
    private static final Duration WINDOW = Duration.ofSeconds(30);
    private static final Duration GRACE = Duration.ofDays(1);

    private StreamsApplication() {}

    public static void main(String[] arguments) {
        var streams = new KafkaStreams(topology(), settings(arguments[0], arguments[1]));
        streams.setGlobalStateRestoreListener(new Restores());
        // A new thread would carry on, and hide an error that the broker should not have given.
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        streams.start();
    }

    private static Topology topology() {
        var builder = new StreamsBuilder();
        KStream<String, String> orders = builder.stream("orders");
        KStream<String, String> payments = builder.stream("payments");
        KStream<String, String> paid = orders.join(
                payments,
                (customer, amount) -> customer + " " + amount,
                JoinWindows.ofTimeDifferenceAndGrace(WINDOW, GRACE),
                StreamJoined.as("unpaid"));
        paid.to("paid");
        paid.map((order, both) -> KeyValue.pair(both.split(" ")[0], both.split(" ")[1]))
                .groupByKey(Grouped.as("by-customer"))
                .windowedBy(TimeWindows.ofSizeAndGrace(WINDOW, GRACE))
                .aggregate(() -> "0 0", (customer, amount, total) -> add(total, amount), Materialized.as("sums"))
                .toStream((customer, total) -> customer.key() + "@" + customer.window().start())
                .to("totals");
        return builder.build();
    }

    private static String add(String total, String amount) {
        var parts = total.split(" ");
        return (Long.parseLong(parts[0]) + 1) + " " + (Long.parseLong(parts[1]) + Long.parseLong(amount));
    }

    private static Properties settings(String brokers, String stateDirectory) {
        var settings = new Properties();
        settings.put("application.id", "shop");
        settings.put("bootstrap.servers", brokers);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", 3);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("statestore.cache.max.bytes", 0);
        // Long enough that a kill mostly falls inside a transaction.
        settings.put("commit.interval.ms", 500);
        settings.put("repartition.purge.interval.ms", 2000);
        // The least that a broker allows by default. A killed member is waited for this long.
        settings.put("session.timeout.ms", 6000);
        settings.put("heartbeat.interval.ms", 500);
        return settings;
    }

    /** Tells xtask, on standard output, which stores have read records from their changelogs. */
    private static final class Restores implements StateRestoreListener {
        @Override
        public void onRestoreStart(TopicPartition changelog, String store, long start, long end) {}

        @Override
        public void onBatchRestored(TopicPartition changelog, String store, long end, long count) {}

        @Override
        public void onRestoreEnd(TopicPartition changelog, String store, long count) {
            if (count > 0) {
                System.out.println("restored " + store + " from " + changelog + ": " + count);
            }
        }
    }
}
