package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/broker/driver"
)

// Option adjusts the driver in ways that a URL cannot express.
type Option func(*options)

type options struct {
	producer []producer.Option
	tags     map[stream][]string
}

// stream is what one group reads of one topic, by the user's names.
type stream struct{ topic, group string }

// WithTags delivers to group only those messages of topic whose [MetadataTag]
// is one of tags. The rest are skipped for good, so every member of the group
// must have the same filter.
func WithTags(topic, group string, tags ...string) Option {
	tags = slices.Clone(tags)
	return func(o *options) { o.tags[stream{topic, group}] = tags }
}

// WithProducerOptions passes native options to the client's producer, such as a
// send timeout, compression or interceptors. The adapter keeps the last word on
// name servers, credentials, connections, namespace, instance name, retries and
// the choice of queue.
func WithProducerOptions(opts ...producer.Option) Option {
	return func(o *options) { o.producer = append(o.producer, opts...) }
}

// Driver serves rocketmq:// URLs.
func Driver(opts ...Option) adapters.Driver {
	return newDriver(opts, func(*conn) {})
}

func newDriver(opts []Option, opened func(*conn)) adapters.Driver {
	return adapters.Driver(driver.New(driver.Spec{
		Schemes: []string{"rocketmq"},
		Options: []string{"consume", "max_retries", "namespace", "queues", "cluster"},
		Open: func(ctx context.Context, s driver.Settings) (driver.Conn, error) {
			cfg, err := newConfig(s, opts)
			if err != nil {
				return nil, err
			}
			c, err := open(ctx, cfg)
			if err != nil {
				return nil, err
			}
			opened(c)
			return c, nil
		},
	}))
}

func applyOptions(opts []Option) (options, error) {
	o := options{tags: map[stream][]string{}}
	for _, apply := range opts {
		apply(&o)
	}
	for s, tags := range o.tags {
		var err error
		if len(tags) == 0 {
			err = errors.New("no tag is given")
		}
		for _, tag := range tags {
			err = errors.Join(err, checkTag(tag))
		}
		if err != nil {
			return o, fmt.Errorf("WithTags(%q, %q): %w", s.topic, s.group, err)
		}
	}
	return o, nil
}
