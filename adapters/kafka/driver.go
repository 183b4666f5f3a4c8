package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Option adjusts the driver.
type Option func(*config)

// WithSaramaConfig lets edit change the configuration of each sarama client,
// after the adapter has filled it in. It may be called concurrently. Use it for
// compression, OAuth, a proxy and the like. Lowering RequiredAcks, Idempotent,
// IsolationLevel or Offsets.Initial gives up the guarantee that rests on it.
// The Return flags, AutoCommit.Enable, Metadata.Full and the transactional id
// are the adapter's own, and are set afterwards. Fetch.Max and RackID have no
// effect: every record is fetched, and from its partition's leader. MaxWaitTime
// and Fetch.Min apply only until a subscription has been idle for 2s. A
// cooperative balance strategy assigns as usual, but a rebalance still stops
// all of a member's partitions.
func WithSaramaConfig(edit func(*sarama.Config)) Option {
	return func(c *config) {
		if edit != nil {
			c.edits = append(c.edits, edit)
		}
	}
}

// Driver returns the driver for kafka:// URLs, to pass to [adapters.Open].
func Driver(opts ...Option) adapters.Driver {
	return newDriver(opts, func(*conn) {})
}

// newDriver tells opened of each connection that the driver makes.
func newDriver(opts []Option, opened func(*conn)) adapters.Driver {
	return adapters.Driver(driver.New(driver.Spec{
		Schemes: []string{"kafka"},
		Options: optionNames,
		Open: func(ctx context.Context, s driver.Settings) (driver.Conn, error) {
			c, err := open(ctx, s, opts)
			if err != nil {
				return nil, err
			}
			opened(c)
			return c, nil
		},
	}))
}

// conn implements [driver.Conn].
type conn struct {
	cfg *config
	// ready holds the names of the topics that were last seen to exist.
	ready sync.Map
	// sentries is shared by the fetchers of all subscriptions.
	sentries sentries
	// batching sends what it can in one batch. solo sends one record per batch,
	// to learn which record of a refused batch was at fault.
	batching, solo *lazyProducer
	bursts         *burstWriters
	checker        *checker
}

func open(ctx context.Context, s driver.Settings, opts []Option) (*conn, error) {
	cfg, err := newConfig(s, opts)
	if err != nil {
		return nil, err
	}
	if err := cfg.withAdmin(ctx, func(sarama.ClusterAdmin) error { return nil }); err != nil {
		cfg.nodes.close()
		return nil, cfg.explainOpen(err)
	}
	return &conn{
		cfg:      cfg,
		batching: newLazyProducer(cfg, func(*sarama.Config) {}),
		solo:     newLazyProducer(cfg, oneRecordPerBatch),
		bursts:   newBurstWriters(cfg),
		checker:  newChecker(cfg),
	}, nil
}

func (c *conn) Close() error {
	c.batching.close()
	c.solo.close()
	c.bursts.close()
	c.cfg.nodes.close()
	return nil
}

// explainOpen tells a mistake in the configuration from an outage.
func (c *config) explainOpen(err error) error {
	if _, bad := errors.AsType[sarama.ConfigurationError](err); bad || isTLSRefusal(err) {
		return err
	}
	if isAny(err, sarama.ErrSASLAuthenticationFailed, sarama.ErrUnsupportedSASLMechanism, sarama.ErrIllegalSASLState) {
		return fmt.Errorf("log in as %q with sasl_mechanism %s: %w", c.Username, c.mechanism, err)
	}
	if isHangUp(err) {
		err = fmt.Errorf("%w (the broker hung up: check whether this port expects TLS or SASL)", err)
	}
	return backoff.Unavailable(err)
}
