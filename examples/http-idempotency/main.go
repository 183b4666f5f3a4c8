// Command http-idempotency sends 50 identical POSTs at once, and shows that they
// make one order and one message, which the consumer applies once.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/examples/internal/demo"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/middleware/httpidem"
)

func main() {
	db := flag.String("db", "", demo.DBUsage)
	flag.Parse()
	if err := run(*db, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// Neither table has a unique index, so a doubled order would show.
var tables = []string{"demo_orders (run VARCHAR(8), id VARCHAR(26))", "demo_shipments (run VARCHAR(8), order_id VARCHAR(26))"}

func run(db string, out io.Writer) error {
	return demo.With(db, tables, func(ctx context.Context, env *demo.Env) error {
		idempotent, err := httpidem.New(env.Store, httpidem.Config{
			// A real service returns the user that its authentication has verified.
			Caller: func(*http.Request) string { return "user-42" },
		})
		if err != nil {
			return err
		}
		server := httptest.NewServer(idempotent.Middleware(createOrder(env)))
		defer server.Close()

		guard, err := middleware.NewGuard(env.Store, middleware.Config{})
		if err != nil {
			return err
		}
		guard.Install(env.Router)
		env.Router.AddConsumerHandler("ship", "orders", env.Broker.Subscriber("ship"), func(msg *message.Message) error {
			return env.Exec(msg.Context(), "INSERT INTO demo_shipments VALUES (?, ?)", env.Run, string(msg.Payload))
		})
		if err := env.Start(ctx); err != nil {
			return err
		}
		return stampede(ctx, env, server, out)
	})
}

// createOrder knows nothing of repeats. Its row, its message and its response commit together.
func createOrder(env *demo.Env) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, id := r.Context(), rand.Text()
		err := env.Exec(ctx, "INSERT INTO demo_orders VALUES (?, ?)", env.Run, id)
		if err == nil {
			err = env.Outbox.Publish("orders", message.NewMessageWithContext(ctx, id, []byte(id)))
		}
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Location", "/orders/"+id)
		w.WriteHeader(http.StatusCreated)
	}
}

func stampede(ctx context.Context, env *demo.Env, server *httptest.Server, out io.Writer) error {
	answers := make([]answer, 50)
	var clients errgroup.Group
	for i := range answers {
		clients.Go(func() (err error) {
			answers[i], err = post(ctx, server, env.Run, `{"sku": "tea"}`)
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	locations, replays := map[string]bool{}, 0
	for _, a := range answers {
		if a.status != http.StatusCreated {
			return fmt.Errorf("a client got status %d", a.status)
		}
		if locations[a.header.Get("Location")] = true; a.header.Get(httpidem.HeaderReplayed) != "" {
			replays++
		}
	}
	fmt.Fprintf(out, "%d identical POSTs: %d replayed, %d distinct Location\n", len(answers), replays, len(locations))

	other, err := post(ctx, server, env.Run, `{"sku": "coffee"}`)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "the same key with another body:", other.status)

	orders, err := env.Rows(ctx, "demo_orders")
	if err = errors.Join(err, env.Await(ctx, orders)); err != nil {
		return err
	}
	shipments, err := env.Rows(ctx, "demo_shipments")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d order, %d message, %d shipment\n", orders, env.Events(oncemill.EventEnqueue), shipments)
	if orders != 1 || shipments != 1 {
		return errors.New("the order was lost or doubled")
	}
	return nil
}

type answer struct {
	status int
	header http.Header
}

// post is a well-behaved client: after a 409 it sends the same request again.
func post(ctx context.Context, server *httptest.Server, key, body string) (answer, error) {
	for try := 1; ; try++ {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders", strings.NewReader(body))
		if err != nil {
			return answer{}, err
		}
		req.Header.Set(httpidem.HeaderKey, key)
		res, err := server.Client().Do(req)
		if err != nil {
			return answer{}, err
		}
		if err := res.Body.Close(); err != nil || res.StatusCode != http.StatusConflict {
			return answer{res.StatusCode, res.Header}, err
		}
		backoff.Sleep(ctx, backoff.Delay(try, 20*time.Millisecond, time.Second))
	}
}
