package kafka

import (
	"strings"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

func setSASL(sc *sarama.Config, mechanism, user, password string) {
	sasl := &sc.Net.SASL
	sasl.Enable, sasl.User, sasl.Password = true, user, password
	sasl.Mechanism = sarama.SASLMechanism(strings.ToUpper(mechanism))
	hash := scram.SHA512
	if sasl.Mechanism == sarama.SASLTypeSCRAMSHA256 {
		hash = scram.SHA256
	}
	sasl.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: hash} }
}

// scramClient implements [sarama.SCRAMClient].
type scramClient struct {
	*scram.ClientConversation

	hash scram.HashGeneratorFcn
}

func (s *scramClient) Begin(user, password, authzID string) error {
	// Kafka hashes a password without SASLprep, whose errors would also quote it.
	client, err := s.hash.NewClientUnprepped(user, password, authzID)
	if err != nil {
		return err
	}
	s.ClientConversation = client.NewConversation()
	return nil
}
