package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	// relayQuiet is the longest that a relay with work to do goes without sending or trying.
	relayQuiet = time.Minute
	// maxNamed is how many topics a finding lists.
	maxNamed = 5
)

func (c *checks) outbox(ctx context.Context) (string, error) {
	var pending tables.Amount
	var unsent []tables.TopicBacklog
	for _, b := range c.Outbox.Value {
		pending = pending.Plus(b.Pending)
		if c.IsLate(b.PendingSince) {
			if !c.explainStall(ctx, b) {
				unsent = append(unsent, b)
			}
		} else if b.Error != "" {
			c.add(Finding{Level: Warn, Kind: BrokerFailing, Topic: display.Text(b.Topic), Since: b.PendingSince},
				fmt.Sprintf("the relay is retrying rows of %s; publishing failed with: %s", display.Text(b.Topic), display.Text(b.Error).Summary(300)), mendBroker)
		}
	}
	if len(unsent) > 0 {
		c.noRelay(unsent)
	}
	for _, b := range c.Outbox.Value {
		if topic := display.Text(b.Topic); b.Parked.N > 0 {
			c.add(Finding{Level: Warn, Kind: ParkedRows, Topic: topic, Since: b.ParkedSince},
				fmt.Sprintf("%s of %s", count(b.Parked, "parked row"), topic), "run oncemill dead list --source outbox, then replay or discard each")
		}
	}
	return count(pending, "pending row"), c.Outbox.Err
}

const mendBroker = "mend the broker or the topic; the relay then goes on by itself"

// Route returns a topic's stored route, which is zero if it has none.
func (v *Vitals) Route(topic string) tables.Route {
	if i := slices.IndexFunc(v.Routes.Value, func(r tables.Route) bool { return r.Topic == topic }); i >= 0 {
		return v.Routes.Value[i]
	}
	return tables.Route{}
}

// explainStall reports a topic whose rows are old, if there is a sign that some relay runs.
// Relays leave no heartbeat, so the signs are a row that was tried lately, and the sent log.
func (c *checks) explainStall(ctx context.Context, b tables.TopicBacklog) (explained bool) {
	topic, route := display.Text(b.Topic), c.Route(b.Topic)
	say := func(kind Kind, cause, fix string) bool {
		c.add(Finding{Level: Fail, Kind: kind, Topic: topic, Since: b.PendingSince},
			fmt.Sprintf("stalled: %s of %s, the oldest for %s; %s", count(b.Pending, "pending row"), topic, c.age(b.PendingSince), cause), fix)
		return true
	}
	ofTopic, ofAny := c.lastSent(ctx, b.Topic), readPart(ctx, c.Vitals, c.tables.Health().LastSent, c.tables.Layout().Sent()).Value
	oldestIsHeld := b.HeldSince.Equal(b.PendingSince)
	const behindParked = "it waits for an earlier row of its ordering key"
	switch {
	case route.MovingTo != "":
		return say(Switching, "a switch to the broker "+route.MovingTo+" has paused the topic",
			"see that every consumer of the topic is running, so that the old broker drains, or interrupt oncemill routes switch")
	case b.Error != "" && c.Age(b.NextTry) < relayQuiet:
		return say(BrokerFailing, "publishing failed with: "+display.Text(b.Error).Summary(300), mendBroker)
	case oldestIsHeld && b.Parked.N > 0:
		return say(BehindParked, behindParked, mendParked)
	case c.isRecent(ofTopic):
		return say(RelayBehind, "a relay is sending the topic, but has not reached that row", "if the lag is falling, let it catch up; otherwise read the relay's log, or add another")
	case c.isRecent(ofAny) && route.Broker != "" && route.Broker != ofAny.Broker && !c.isServed(ctx, route.Broker):
		return say(BrokerUnserved, fmt.Sprintf("its route names the broker %s, and no running relay sends to that one, although one sends to %s", route.Broker, ofAny.Broker),
			fmt.Sprintf("give a relay a broker named %s, or move the topic with oncemill routes switch", route.Broker))
	case c.isRecent(ofAny) && oldestIsHeld && slices.ContainsFunc(c.Outbox.Value, func(o tables.TopicBacklog) bool { return o.Parked.N > 0 }):
		// An ordering key may span topics, so the parked row can be another topic's.
		return say(BehindParked, behindParked, mendParked)
	case c.isRecent(ofAny):
		return say(RelayBehind, "a relay is sending other topics, but not this one", "if another topic has a backlog, let the relay catch up or add another; otherwise read its log")
	}
	return false
}

