package sarama

import (
	"testing"

	"github.com/IBM/sarama"

	"millrace/tests/internal/suite"
)

func TestAbortedRecordsAreReadOnlyUncommitted(t *testing.T) {
	createTopic(t, "atomic", 1, nil)
	config := newConfig()
	config.Producer.Idempotent = true
	config.Producer.Transaction.ID = "atomic"
	config.Net.MaxOpenRequests = 1
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	producer, err := sarama.NewSyncProducerFromClient(newClient(t, config))
	suite.Check(t, err)
	for _, value := range []string{"kept", "dropped", "kept too"} {
		suite.Check(t, producer.BeginTxn())
		suite.Check(t, producer.SendMessages(messages("atomic", []string{value})))
		if value == "dropped" {
			suite.Check(t, producer.AbortTxn())
		} else {
			suite.Check(t, producer.CommitTxn())
		}
	}
	suite.Check(t, producer.Close())

	suite.Equal(t, values(read(t, config, "atomic", 2)), []string{"kept", "kept too"})
	suite.Equal(t, values(read(t, newConfig(), "atomic", 3)), []string{"kept", "dropped", "kept too"})
}
