import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;

/** Logs in with the token in the JAAS option `file`, and leaves its expiry to the broker. */
public final class TokenFile implements AuthenticateCallbackHandler {
    private record Token(
            String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    private Path file;

    @Override
    public void configure(Map<String, ?> all, String mechanism, List<AppConfigurationEntry> jaas) {
        file = Path.of((String) jaas.get(0).getOptions().get("file"));
    }

    @Override
    public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
        for (var callback : callbacks) {
            if (!(callback instanceof OAuthBearerTokenCallback wanted)) {
                throw new UnsupportedCallbackException(callback);
            }
            long now = System.currentTimeMillis();
            wanted.token(new Token(Files.readString(file), Set.of(), now + 3_600_000, "alice", now));
        }
    }

    @Override
    public void close() {}
}
