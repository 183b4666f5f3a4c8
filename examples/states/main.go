// Command states sends an order's status messages out of order and more than
// once, and shows that each move is made once, in turn.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/examples/internal/demo"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

func main() {
	db := flag.String("db", "", demo.DBUsage)
	flag.Parse()
	if err := run(*db, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

var tables = []string{
	"demo_parcels (id VARCHAR(20) PRIMARY KEY, status VARCHAR(20) NOT NULL)",
	"demo_moves (run VARCHAR(8), parcel VARCHAR(20), status VARCHAR(20))",
}

func run(db string, out io.Writer) error {
	return demo.With(db, tables, func(ctx context.Context, env *demo.Env) error {
		parcels, err := env.Store.States(ctx, store.StatesConfig{Table: "demo_parcels", Moves: map[string][]string{
			"unpaid":  {"paid", "cancelled"},
			"paid":    {"shipped"},
			"shipped": {"done"},
		}})
		if err != nil {
			return err
		}
		move := func(msg *message.Message) error {
			id, status := msg.Metadata.Get("parcel"), string(msg.Payload)
			moved, err := parcels.Move(msg.Context(), id, status)
			if !moved {
				return err // nil acks a repeat; the guard retries or parks the rest
			}
			return env.Exec(msg.Context(), "INSERT INTO demo_moves VALUES (?, ?, ?)", env.Run, id, status)
		}

		// One handler waits as long as it takes; the other gives up soon, to keep the show short.
		for topic, attempts := range map[string]int{"apart": 1000, "together": 3} {
			guard, err := middleware.NewGuard(env.Store, middleware.Config{MaxAttempts: attempts, MaxBackoff: 50 * time.Millisecond})
			if err != nil {
				return err
			}
			env.Router.AddConsumerHandler(topic+"-"+env.Run, topic, env.Broker.Subscriber(topic), move).AddMiddleware(guard.Stack)
		}
		if err := env.Start(ctx); err != nil {
			return err
		}
		s := show{Env: env, out: out}
		return s.run(ctx)
	})
}

type show struct {
	*demo.Env
	out  io.Writer
	sent int
}

func (s *show) run(ctx context.Context) error {
	fmt.Fprintln(s.out, "under different ordering keys: done, shipped, paid, paid")
	if err := s.send(ctx, "apart", "done", "shipped", "paid", "paid"); err != nil {
		return err
	}
	if _, err := s.report(ctx, 3); err != nil {
		return err
	}

	fmt.Fprintln(s.out, "under one ordering key, where shipped holds up paid: shipped, paid")
	if err := s.send(ctx, "together", "shipped", "paid"); err != nil {
		return err
	}
	letters, err := s.report(ctx, 4)
	if err != nil {
		return err
	}

	fmt.Fprintln(s.out, "after a replay of what was parked")
	for _, letter := range letters {
		if err := s.Store.Replay(ctx, letter.ID); err != nil {
			return err
		}
	}
	if err := s.Await(ctx, s.sent+len(letters)); err != nil {
		return err
	}
	moves, err := s.Rows(ctx, "demo_moves")
	fmt.Fprintf(s.out, "  %d moves so far\n", moves)
	return errors.Join(err, expect(moves, 5))
}

// send makes a parcel, and waits until its messages are dealt with. Each has an
// id of its own, so it is the state, not the guard's record, that stops a repeat.
func (s *show) send(ctx context.Context, topic string, statuses ...string) error {
	id := topic + "-" + s.Run
	err := s.Store.InTx(ctx, func(ctx context.Context) error {
		return s.Exec(ctx, "INSERT INTO demo_parcels VALUES (?, 'unpaid')", id)
	})
	if err != nil {
		return err
	}
	for i, status := range statuses {
		msg := message.NewMessage(watermill.NewUUID(), []byte(status))
		msg.Metadata.Set("parcel", id)
		msg.Metadata.Set(oncemill.MetadataKey, id)
		if topic == "apart" {
			msg.Metadata.Set(oncemill.MetadataKey, strconv.Itoa(i))
		}
		if err := s.Broker.Publisher().Publish(topic, msg); err != nil {
			return err
		}
	}
	s.sent += len(statuses)
	return s.Await(ctx, s.sent)
}

func (s *show) report(ctx context.Context, want int) ([]store.Parked, error) {
	moves, err := s.Rows(ctx, "demo_moves")
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(s.out, "  %d moves so far\n", moves)
	letters, err := s.Store.DeadLetters(ctx, store.Filter{Consumer: "together-" + s.Run})
	for _, letter := range letters {
		fmt.Fprintf(s.out, "  parked %s after %d attempts\n", letter.Message.Payload, letter.Attempts)
	}
	return letters, errors.Join(err, expect(moves, want))
}

func expect(moves, want int) error {
	if moves != want {
		return fmt.Errorf("a move was lost or doubled: there are %d, not %d", moves, want)
	}
	return nil
}
