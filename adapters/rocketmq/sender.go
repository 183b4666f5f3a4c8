package rocketmq

import (
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
)

// sendTimeout is above the five seconds for which a broker waits for its disk.
const sendTimeout = 8 * time.Second

type nativeProducer interface {
	SendSync(ctx context.Context, msgs ...*primitive.Message) (*primitive.SendResult, error)
	Shutdown() error
}

// sender is the only user of the client's producer, which it starts on first use.
//
// The producer encodes batches and runs the user's interceptors. The last
// interceptor is [sender.transmit], which uses our connections in place of the
// producer's. Those verify no certificate, and keep a broker's old address for
// 30 seconds after it has moved.
type sender struct {
	cfg config
	// sending counts the sends under way. The shutdown waits for them, because it would race with them.
	sending sync.WaitGroup

	mu          sync.Mutex
	producer    nativeProducer
	settings    producerSettings
	client      *remoting.Client
	stopLogging func()
}

// producerSettings are the native options that transmit has to apply.
type producerSettings struct {
	group         string
	timeout       time.Duration
	compressFrom  int
	compressLevel int
}

// addrKey carries the broker's address through the producer, in the context.
type addrKey struct{}

// send stores msgs, in order, in the queue that the first one names.
func (s *sender) send(ctx context.Context, addr string, msgs []*primitive.Message) (*primitive.SendResult, error) {
	p, err := s.start()
	if err != nil {
		return nil, fmt.Errorf("start the producer: %w", err)
	}
	ctx = context.WithValue(ctx, addrKey{}, addr)
	type outcome struct {
		result *primitive.SendResult
		err    error
	}
	done := make(chan outcome, 1)
	// A write to a broker that has stopped reading ignores ctx.
	s.sending.Go(func() {
		result, err := p.SendSync(ctx, msgs...)
		if err == nil && result.Status != primitive.SendOK {
			err = errors.New("an interceptor did not pass the message on")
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

func (s *sender) transmit(ctx context.Context, req, reply any, _ primitive.Invoker) error {
	addr, hasAddr := ctx.Value(addrKey{}).(string)
	msg, isMessage := req.(*primitive.Message)
	result, isResult := reply.(*primitive.SendResult)
	if !hasAddr || !isMessage || !isResult || msg.Queue == nil {
		return errors.New("an interceptor dropped the context, the queue or the result of a send")
	}
	if call, ok := primitive.GetProducerCtx(ctx); ok {
		call.BrokerAddr, call.MQ = addr, *msg.Queue
	}
	if !msg.Batch && !msg.Compress && len(msg.Body) >= s.settings.compressFrom {
		var packed bytes.Buffer
		// As in the client, a level that zlib lacks switches compression off.
		if w, err := zlib.NewWriterLevel(&packed, s.settings.compressLevel); err == nil {
			_, _ = w.Write(msg.Body) // a buffer takes all
			_ = w.Close()
			msg.Compress, msg.CompressedBody = true, packed.Bytes()
		}
	}

	sent, err := s.client.Send(ctx, addr, s.settings.group, msg)
	if errors.Is(err, remoting.ErrConnectionLost) && ctx.Err() == nil {
		// A connection that died while idle shows only now. The queue stays the same, to keep order.
		sent, err = s.client.Send(ctx, addr, s.settings.group, msg)
	}
	if err == nil {
		*result = sent
	}
	return err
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
	transport := s.cfg.remoting
	transport.Timeout = s.settings.timeout
	s.producer, s.client, s.stopLogging = p, remoting.NewClient(transport, remoting.Events{}), stopLogging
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
		// It asks them nothing, but without any it would ask a public host for their addresses.
		producer.WithNsResolver(primitive.NewPassthroughResolver(nameServers)),
		producer.WithNamespace(""),
		// Producers with one instance name share one client.
		producer.WithInstanceName(newClientID()),
		producer.WithInterceptor(s.transmit),
		readSettings[producer.Option](&s.settings),
	})
}

// readSettings is a producer option that copies out what the options before it have set.
func readSettings[O ~func(*T), T any](into *producerSettings) O {
	return func(options *T) {
		field := reflect.ValueOf(options).Elem().FieldByName
		*into = producerSettings{
			group:         field("GroupName").String(),
			timeout:       time.Duration(field("SendMsgTimeout").Int()),
			compressFrom:  int(field("CompressMsgBodyOverHowmuch").Int()),
			compressLevel: int(field("CompressLevel").Int()),
		}
	}
}

// ownTransport is a producer option that gives the producer a copy of the
// client's transport settings. Otherwise a user's WithTls writes to the process-wide
// ones, and switches TLS on or off for every other client. The options' type is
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.producer == nil {
		return nil
	}
	s.client.Close()
	s.sending.Wait()
	defer s.stopLogging()
	return s.producer.Shutdown()
}
