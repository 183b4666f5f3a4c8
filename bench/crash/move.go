//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/outbox"
)

const (
	// These name the brokers in routes and in the sent log.
	oldBroker, newBroker = outbox.DefaultBroker, "new"
	// temptation is how long a switch is left waiting for held messages. One that
	// gave up on them would let their successors overtake them in that time.
	temptation = 2 * time.Second
)

// keepsOldSettings holds for one relay and one consumer, which never learn of the second broker.
func keepsOldSettings(slot int) bool { return slot == producers || slot == producers+relays }

// move switches every topic to the second broker, while the first has a backlog: the consumers
// hold one block of orders, and the next block has the later orders of the same accounts.
func (r *run) move(ctx context.Context, release func()) error {
	r.board.holding.Store(true)
	defer r.board.holding.Store(false)
	if err := r.sendMiddleBlock(ctx); err != nil {
		return err
	}
	// Few orders are let in meanwhile, so that many are left for the second broker.
	admit := func(blocks int) {
		r.pacer.admit(blocks)
		release()
	}
	defer r.pacer.admitAll()
	if r.opts.naive {
		return r.flipRoutes(ctx, admit)
	}
	if err := r.killSwitch(ctx, payments); err != nil {
		return err
	}
	err := r.switchTopic(ctx, payments, func() error {
		admit(3)
		if err := r.killMeanwhile(ctx, producers+1, workers-1); err != nil {
			return err
		}
		backoff.Sleep(ctx, temptation)
		r.board.holding.Store(false)
		return nil
	})
	if err != nil {
		return err
	}
	// This one starts in the flood of outputs that the first switch has let go.
	return r.switchTopic(ctx, shipments, func() error {
		admit(5)
		return r.killMeanwhile(ctx, producers, producers+relays)
	})
}

// sendMiddleBlock lets in the block at [plan.middle], and returns once the broker has it.
func (r *run) sendMiddleBlock(ctx context.Context) error {
	r.pacer.admit(1)
	return r.awaitTables(ctx, "the relays to send the middle block", func() bool {
		orders, err := count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.orders())
		return err == nil && orders == int64(r.plan.middle()+r.plan.Block) && r.outboxIsEmpty(ctx)
	})
}

func (r *run) outboxIsEmpty(ctx context.Context) bool {
	unsent, err := count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.outbox())
	return err == nil && unsent == 0
}

// killMeanwhile kills the workers in these slots, unless the run has no kills.
func (r *run) killMeanwhile(ctx context.Context, slots ...int) error {
	if r.opts.kills == 0 {
		return nil
	}
	for _, slot := range slots {
		if err := r.inject(ctx, fault{action: kill, slot: slot}, func() {}); err != nil {
			return err
		}
		r.fired["kill:during-switch"]++
	}
	return nil
}

// killSwitch starts a switch, and kills it once it has paused the topic. It returns when that pause has run out.
func (r *run) killSwitch(ctx context.Context, s stage) error {
	cmd := workerCommand(ctx, r.switchSpec(s), r.stderr, r.boardFile)
	if err := cmd.Start(); err != nil {
		return err
	}
	err := r.awaitTables(ctx, "the switch to pause the topic", func() bool { return r.pauseToken(ctx, s) != 0 })
	_ = cmd.Process.Kill() // The status says whether it was still running.
	if _ = cmd.Wait(); err == nil && cmd.ProcessState.Exited() {
		return errors.New("the switch ended though the old broker had a backlog")
	}
	if err != nil {
		return err
	}
	r.fired["kill:switch"]++
	return r.await(ctx, "the dead switch's pause to run out", func() bool {
		until, err := count(ctx, r.db, "SELECT MAX(paused_until) FROM "+r.names.routes())
		return err == nil && backoff.Sleep(ctx, time.Until(time.UnixMilli(until)))
	})
}

