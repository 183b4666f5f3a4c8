// Command leases sends five text messages, each asked for four times at once,
// through a provider that sometimes loses its answer. Each phone gets one text,
// and the database keeps one receipt for it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/examples/internal/demo"
	"github.com/oncemill/oncemill/middleware/lease"
	"github.com/oncemill/oncemill/middleware/lease/redislease"
)

func main() {
	db := flag.String("db", "", demo.DBUsage)
	redisURL := flag.String("redis", "", "keep the leases in the Redis at this `URL`")
	flag.Parse()
	if err := run(*db, *redisURL, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

const orders, copies = 5, 4

func run(db, redisURL string, out io.Writer) error {
	return demo.With(db, []string{"demo_receipts (run VARCHAR(8) NOT NULL, receipt VARCHAR(64) NOT NULL)"}, func(ctx context.Context, env *demo.Env) error {
		backend := lease.SQL(env.Store)
		if redisURL != "" {
			client, err := demo.Redis(ctx, redisURL)
			if err != nil {
				return err
			}
			defer client.Close()
			if backend, err = redislease.New(client, redislease.Config{Store: env.Store}); err != nil {
				return err
			}
		}
		guard, err := lease.NewGuard(backend, lease.Config{Retention: time.Hour})
		if err != nil {
			return err
		}

		sms := &provider{sent: map[string]bool{}}
		send := func(msg *message.Message) (receipt []byte, err error) {
			l, _ := lease.From(msg.Context())
			return sms.send(l.Key)
		}
		// The second step runs in the transaction that marks the text as sent.
		keepReceipt := func(msg *message.Message, receipt []byte) error {
			return env.Exec(msg.Context(), "INSERT INTO demo_receipts (run, receipt) VALUES (?, ?)", env.Run, string(receipt))
		}
		if redisURL != "" {
			keepReceipt = nil // a mark in Redis cannot share a transaction
		}
		if _, err := guard.AddHandler(env.Router, "send-sms", "shipped", env.Broker.Subscriber("send-sms"), send, keepReceipt); err != nil {
			return err
		}
		if err := env.Start(ctx); err != nil {
			return err
		}

		for i := range orders * copies {
			msg := message.NewMessage(watermill.NewUUID(), []byte("Your order has shipped"))
			msg.Metadata.Set(oncemill.MetadataBizID, fmt.Sprint(env.Run, "-", i/copies))
			msg.Metadata.Set(oncemill.MetadataKey, msg.UUID) // lets the copies race
			if err := env.Broker.Publisher().Publish("shipped", msg); err != nil {
				return err
			}
		}
		if err := env.Await(ctx, orders*copies); err != nil {
			return err
		}
		receipts, err := env.Rows(ctx, "demo_receipts")
		if err != nil {
			return err
		}
		sms.mu.Lock()
		defer sms.mu.Unlock()
		fmt.Fprintf(out, "%d messages, %d skipped as repeats, %d calls to the provider, %d texts sent, %d receipts kept\n",
			orders*copies, env.Events(oncemill.EventDuplicate), sms.calls, len(sms.sent), receipts)
		if len(sms.sent) != orders {
			return errors.New("a text was lost or doubled")
		}
		return nil
	})
}

// provider stands for an SMS gateway that honours idempotency keys.
type provider struct {
	mu    sync.Mutex
	calls int
	sent  map[string]bool
}

// send loses its first answer after sending the text. No lease can know that,
// so the call is repeated, and only the key keeps the text from being sent twice.
func (p *provider) send(idempotencyKey string) (receipt []byte, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sent[idempotencyKey] = true
	if p.calls++; p.calls == 1 {
		return nil, errors.New("timeout")
	}
	return []byte("sms-" + idempotencyKey), nil
}
