package adapters

import (
	"slices"
	"sync"
)

// groupsByTopic lists the groups with which a broker reads each topic. A group
// appears once for each of its subscriptions.
type groupsByTopic struct {
	mu     sync.Mutex
	groups map[string][]string
}

// add lists a subscription until remove is called.
func (g *groupsByTopic) add(topic, group string) (remove func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.groups == nil {
		g.groups = map[string][]string{}
	}
	g.groups[topic] = append(g.groups[topic], group)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		i := slices.Index(g.groups[topic], group)
		if g.groups[topic] = slices.Delete(g.groups[topic], i, i+1); len(g.groups[topic]) == 0 {
			delete(g.groups, topic)
		}
	}
}

// of returns the topic's groups, sorted.
func (g *groupsByTopic) of(topic string) []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Sorted(slices.Values(g.groups[topic]))
}
