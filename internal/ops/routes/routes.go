// Package routes moves a topic from one broker to another, and keeps each ordering key in sequence.
//
// A key's first message on the new broker must not overtake its last on the old. Only the
// consumers know when that one has been taken, and some of them are not ours. So a switch
// pauses the topic in the outbox, waits until the old broker is drained for every group, and
// only then changes the route. A message that is waiting or dead at its consumer counts as
// taken, because the guard keeps the order from there on.
//
// The pause is a lease. If the switch dies or gives up, the topic goes on by the old broker.
package routes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Site is the databases and brokers around one outbox.
type Site struct {
	Producer *engine.Engine
	// Consumers are further databases in which consumers keep their records.
	Consumers []*engine.Engine
	Brokers   map[string]*adapters.Broker
	// IgnoreGroups are not waited for, and need not exist on the new broker.
	IgnoreGroups []string
	// Since, if set, leaves out the logged messages that are older, such as one that is lost for good.
	Since time.Duration
}

// ErrUnknown is in the error for a topic or a broker that is not known.
var ErrUnknown = errors.New("not known")

// databases lists those in which a consumer may be registered.
func (s Site) databases() []*engine.Engine {
	return append([]*engine.Engine{s.Producer}, s.Consumers...)
}

func (s Site) broker(name string) (*adapters.Broker, error) {
	if b := s.Brokers[name]; b != nil {
		return b, nil
	}
	return nil, fmt.Errorf("the broker %.64q is %w: the configuration has %s", name, ErrUnknown, strings.Join(slices.Sorted(maps.Keys(s.Brokers)), ", "))
}

// Previous returns the state of each group on the broker that a topic has left.
func (s Site) Previous(ctx context.Context, route tables.Route) ([]Group, error) {
	old, err := s.broker(route.Previous)
	if err != nil {
		return nil, err
	}
	return (&drain{Site: s, topic: route.Topic, old: old, to: route.SwitchedAt}).look(ctx, false)
}
