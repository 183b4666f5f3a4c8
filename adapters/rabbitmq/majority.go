package rabbitmq

import (
	"errors"
	"time"
)

// A node does not say that it is cut off from its cluster. It accepts and keeps connections, and
// delivers nothing. Only a request that needs the majority shows it, by going unanswered.

// How long a node may take over such a request. With no other host to go to, a node
// that is only slow gets as long as RabbitMQ itself would give it.
const majorityTimeout, onlyHostMajorityTimeout = 10 * time.Second, 30 * time.Second

var errCutOff = errors.New("the RabbitMQ node does not answer, as when it is cut off from its cluster")

// askMajority makes a request that needs the majority. If that goes unanswered, it ends the
// connection, so that the next is to another host, and returns errCutOff. Every subscription
// shares that connection, so the request must not be about a queue that lives on one node.
func (c *conn) askMajority(s *session, request func() error) error {
	timeout := onlyHostMajorityTimeout
	if len(c.settings.Hosts) > 1 {
		timeout = majorityTimeout
	}
	timer := time.AfterFunc(timeout, func() {
		c.settings.Logger.Warn(errCutOff.Error()+"; connecting again", "node", s.RemoteAddr().String(), "waited", timeout)
		s.retire()
		s.abort()
	})
	err := request()
	if !timer.Stop() {
		return errCutOff
	}
	return err
}

// pastCutOffNodes repeats a call that met a node which is cut off, until each host has had it.
func (c *conn) pastCutOffNodes(call func() error) (err error) {
	for range c.settings.Hosts {
		if err = call(); !errors.Is(err, errCutOff) {
			break
		}
	}
	return err
}
