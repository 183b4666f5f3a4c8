// Package consumers is the registry of consumer names. Records are kept per name, so a
// handler that changes its name applies old messages again, and two that share a name skip
// each other's. The registry refuses both, and lets a person pause a consumer or merge two.
//
//	registry.go  one guard's view of the consumer table, and its heartbeats
//	member.go    what a handler asks before, during and after each try
//	admit.go     whether a handler may run under its name
//	keying.go    what reconciling must know of a handler
//	program.go   what tells this program from others
//	operate.go   pause, resume and assign
//	merge.go     the merge, and why it is safe beside live traffic
//
// The package starts no goroutine. A guard's poller calls [Registry.Refresh], and where
// there is no poller, a message that finds the view old refreshes it on its way.
package consumers

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/tables"
)

// Trust is how long a process acts on what it has read from the consumer table, and so how
// long a merge waits for all to know of it. Every build must agree on it. Only a test's init changes it.
var Trust = 3 * time.Second

const (
	// aliveFor is how long a heartbeat lasts. Whichever process first sees that less than
	// renewBelow is left writes the next, so the number of writes does not grow with the processes.
	aliveFor, renewBelow = 30 * time.Second, 20 * time.Second
	// statementLimit bounds the statements that no message's result depends on.
	statementLimit = 2 * time.Second
)

// Config is the registry's part of a guard's configuration.
type Config struct {
	// Service is by default the path of the main package.
	Service string
	// New lists the consumer names that are declared not to be renames.
	New []string
	// Leased is set if the guard keeps leases, and not records.
	Leased bool
	// Keying and MarksLast are stored for reconciling: see [tables.Consumer].
	Keying    tables.Keying
	MarksLast time.Duration
	// Build is for tests, which stand in for several executables. The default is this one's checksum.
	Build int64
}

// Validate checks what a user has set.
func (c Config) Validate() error {
	if err := checkName("the Service", cmp.Or(c.Service, "default")); err != nil {
		return err
	}
	for _, name := range c.New {
		if err := checkName("each name in NewConsumers", name); err != nil {
			return err
		}
	}
	return nil
}

// Registry is one guard's consumers. It is safe for concurrent use.
type Registry struct {
	engine *engine.Engine
	table  *tables.Consumers
	cfg    Config

	// reading is held while the view is read, and beating while heartbeats are written.
	// They are separate because a write can wait for a long time, as behind a handler on SQLite.
	reading, beating sync.Mutex

	mu sync.Mutex
	// members holds those that have joined and are not closed.
	members map[*Member]struct{}
}

// NewRegistry returns a registry with no members. cfg must be valid.
func NewRegistry(e *engine.Engine, cfg Config) *Registry {
	cfg.Service, cfg.New = cmp.Or(cfg.Service, defaultService()), slices.Clone(cfg.New)
	return &Registry{engine: e, table: e.Tables().Consumers, cfg: cfg, members: map[*Member]struct{}{}}
}

// Service is the name under which this guard owns its consumers.
func (r *Registry) Service() string { return r.cfg.Service }

func (r *Registry) build() int64 {
	if r.cfg.Build != 0 {
		return r.cfg.Build
	}
	return executableChecksum()
}

func (r *Registry) joined() []*Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.members))
}

// Refresh reads the state of every member with one statement. About every ten seconds it
// also writes their heartbeats, with up to four. It does nothing while another call is at work.
func (r *Registry) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	if !r.reading.TryLock() {
		return nil
	}
	rows, err := r.readView(ctx)
	r.reading.Unlock()
	if err != nil || rows == nil || !r.beating.TryLock() {
		return err
	}
	defer r.beating.Unlock()
	return r.beat(ctx, rows)
}

// readView returns the rows by name, or nil if there are no members.
func (r *Registry) readView(ctx context.Context) (map[string]tables.Consumer, error) {
	members := r.joined()
	if len(members) == 0 {
		return nil, nil
	}
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	asked := time.Now()
	rows, err := r.table.NamedOrInMerge(ctx, nil, names...)
	if err != nil {
		return nil, err
	}
	byName := make(map[string]tables.Consumer, len(rows))
	for _, row := range rows {
		byName[row.Name] = row
	}
	for _, m := range members {
		m.see(ctx, standingOf(m.Name, rows), asked)
	}
	return byName, nil
}

func (r *Registry) beat(ctx context.Context, rows map[string]tables.Consumer) error {
	var alive, applied, slowed, resumed []string
	var errs []error
	for _, m := range r.joined() {
		row, ok := rows[m.Name]
		if !ok { // the member has only just joined, or the database was restored from a backup
			errs = append(errs, r.table.Add(ctx, m.row()))
		}
		if row.MergedInto != "" { // each step of a merge locks this row
			continue
		}
		if keying := m.keying(); ok && keying != tables.KeyedAsSent && row.Keying == tables.KeyedAsSent {
			errs = append(errs, r.table.SetKeying(ctx, m.Name, keying)) // another process has started since
		}
		due, isSlowed := row.AliveFor < renewBelow, m.slowed.Load()
		if due {
			alive = append(alive, m.Name)
		}
		if (due || row.AppliedAt.IsZero()) && m.applied.Swap(false) {
			applied = append(applied, m.Name)
		}
		if isSlowed && (due || !row.Slowed) {
			slowed = append(slowed, m.Name)
		} else if !isSlowed && m.toldSlowed {
			resumed = append(resumed, m.Name) // another process that is still slowed will say so again
		}
		m.toldSlowed = isSlowed
	}
	return errors.Join(append(errs,
		r.table.MarkAlive(ctx, alive, aliveFor), r.table.MarkApplied(ctx, applied),
		r.table.MarkSlowed(ctx, resumed, 0), r.table.MarkSlowed(ctx, slowed, aliveFor))...)
}
