package registry

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sr"

	"millrace/tests/internal/suite"
)

type order struct {
	Item string `json:"item"`
}

// carry writes a record with one Serde, and reads it with another that knows only the registry.
func carry(t *testing.T, topic string, writer, reader *sr.Client, options ...kgo.Opt) {
	ctx := suite.Context(t)
	schema := sr.Schema{Type: sr.TypeJSON, Schema: `{"type":"object","title":"` + topic + `"}`}
	var encoder, decoder sr.Serde
	encoder.Register(must(writer.CreateSchema(ctx, topic+"-value", schema)).ID, order{}, sr.EncodeFn(json.Marshal))
	kafka := must(kgo.NewClient(append(options, kgo.AllowAutoTopicCreation())...))
	defer kafka.Close()
	sent := &kgo.Record{Topic: topic, Value: encoder.MustEncode(order{"flour"})}
	suite.Check(t, kafka.ProduceSync(ctx, sent).FirstErr())

	consumer := must(kgo.NewClient(append(options, kgo.ConsumeTopics(topic))...))
	defer consumer.Close()
	fetches := consumer.PollRecords(ctx, 1)
	suite.Check(t, fetches.Err())
	value := fetches.Records()[0].Value
	id, _, err := decoder.DecodeID(value)
	suite.Check(t, err)
	suite.Equal(t, must(reader.SchemaByID(ctx, id)), schema)
	decoder.Register(id, order{}, sr.DecodeFn(json.Unmarshal))
	suite.Equal(t, must(decoder.DecodeNew(value)), any(&order{"flour"}))
}

func TestASerdeCarriesARecord(t *testing.T) {
	seeds := kgo.SeedBrokers(strings.Split(suite.Address, ",")...)
	carry(t, "go-orders", client(t, urls[0]), client(t, urls[2]), seeds)
}

func TestTLSAndEachKindOfLogin(t *testing.T) {
	secret := func(name string) []byte { return must(os.ReadFile(filepath.Join(os.Getenv("SECRETS"), name))) }
	trusting := &tls.Config{RootCAs: x509.NewCertPool()}
	suite.Equal(t, trusting.RootCAs.AppendCertsFromPEM(secret("ca.pem")), true)
	certified := trusting.Clone()
	certified.Certificates = []tls.Certificate{must(tls.X509KeyPair(secret("alice.pem"), secret("alice.pem")))}
	as := func(options ...sr.ClientOpt) *sr.Client {
		return client(t, os.Getenv("SECURED_REGISTRY"), append([]sr.ClientOpt{sr.DialTLSConfig(trusting)}, options...)...)
	}
	byPassword := as(sr.BasicAuth("alice", "alice-secret"))
	carry(t, "alice-go", byPassword, as(sr.BearerToken(string(secret("alice.token")))),
		kgo.SeedBrokers(os.Getenv("SECURED_BROKERS")), kgo.DialTLSConfig(trusting),
		kgo.SASL(plain.Auth{User: "alice", Pass: "alice-secret"}.AsMechanism()))

	ctx := suite.Context(t)
	suite.Equal(t, must(as(sr.DialTLSConfig(certified)).SubjectVersions(ctx, "alice-go-value")), []int{1})
	refused(t, failure(as().Subjects(ctx)), 40101)
	refused(t, failure(as(sr.BasicAuth("alice", "wrong-secret")).Subjects(ctx)), 40101)
	refused(t, byPassword.SetMode(ctx, sr.ModeReadOnly)[0].Err, 40301)
}
