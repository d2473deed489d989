import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.GroupAuthorizationException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.errors.SslAuthenticationException;
import org.apache.kafka.common.errors.TopicAuthorizationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.FieldSource;

/** The Java client against the brokers that tools/xtask/src/compat/security.rs describes. */
@Tag("security")
@Timeout(60)
class SecurityTest {
    static final List<String> MECHANISMS =
            List.of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER");
    private static final String MODULES = "org.apache.kafka.common.security.";

    @ParameterizedTest
    @FieldSource("MECHANISMS")
    void aLoginMayDoWhatItsAclsAllow(String mechanism) throws Exception {
        checkAcls(bySasl(mechanism, "alice-secret", "alice.token"), "alice-java-" + mechanism);
    }

    @Test
    void aCertificateMayDoWhatItsAclsAllow() throws Exception {
        checkAcls(byCertificate("alice.pem"), "alice-java-certificate");
    }

    @ParameterizedTest
    @FieldSource("MECHANISMS")
    void aWrongPasswordOrAnExpiredTokenIsRefused(String mechanism) {
        var login = bySasl(mechanism, "wrong-secret", "expired.token");
        assertInstanceOf(SaslAuthenticationException.class, refusal(login, "alice-java"));
    }

    @Test
    void anUntrustedClientIsRefused() {
        var login = byCertificate("false-alice.pem");
        assertInstanceOf(SslAuthenticationException.class, refusal(login, "alice-java"));
    }

    @Test
    void anUntrustedBrokerIsRefused() {
        var login = byCertificate("alice.pem");
        login.put("ssl.truststore.location", secret("false-ca.pem"));
        assertInstanceOf(SslAuthenticationException.class, refusal(login, "alice-java"));
    }

    @Test
    void eachMechanismLogsInAgainOnTheSameConnection() throws Exception {
        var producers = MECHANISMS.stream()
                .map(mechanism -> producer(bySasl(mechanism, "alice-secret", "alice.token")))
                .toList();
        try {
            while (producers.stream().anyMatch(each -> reauthentications(each, "successful") == 0)) {
                for (var producer : producers) {
                    send(producer, "alice-java-again");
                }
            }
            for (var producer : producers) {
                send(producer, "alice-java-again");
                assertEquals(0, reauthentications(producer, "failed"));
            }
        } finally {
            producers.forEach(KafkaProducer::close);
        }
    }

    private static void checkAcls(Map<String, Object> login, String topic) throws Exception {
        try (var producer = producer(login)) {
            send(producer, topic);
        }
        assertEquals(topic, firstValue(login, topic, topic));
        assertInstanceOf(TopicAuthorizationException.class, refusal(login, "forbidden"));
        assertThrows(GroupAuthorizationException.class, () -> firstValue(login, "forbidden", topic));
    }

    private static Map<String, Object> bySasl(String mechanism, String password, String token) {
        var login = trusting("BROKERS", "SASL_SSL");
        var user = "username=\"alice\" password=\"" + password + "\";";
        login.put("sasl.mechanism", mechanism);
        login.put("sasl.jaas.config", MODULES + switch (mechanism) {
            case "PLAIN" -> "plain.PlainLoginModule required " + user;
            case "OAUTHBEARER" ->
                    "oauthbearer.OAuthBearerLoginModule required file=\"" + secret(token) + "\";";
            default -> "scram.ScramLoginModule required " + user;
        });
        if (mechanism.equals("OAUTHBEARER")) {
            login.put("sasl.login.callback.handler.class", TokenFile.class);
        }
        return login;
    }

    private static Map<String, Object> byCertificate(String name) {
        var login = trusting("CERTIFIED_BROKERS", "SSL");
        login.put("ssl.keystore.type", "PEM");
        login.put("ssl.keystore.location", secret(name));
        return login;
    }

    private static Map<String, Object> trusting(String variable, String protocol) {
        return new HashMap<>(Map.of(
                "bootstrap.servers", System.getenv(variable),
                "security.protocol", protocol,
                "ssl.truststore.type", "PEM",
                "ssl.truststore.location", secret("ca.pem")));
    }

    private static String secret(String name) {
        return System.getenv("SECRETS") + "/" + name;
    }

    private static KafkaProducer<String, String> producer(Map<String, Object> login) {
        return new KafkaProducer<>(login, new StringSerializer(), new StringSerializer());
    }

    private static void send(KafkaProducer<String, String> producer, String topic) throws Exception {
        producer.send(new ProducerRecord<>(topic, topic)).get();
    }

    private static Throwable refusal(Map<String, Object> login, String topic) {
        var settings = new HashMap<>(login);
        // Or a refused request for a producer id may come first, and hide the cause.
        settings.put("enable.idempotence", false);
        try (var producer = producer(settings)) {
            return assertThrows(ExecutionException.class, () -> send(producer, topic)).getCause();
        }
    }

    private static String firstValue(Map<String, Object> login, String group, String topic) {
        var settings = new HashMap<>(login);
        settings.putAll(Map.of(
                "group.id", group, "auto.offset.reset", "earliest", "fetch.max.wait.ms", 10));
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(topic));
            return consumer.poll(Duration.ofMinutes(1)).iterator().next().value();
        }
    }

    private static double reauthentications(KafkaProducer<String, String> producer, String outcome) {
        return producer.metrics().values().stream()
                .filter(each -> each.metricName().name().equals(outcome + "-reauthentication-total"))
                .mapToDouble(each -> (double) each.metricValue())
                .findAny()
                .orElseThrow();
    }
}
