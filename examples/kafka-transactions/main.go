// Command kafka-transactions turns payments into receipts with no database.
// A worker freezes halfway and is replaced; when it wakes, Kafka refuses its
// work, so each payment has one receipt.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/kafka"
)

const payments = 20

func main() {
	url := flag.String("broker", "", "Kafka's URL (default $ONCEMILL_BROKER_URL, else the compose stack's)")
	flag.Parse()
	if err := run(cmp.Or(*url, os.Getenv("ONCEMILL_BROKER_URL"), "kafka://127.0.0.1:9092"), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "kafka-transactions:", err)
		os.Exit(1)
	}
}

func run(url string, stdout io.Writer) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()

	// One partition, so that the order of events is the same on every run.
	cfg := adapters.Config{URL: url, Options: map[string]string{"partitions": "1"}, Logger: slog.New(slog.DiscardHandler)}
	broker, err := adapters.Open(ctx, cfg, kafka.Driver())
	if err != nil {
		return err
	}
	defer broker.Close()

	id := rand.Text()[:8]
	in, receipts := "payments-"+id, "receipts-"+id
	for n := 1; n <= payments; n++ {
		if err := broker.Publisher().Publish(in, message.NewMessage(fmt.Sprint("payment-", n), nil)); err != nil {
			return err
		}
	}

	// The handler. Its receipt commits together with the payment's offset.
	var runs atomic.Int32
	issue := func(msg *message.Message, out message.Publisher) error {
		runs.Add(1)
		return out.Publish(receipts, message.NewMessage(msg.UUID, []byte("paid")))
	}
	start := func(handler func(*message.Message, message.Publisher) error) <-chan error {
		ended := make(chan error, 1)
		workers.Go(func() {
			ended <- kafka.Process(ctx, cfg, kafka.Processor{Topic: in, Group: "issuer-" + id, Instance: "worker-0", Handler: handler})
		})
		return ended
	}

	// The first worker freezes with receipts in hand, as in a long pause of its machine.
	frozen, thaw := make(chan struct{}, 1), make(chan struct{})
	first := start(func(msg *message.Message, out message.Publisher) error {
		err := issue(msg, out)
		if msg.UUID == "payment-10" {
			frozen <- struct{}{}
			select {
			case <-thaw:
			case <-ctx.Done():
			}
		}
		return err
	})
	select {
	case <-frozen:
		fmt.Fprintln(stdout, "worker-0 froze at payment-10; starting another worker-0")
	case err := <-first:
		return cmp.Or(err, ctx.Err())
	}
	start(issue)

	messages, err := broker.Subscriber("auditor-"+id).Subscribe(ctx, receipts)
	if err != nil {
		return err
	}
	paid, total := map[string]bool{}, 0
	for msg := range messages {
		msg.Ack()
		if msg.UUID == "end" {
			break
		}
		paid[msg.UUID] = true
		if total++; total != payments {
			continue
		}
		// The second worker is done. Whatever the first can still commit lands before the end mark.
		close(thaw)
		if err := <-first; !errors.Is(err, kafka.ErrFenced) {
			return errors.Join(errors.New("the first worker was not fenced"), err)
		}
		fmt.Fprintln(stdout, "the first worker woke, was fenced, and stopped")
		if err := broker.Publisher().Publish(receipts, message.NewMessage("end", nil)); err != nil {
			return err
		}
	}

	fmt.Fprintf(stdout, "%d payments, %d handler runs, %d receipts for %d distinct payments\n", payments, runs.Load(), total, len(paid))
	if total != payments || len(paid) != payments {
		return errors.New("a receipt was lost or doubled")
	}
	return ctx.Err()
}
