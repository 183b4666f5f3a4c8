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
	"strings"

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

const topic = "statuses"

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
				return err // nil acks a repeat; an early message waits, and an impossible move is parked
			}
			return env.Exec(msg.Context(), "INSERT INTO demo_moves VALUES (?, ?, ?)", env.Run, id, status)
		}

		guard, err := middleware.NewGuard(env.Store, middleware.Config{})
		if err != nil {
			return err
		}
		guard.Install(env.Router)
		env.Router.AddConsumerHandler("move", topic, env.Broker.Subscriber("move"), move)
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
	return errors.Join(
		s.send(ctx, []string{"done", "shipped", "paid", "paid"}, 3),
		s.send(ctx, []string{"paid", "cancelled"}, 4),
	)
}

// send makes a parcel, and waits until its messages are dealt with. Each has an
// id of its own, so it is the state, not the guard's record, that stops a repeat.
func (s *show) send(ctx context.Context, statuses []string, wantMoves int) error {
	fmt.Fprintln(s.out, "a parcel gets:", strings.Join(statuses, ", "))
	id := s.Run + "-" + strconv.Itoa(s.sent)
	err := s.Store.InTx(ctx, func(ctx context.Context) error {
		return s.Exec(ctx, "INSERT INTO demo_parcels VALUES (?, 'unpaid')", id)
	})
	if err != nil {
		return err
	}
	for _, status := range statuses {
		msg := message.NewMessage(watermill.NewUUID(), []byte(status))
		msg.Metadata.Set("parcel", id)
		msg.Metadata.Set(oncemill.MetadataKey, id)
		if err := s.Broker.Publisher().Publish(topic, msg); err != nil {
			return err
		}
	}
	s.sent += len(statuses)
	if err := s.Await(ctx, s.sent); err != nil {
		return err
	}
	moves, err := s.Rows(ctx, "demo_moves")
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "  so far %d moves, and %d parked\n", moves, s.Events(oncemill.EventParked))
	if moves != wantMoves {
		return fmt.Errorf("a move was lost or doubled: there are %d, not %d", moves, wantMoves)
	}
	return nil
}
