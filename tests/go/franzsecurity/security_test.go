// franz-go against the brokers that tools/xtask/src/compat/security.rs describes.
package franzsecurity

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"millrace/tests/internal/suite"
)

func secret(t *testing.T, name string) []byte {
	content, err := os.ReadFile(filepath.Join(os.Getenv("SECRETS"), name))
	suite.Check(t, err)
	return content
}

func trusting(t *testing.T, authority string) *tls.Config {
	roots := x509.NewCertPool()
	suite.Equal(t, roots.AppendCertsFromPEM(secret(t, authority)), true)
	return &tls.Config{RootCAs: roots}
}

func mechanisms(t *testing.T, password, token string) []sasl.Mechanism {
	return []sasl.Mechanism{
		plain.Auth{User: "alice", Pass: password}.AsMechanism(),
		scram.Auth{User: "alice", Pass: password}.AsSha256Mechanism(),
		scram.Auth{User: "alice", Pass: password}.AsSha512Mechanism(),
		oauth.Auth{Token: string(secret(t, token))}.AsMechanism(),
	}
}

func bySASL(t *testing.T, mechanism sasl.Mechanism) []kgo.Opt {
	return []kgo.Opt{kgo.SeedBrokers(suite.Address), kgo.DialTLSConfig(trusting(t, "ca.pem")), kgo.SASL(mechanism)}
}

func byCertificate(t *testing.T, name string) []kgo.Opt {
	identity, err := tls.X509KeyPair(secret(t, name), secret(t, name))
	suite.Check(t, err)
	config := trusting(t, "ca.pem")
	config.Certificates = []tls.Certificate{identity}
	return []kgo.Opt{kgo.SeedBrokers(os.Getenv("CERTIFIED_BROKERS")), kgo.DialTLSConfig(config)}
}

func logins(t *testing.T) map[string][]kgo.Opt {
	all := map[string][]kgo.Opt{"certificate": byCertificate(t, "alice.pem")}
	for _, mechanism := range mechanisms(t, "alice-secret", "alice.token") {
		all[mechanism.Name()] = bySASL(t, mechanism)
	}
	return all
}

func newClient(t *testing.T, login []kgo.Opt, options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(100*time.Millisecond))
	client, err := kgo.NewClient(append(options, login...)...)
	suite.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func send(t *testing.T, client *kgo.Client, topic, value string) error {
	return client.ProduceSync(suite.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr()
}

func refused(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// A traffic counts what a client's hooks report.
type traffic struct{ connections, logins, throttled atomic.Int64 }

func (c *traffic) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c.connections.Add(1)
}

func (c *traffic) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.SASLHandshake.Int16() {
		c.logins.Add(1)
	}
}

func (c *traffic) OnBrokerThrottle(_ kgo.BrokerMetadata, wait time.Duration, _ bool) {
	c.throttled.Add(int64(wait))
}

func TestEachLoginMayDoWhatItsACLsAllow(t *testing.T) {
	for name, login := range logins(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic, producer := "alice-go-"+name, newClient(t, login)
			suite.Check(t, send(t, producer, topic, name))
			fetches := newClient(t, login, kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic)).PollFetches(suite.Context(t))
			suite.Check(t, fetches.Err())
			suite.Equal(t, string(fetches.Records()[0].Value), name)

			refused(t, send(t, producer, "forbidden", name), kerr.TopicAuthorizationFailed)
			fetches = newClient(t, login, kgo.ConsumerGroup("forbidden"), kgo.ConsumeTopics(topic)).PollFetches(suite.Context(t))
			refused(t, fetches.Err(), kerr.GroupAuthorizationFailed)
		})
	}
}

func TestEachMechanismLogsInAgainOnTheSameConnection(t *testing.T) {
	waiting := map[*kgo.Client]*traffic{}
	for _, mechanism := range mechanisms(t, "alice-secret", "alice.token") {
		seen := new(traffic)
		waiting[newClient(t, bySASL(t, mechanism), kgo.WithHooks(seen))] = seen
	}
	suite.Until(t, "each has sent a record after a second login", func() bool {
		for client, seen := range waiting {
			again := seen.logins.Load() > seen.connections.Load()
			suite.Check(t, send(t, client, "alice-go-again", "value"))
			if again {
				delete(waiting, client)
			}
		}
		return len(waiting) == 0
	})
}

func TestAWrongPasswordAndAnExpiredTokenAreRefused(t *testing.T) {
	for _, mechanism := range mechanisms(t, "wrong-secret", "expired.token") {
		t.Run(mechanism.Name(), func(t *testing.T) {
			err := newClient(t, bySASL(t, mechanism)).Ping(suite.Context(t))
			refused(t, err, kerr.SaslAuthenticationFailed)
		})
	}
}

func TestAnUntrustedClientIsRefused(t *testing.T) {
	// A write can meet the closed socket before a read has met the alert.
	suite.Until(t, "the broker's alert is seen", func() bool {
		err := newClient(t, byCertificate(t, "false-alice.pem")).Ping(suite.Context(t))
		suite.Equal(t, err != nil, true)
		return strings.Contains(err.Error(), "remote error: tls:")
	})
}

func TestAnUntrustedBrokerIsRefused(t *testing.T) {
	login := []kgo.Opt{kgo.SeedBrokers(suite.Address), kgo.DialTLSConfig(trusting(t, "false-ca.pem"))}
	err := newClient(t, login).Ping(suite.Context(t))
	suite.Equal(t, errors.As(err, new(x509.UnknownAuthorityError)), true)
}

func TestAQuotaThrottlesItsClientAlone(t *testing.T) {
	// A little over the ten seconds' worth that may be sent at once.
	value := strings.Repeat("x", 110_000)
	for id, want := range map[string]bool{"throttled": true, "free": false} {
		seen, topic, login := new(traffic), "alice-go-"+id, logins(t)["SCRAM-SHA-512"]
		client := newClient(t, login, kgo.ClientID(id), kgo.WithHooks(seen), kgo.ProducerBatchCompression(kgo.NoCompression()))
		suite.Check(t, send(t, client, topic, value))
		suite.Check(t, send(t, client, topic, "after"))
		suite.Equal(t, seen.throttled.Load() > 0, want)
	}
}
