package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/configfile"
	"github.com/oncemill/oncemill/internal/broker/driver"
	"github.com/oncemill/oncemill/internal/settings"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/telemetry/metrics"
)

// broker is one of a service's brokers.
type broker struct {
	*adapters.Broker
	// declared is closed once every handler that reads from the broker has its group there.
	declared chan struct{}
}

// openBrokers opens those that the user has not.
func (s *Service) openBrokers(ctx context.Context, configs map[string]adapters.Config, drivers []adapters.Driver) (err error) {
	all, toOpen := map[string]*adapters.Broker{}, map[string]adapters.Config{}
	maps.Copy(all, s.cfg.Brokers)
	if s.cfg.Broker != nil {
		if all[outbox.DefaultBroker] != nil {
			return errors.New(`Config.Broker is the broker named "default", and Config.Brokers has that name too`)
		}
		all[outbox.DefaultBroker] = s.cfg.Broker
	}
	if len(s.cfg.Brokers) > 0 {
		configs = nil
	} else if len(configs) == 0 {
		configs = map[string]adapters.Config{outbox.DefaultBroker: {}} // Open says what is missing
	}
	for name, cfg := range configs {
		if all[name] == nil {
			cfg.Logger, cfg.ConnectLater = s.log, true
			toOpen[name] = cfg
		}
	}
	if s.opened, err = settings.OpenBrokers(ctx, toOpen, drivers...); err != nil {
		return err
	}
	maps.Copy(all, s.opened)
	s.brokers = map[string]broker{}
	for name, b := range all {
		if b == nil {
			return fmt.Errorf("Config.Brokers[%.70q] is nil", name)
		}
		s.brokers[name] = broker{b, make(chan struct{})}
	}
	return nil
}

// Broker is the broker named "default". If there is none, it is the one for topics that have no route of their own.
func (s *Service) Broker() *adapters.Broker {
	if b, found := s.brokers[outbox.DefaultBroker]; found {
		return b.Broker
	}
	return s.brokers[cmp.Or(s.cfg.Routes["*"], s.brokerNames()[0])].Broker
}

// Brokers returns all the service's brokers by name. A plain handler reads from several through [adapters.FanIn].
func (s *Service) Brokers() map[string]*adapters.Broker {
	all := map[string]*adapters.Broker{}
	for name, b := range s.brokers {
		all[name] = b.Broker
	}
	return all
}

func (s *Service) brokerNames() []string { return slices.Sorted(maps.Keys(s.brokers)) }

func (s *Service) watchBrokers(m *metrics.Metrics) (err error) {
	if settings.OnlyDefault(s.brokers) {
		return m.WatchBroker(s.Broker())
	}
	for name, b := range s.brokers {
		err = errors.Join(err, m.WatchNamedBroker(name, b))
	}
	return err
}

// reads reports whether the handler reads from the named broker.
func (h handler) reads(broker string) bool {
	return len(h.opts.Brokers) == 0 || slices.Contains(h.opts.Brokers, broker)
}

func (s *Service) checkBrokerNames(names []string) error {
	for _, name := range names {
		if _, known := s.brokers[name]; !known {
			return fmt.Errorf("Options.Brokers has the unknown broker %s%s", configfile.Quote(name),
				cmp.Or(configfile.Suggest(name, s.brokerNames()), "; the brokers are "+strings.Join(s.brokerNames(), ", ")))
		}
	}
	return nil
}

// subscriberFor joins the handler's group on each broker only after it has been declared
// there, because joining would create the group at the oldest message.
func (s *Service) subscriberFor(h handler) message.Subscriber {
	var subs []message.Subscriber
	for _, name := range s.brokerNames() {
		if b := s.brokers[name]; h.reads(name) {
			subs = append(subs, driver.SubscriberAfter(b.Broker, s.groupOf(h), b.declared))
		}
	}
	return adapters.FanIn(subs...)
}

func (s *Service) relayRoutes() outbox.Routes {
	routes := outbox.Routes{Brokers: map[string]message.Publisher{}, Topics: s.cfg.Routes}
	for name, b := range s.brokers {
		routes.Brokers[name] = &heldPublisher{Publisher: b.Publisher(), service: s, broker: b}
	}
	return routes
}

// heldPublisher makes a broker look down to the relay until the service's own handlers have
// their groups there. A group that is made later may never get the service's first messages.
type heldPublisher struct {
	message.Publisher
	service  *Service
	broker   broker
	released atomic.Bool
}

var errHeld = backoff.Unavailable(errors.New("the service's handlers have not subscribed at this broker yet"))

func (p *heldPublisher) isHeld() bool {
	if p.released.Load() {
		return false
	}
	// Nothing declares a plain handler's group, so that exists only once the handler has joined it.
	if !isClosed(p.broker.declared) || p.service.hasPlainHandlers && driver.IsJoining(p.broker.Broker) {
		return true
	}
	p.released.Store(true)
	return false
}

func (p *heldPublisher) Publish(topic string, msgs ...*message.Message) error {
	if p.isHeld() {
		return errHeld
	}
	return p.Publisher.Publish(topic, msgs...)
}

// Bursts implements [wire.Burster].
func (p *heldPublisher) Bursts() wire.PublishBurst {
	if p.isHeld() {
		return nil
	}
	return wire.BurstsOf(p.Publisher)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
