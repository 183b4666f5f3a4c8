package consumers_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/consumers"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func init() {
	testdb.AlsoOnMariaDB()
	testdb.AlsoOnPgx()
	consumers.Trust = 300 * time.Millisecond
}

const topic = "orders"

// cluster is the processes that share one database.
type cluster struct {
	*testdb.DB
	t      *testing.T
	shards int
	// operator is the store of the person at the command line.
	operator *engine.Engine
}

func newCluster(t *testing.T, db *testdb.DB, shards int) *cluster {
	return &cluster{DB: db, t: t, shards: shards, operator: engine.Of(db.Store(store.Config{Shards: shards}))}
}

// process has a store of its own, so it knows nothing of the others' handlers.
type process struct {
	*cluster
	*consumers.Registry
	engine *engine.Engine
}

// start stands for a process of the service "shop", unless cfg names another.
func (c *cluster) start(build int64, cfg consumers.Config) *process {
	if cfg.Build = build; cfg.Service == "" {
		cfg.Service = "shop"
	}
	e := engine.Of(c.Store(store.Config{Shards: c.shards}))
	return &process{c, consumers.NewRegistry(e, cfg), e}
}

func handler(name, group string) consumers.Handler {
	return consumers.Handler{Name: name, HandlerName: name, Topic: topic, Group: group, Intake: tables.IntakeFromStart, Closes: true}
}

// installed describes a handler whose router also has the others.
func installed(name, group string, others ...string) consumers.Handler {
	h := handler(name, group)
	h.RouterConsumers = func() []string { return append(others, name) }
	return h
}

// stacked describes a handler whose broker also reads the topic with the other groups.
func stacked(name, group string, others ...string) consumers.Handler {
	h := handler(name, group)
	h.Groups = func() []string { return append(others, group) }
	return h
}

func pinned(h consumers.Handler, name string) consumers.Handler {
	h.Name = name
	if h.RouterConsumers != nil {
		h.RouterConsumers = func() []string { return []string{name} }
	}
	return h
}

func (p *process) member(h consumers.Handler) *consumers.Member {
	m := p.NewMember(h)
	p.t.Cleanup(func() { m.Close(context.Background()) })
	return m
}

func (p *process) join(h consumers.Handler) *consumers.Member {
	p.t.Helper()
	m := p.member(h)
	require.NoError(p.t, m.Join(p.t.Context()))
	return m
}

// refused returns the text of the refusal.
func (p *process) refused(h consumers.Handler) string {
	p.t.Helper()
	err := p.member(h).Join(p.t.Context())
	require.ErrorIs(p.t, err, consumers.ErrRefused)
	require.ErrorIs(p.t, err, oncemill.ErrUnavailable, "no message may be parked for it")
	return err.Error()
}

// ran has a handler start, apply one message and stop.
func (p *process) ran(h consumers.Handler) {
	p.t.Helper()
	m := p.join(h)
	require.Equal(p.t, engine.Applied, p.deliver(p.t.Context(), m, "for-"+h.Name).Outcome)
	m.Close(p.t.Context())
}

func keyOf(consumer, id string) oncemill.Key {
	return oncemill.Key{Consumer: consumer, BizType: topic, BizID: id}
}

// try claims a key behind a fence, which may be nil. inHandler may be nil too.
func (p *process) try(ctx context.Context, key oncemill.Key, fence engine.Fence, inHandler func()) engine.Result {
	claim := &engine.Claim{Record: engine.Record{Key: key}, Fence: fence}
	return p.engine.ApplyMessage(ctx, claim, func(ctx context.Context, tx *engine.Tx, _ []int) error {
		if inHandler != nil {
			inHandler()
		}
		return p.Effect(tx.Enter(ctx, key), key.BizID)
	})
}

// deliver tries a message as the guard does, until it has an answer or ctx ends.
func (p *process) deliver(ctx context.Context, m *consumers.Member, id string) engine.Result {
	for key := keyOf(m.Name, id); ; {
		fence, err := m.Enter(ctx, key)
		result := engine.Result{Outcome: engine.Failed, Err: err}
		if err == nil {
			result = p.try(ctx, key, fence, nil)
		}
		if result.Outcome == engine.Applied {
			m.NoteApplied()
		}
		if !errors.Is(result.Err, oncemill.ErrUnavailable) || ctx.Err() != nil {
			return result
		}
	}
}

func (c *cluster) row(name string) tables.Consumer {
	c.t.Helper()
	row, _, err := c.operator.Tables().Consumers.Find(c.t.Context(), nil, name)
	require.NoError(c.t, err)
	return row
}

// imported gives a name records and no row, as the first release did.
func (c *cluster) imported(name string, ids ...string) {
	c.t.Helper()
	keys := make([]oncemill.Key, len(ids))
	for i, id := range ids {
		keys[i] = keyOf(name, id)
	}
	require.NoError(c.t, c.operator.Tables().Records.Import(c.t.Context(), keys, time.Now()))
}

func (c *cluster) plan(from, into string) *consumers.Merge {
	c.t.Helper()
	m, err := consumers.PlanMerge(c.t.Context(), c.operator, from, into)
	require.NoError(c.t, err)
	return m
}

func (c *cluster) merge(from, into string) tables.HoldingCounts {
	c.t.Helper()
	m := c.plan(from, into)
	require.NoError(c.t, m.Run(c.t.Context()))
	return m.Moved
}

func (c *cluster) holdings(name string) tables.HoldingCounts {
	c.t.Helper()
	counts, err := c.operator.Tables().Holdings.Count(c.t.Context(), name)
	require.NoError(c.t, err)
	return counts
}
