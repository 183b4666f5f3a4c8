package outbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/internal/relay"
	"github.com/oncemill/oncemill/internal/wire"
)

// DefaultBroker is the name of the publisher that [NewRelay] is given.
const DefaultBroker = "default"

// Routes gives a relay several brokers, and says which one each topic starts on.
//
// A topic's route is stored before its first message is sent. From then on only
// "oncemill routes switch" changes it, so a relay with an old configuration cannot send
// to the wrong broker. A relay that lacks a topic's broker leaves its rows to other relays.
type Routes struct {
	// Brokers has each broker's publisher, under a name that is the same in every relay.
	// A name has up to 64 lower-case letters, digits, dashes and underscores.
	Brokers map[string]message.Publisher
	// Topics names a broker for each topic. The entry "*" is for all other topics, and
	// may be left out if there is only one broker, or one is named [DefaultBroker].
	Topics map[string]string
}

func (r Routes) withDefaults() (Routes, error) {
	names := slices.Sorted(maps.Keys(r.Brokers))
	if len(names) == 0 {
		return r, errors.New("outbox: Routes has no broker")
	}
	for _, name := range names {
		if err := wire.CheckBrokerName(name); err != nil {
			return r, fmt.Errorf("outbox: %w", err)
		}
		switch r.Brokers[name].(type) {
		case nil:
			return r, errors.New("outbox: the publisher is nil, for broker " + name)
		case *Outbox, txPublisher:
			return r, errors.New("outbox: a relay needs the broker's publisher, not the outbox's")
		}
	}
	topics := map[string]string{}
	if len(names) == 1 {
		topics[relay.AnyTopic] = names[0]
	} else if slices.Contains(names, DefaultBroker) {
		topics[relay.AnyTopic] = DefaultBroker
	}
	for topic, name := range r.Topics {
		if topics[topic] = name; !slices.Contains(names, name) {
			return r, fmt.Errorf("outbox: topic %.255q is routed to %.64q, but the brokers are %s", topic, name, strings.Join(names, ", "))
		}
	}
	if topics[relay.AnyTopic] == "" {
		return r, fmt.Errorf(`outbox: no broker is named for topics that have no route: route "*" to one of %s`, strings.Join(names, ", "))
	}
	return Routes{Brokers: r.Brokers, Topics: topics}, nil
}
