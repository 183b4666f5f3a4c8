package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
)

// sendTimeout is above the five seconds for which a broker waits for its disk. It
// is also how long the client takes to give up a send whose connection has broken.
const sendTimeout = 8 * time.Second

// addressTries add up to about two seconds.
const addressTries = 9

type nativeProducer interface {
	SendSync(ctx context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error)
	Shutdown() error
}

// sender is the only user of the client's producer, which it starts on first use.
type sender struct {
	cfg config
	// calls must be over before the shutdown, with which they would race.
	calls sync.WaitGroup

	mu          sync.Mutex
	producer    nativeProducer
	stopLogging func()
}

// send stores msgs, in order, in the queue that the first one names.
func (s *sender) send(ctx context.Context, msgs []*primitive.Message) (*primitive.SendResult, error) {
	p, err := s.start()
	if err != nil {
		return nil, fmt.Errorf("start the producer: %w", err)
	}
	type outcome struct {
		result *primitive.SendResult
		err    error
	}
	done := make(chan outcome, 1)
	// The client ignores ctx while it looks up a route or waits for its connection.
	s.calls.Go(func() {
		result, err := sendOnce(ctx, p, msgs)
		if refused := new(remoting.Error); err != nil && !errors.As(err, &refused) && ctx.Err() == nil {
			// A connection that died while idle shows only now. The queue stays the same, to keep order.
			result, err = sendOnce(ctx, p, msgs)
		}
		done <- outcome{result, err}
	})
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func sendOnce(ctx context.Context, p nativeProducer, msgs []*primitive.Message) (*primitive.SendResult, error) {
	result, err := p.SendSync(ctx, msgs...)
	for try := 1; lacksAddress(err) && try <= addressTries; try++ {
		if backoff.Sleep(ctx, backoff.Delay(try, 5*time.Millisecond, time.Second)) {
			result, err = p.SendSync(ctx, msgs...)
		}
	}
	if err != nil {
		// The client has a refusal's code only as text.
		var code int
		if _, scanErr := fmt.Sscanf(err.Error(), "CODE: %d,", &code); scanErr == nil {
			_, remark, _ := strings.Cut(err.Error(), "DESC: ")
			return nil, &remoting.Error{Code: code, Remark: remark}
		}
		return nil, err
	}
	if result.Status != primitive.SendOK {
		return nil, fmt.Errorf("the broker may lose the message: %s", statusText(result.Status))
	}
	return result, nil
}

// lacksAddress spots a send that was not tried, because it came between the client's
// learning a topic's queues and its learning their brokers' addresses.
func lacksAddress(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "topic=") && strings.HasSuffix(err.Error(), "route info not found")
}

func statusText(status primitive.SendStatus) string {
	switch status { //nolint:exhaustive // The rest have no better name than their number.
	case primitive.SendFlushDiskTimeout:
		return "its disk flush timed out"
	case primitive.SendFlushSlaveTimeout:
		return "its replica timed out"
	case primitive.SendSlaveNotAvailable:
		return "its replica is not available"
	default:
		return fmt.Sprintf("send status %d", status)
	}
}

func (s *sender) start() (nativeProducer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.producer != nil {
		return s.producer, nil
	}
	stopLogging := forwardClientLogs(s.cfg.Logger)
	p, err := producer.NewDefaultProducer(s.producerOptions()...)
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		stopLogging()
		return nil, err
	}
	s.producer, s.stopLogging = p, stopLogging
	return p, nil
}

func (s *sender) producerOptions() []producer.Option {
	// The client refuses a host name, unless it comes after a scheme, which it then strips.
	var nameServers []string
	for _, addr := range s.cfg.remoting.NameServers {
		nameServers = append(nameServers, "http://"+addr)
	}
	defaults := []producer.Option{
		ownTransport[producer.Option](),
		producer.WithGroupName(s.cfg.names.producerGroup("oncemill.publisher")),
		producer.WithSendMsgTimeout(sendTimeout),
		// Batches are never compressed, and a message's fate should not depend on its company.
		producer.WithCompressMsgBodyOverHowmuch(math.MaxInt32),
	}
	return slices.Concat(defaults, s.cfg.producer, []producer.Option{
		producer.WithNsResolver(primitive.NewPassthroughResolver(nameServers)),
		producer.WithCredentials(s.cfg.remoting.Credentials),
		producer.WithTls(s.cfg.TLS != nil),
		producer.WithNamespace(""),
		// Producers with one instance name share one set of name servers and credentials.
		producer.WithInstanceName(newClientID()),
		producer.WithRetry(0),
		producer.WithQueueSelector(producer.NewManualQueueSelector()),
	})
}

// ownTransport is a producer option that gives the producer a copy of the
// client's transport settings. Otherwise WithTls writes to the process-wide ones,
// and switches TLS on or off for every other client. The options' type is
// unexported, hence the type parameter and the reflection.
func ownTransport[O ~func(*T), T any]() O {
	return func(options *T) {
		field := reflect.ValueOf(options).Elem().FieldByName("RemotingClientConfig")
		own := reflect.New(field.Type().Elem())
		own.Elem().Set(field.Elem())
		field.Set(own)
	}
}

func (s *sender) close() error {
	s.calls.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.producer == nil {
		return nil
	}
	defer s.stopLogging()
	return s.producer.Shutdown()
}