// lastSent is zero if the log cannot be read. The stall is still reported then, with a cause that is less exact.
func (c *checks) lastSent(ctx context.Context, topic string) tables.Sending {
	read := func(ctx context.Context) (tables.Sending, error) { return c.tables.Health().LastSentOf(ctx, topic) }
	return readPart(ctx, c.Vitals, read, c.tables.Layout().Sent()).Value
}

func (c *checks) isRecent(s tables.Sending) bool {
	return !s.At.IsZero() && c.Age(s.At) < min(relayQuiet, c.maxLag)
}

// isServed reports whether any topic has lately been sent to a broker.
func (c *checks) isServed(ctx context.Context, broker string) bool {
	if _, asked := c.served[broker]; !asked {
		c.served[broker] = slices.ContainsFunc(c.Routes.Value, func(r tables.Route) bool { return r.Broker == broker && c.isRecent(c.lastSent(ctx, r.Topic)) })
	}
	return c.served[broker]
}

const mendParked = "replay or discard the parked rows, which hold up their keys, and see that a relay is running"

// noRelay is one finding for all the topics, since they have one cause.
func (c *checks) noRelay(stalled []tables.TopicBacklog) {
	slices.SortStableFunc(stalled, func(a, b tables.TopicBacklog) int { return a.PendingSince.Compare(b.PendingSince) })
	f, fix := Finding{Level: Fail, Kind: NoRelay, Since: stalled[0].PendingSince}, "start a relay, such as oncemill relay; if one runs, read its log or add another"
	var pending tables.Amount
	var topics, brokers []string
	var lastError string
	for _, b := range stalled {
		pending, topics = pending.Plus(b.Pending), append(topics, display.Text(b.Topic).String())
		if broker := c.Route(b.Topic).Broker; broker != "" && !slices.Contains(brokers, broker) {
			brokers = append(brokers, broker)
		}
		if b.Parked.N > 0 {
			fix = mendParked
		}
		if b.Error != "" {
			lastError = "; its last try failed with: " + display.Text(b.Error).Summary(300)
		}
	}
	if len(stalled) == 1 {
		f.Topic = display.Text(stalled[0].Topic)
	}
	if len(brokers) > 0 {
		// A relay that has nothing else to send cannot be told from none.
		fix += "; by the stored routes, it needs a broker named " + strings.Join(brokers, " and one named ")
	}
	c.add(f, fmt.Sprintf("stalled: %s of %s, the oldest for %s; no relay is sending%s", count(pending, "pending row"), some(topics), c.age(f.Since), lastError), fix)
}

// some lists the first few names.
func some(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}

func (c *checks) reconciliations(context.Context) (string, error) {
	for _, r := range c.Reconciliations.Value {
		if r.Missing == 0 || r.Keying.Obstacle() != "" || c.isRetired(r.Consumer) {
			continue
		}
		topic, consumer := display.Text(r.Topic), display.Text(r.Consumer)
		c.add(Finding{Level: Fail, Kind: Missing, Topic: topic, Consumer: consumer, Since: r.MissingSince},
			fmt.Sprintf("%s lacked %s of the %s sent to %s, when it was reconciled %s ago", consumer, display.Number(r.Missing), display.Count(r.Sent, "message"), topic, c.age(r.CheckedAt)),
			fmt.Sprintf("run oncemill reconcile --topic %s to list them, and add --resend to send them again; a run whose --since covers them and finds none missing ends this finding, as does --dismiss once they have left the sent log", topic))
	}
	if len(c.Reconciliations.Value) == 0 {
		return "no topic has been reconciled", c.Reconciliations.Err
	}
	return "nothing was missing at the last reconciliation", nil
}

// isRetired reports whether a name is registered somewhere, and is retired wherever it is.
func (c *checks) isRetired(name string) (retired bool) {
	for _, v := range c.all {
		if consumer, ok := v.consumer(name); ok {
			if retired = v.StateOf(consumer) == StateRetired; !retired {
				return false
			}
		}
	}
	return retired
}