// switchTopic runs the switch until it succeeds, as an operator would. It calls whilePaused once a switch has begun.
func (r *run) switchTopic(ctx context.Context, s stage, whilePaused func() error) error {
	stale := r.pauseToken(ctx, s)
	switching, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	defer func() {
		cancel()
		<-ended
	}()
	go func() {
		defer close(ended)
		for workerCommand(switching, r.switchSpec(s), r.stderr, r.boardFile).Run() != nil && backoff.Sleep(switching, restartPause) {
			r.moveRetries++
		}
	}()
	switched := func() bool {
		select {
		case <-ended:
			return true
		default:
			return false
		}
	}
	err := r.awaitTables(ctx, "the switch to pause the "+string(s), func() bool {
		token := r.pauseToken(ctx, s)
		return token != 0 && token != stale || switched()
	})
	if err == nil {
		err = whilePaused()
	}
	if err == nil {
		err = r.await(ctx, "the switch of the "+string(s), switched)
	}
	return err
}

// pauseToken differs for each switch. It is 0 if there is none, or the database does not answer.
func (r *run) pauseToken(ctx context.Context, s stage) int64 {
	token, _ := count(ctx, r.db, "SELECT pause_token FROM "+r.names.routes()+" WHERE topic = "+r.bytes(r.names.topic(s)))
	return token
}

// flipRoutes is the control. It changes the stored routes, with no pause and no drain.
func (r *run) flipRoutes(ctx context.Context, admit func(blocks int)) error {
	if _, err := r.db.ExecContext(ctx, "UPDATE "+r.names.routes()+" SET broker = "+r.bytes(newBroker)); err != nil {
		return err
	}
	admit(2)
	next := r.plan.middle() + r.plan.Block
	return r.awaitTables(ctx, "an order to come by the second broker", func() bool {
		n, err := count(ctx, r.db, fmt.Sprintf("SELECT COUNT(*) FROM %s WHERE order_id >= %d", r.names.ledger(payments), next))
		return err == nil && n > 0
	})
}

// bytes is an SQL literal for one of the harness's own names, in a column of bytes.
func (r *run) bytes(name string) string {
	if r.dbKind == "sqlite" {
		return "CAST('" + name + "' AS BLOB)"
	}
	return "'" + name + "'"
}

// moved is the sent log's evidence of a move.
type moved struct {
	To string `json:"to"`
	// ByOld and ByNew count each topic's messages by the broker that they were sent to.
	ByOld map[stage]int64 `json:"by_old"`
	ByNew map[stage]int64 `json:"by_new"`
	// Retries counts the switches that gave up, and were run again.
	Retries int `json:"retries"`
}

// fairShare says that each broker must carry one in this many of each topic's messages.
const fairShare = 5

// auditMove also counts the messages that went to the old broker after their topic's
// switch, or after one of its messages had gone to the new broker.
func (r *run) auditMove(ctx context.Context) (m *moved, strayed int64, err error) {
	m = &moved{To: r.moveTo.Scheme, ByOld: map[stage]int64{}, ByNew: map[stage]int64{}, Retries: r.moveRetries}
	for _, s := range stages {
		topic := r.bytes(r.names.topic(s))
		by := func(broker string) string {
			return fmt.Sprintf("FROM %s WHERE topic = %s AND broker = %s", r.names.sent(), topic, r.bytes(broker))
		}
		var late int64
		var errs [3]error
		m.ByOld[s], errs[0] = count(ctx, r.db, "SELECT COUNT(*) "+by(oldBroker))
		m.ByNew[s], errs[1] = count(ctx, r.db, "SELECT COUNT(*) "+by(newBroker))
		late, errs[2] = count(ctx, r.db, fmt.Sprintf(
			"SELECT COUNT(*) %s AND (id > (SELECT MIN(id) %s) OR sent_at > (SELECT switched_at FROM %s WHERE topic = %s AND previous = %s))",
			by(oldBroker), by(newBroker), r.names.routes(), topic, r.bytes(oldBroker)))
		if err := errors.Join(errs[:]...); err != nil {
			return nil, 0, fmt.Errorf("audit the move: %w", err)
		}
		strayed += late
	}
	return m, strayed, nil
}

func (m *moved) missed() (missed []string) {
	for _, s := range stages {
		if least := min(m.ByOld[s], m.ByNew[s]); least == 0 || least*fairShare < m.ByOld[s]+m.ByNew[s] {
			missed = append(missed, fmt.Sprintf("a broker carried less than one in %d of the %s", fairShare, s))
		}
	}
	return missed
}
