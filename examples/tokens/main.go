// Command tokens submits one form ten times at once, and shows that it makes one
// order. It also shows what a failed submit does to a token, in SQL and in Redis.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/oncemill/oncemill/examples/internal/demo"
	"github.com/oncemill/oncemill/store/token"
	"github.com/oncemill/oncemill/store/token/redistoken"
)

func main() {
	db := flag.String("db", "", demo.DBUsage)
	redisURL := flag.String("redis", "", "keep the tokens in the Redis at this `URL`")
	flag.Parse()
	if err := run(*db, *redisURL, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// scope ties a token to one form and one user.
const scope = "checkout:user-42"

var errDeclined = errors.New("card declined")

// form issues tokens, and runs work in a transaction if its token is good.
type form struct {
	issue  func(ctx context.Context, scope string) (string, error)
	submit func(ctx context.Context, tok string, work func(context.Context) error) error
}

func run(db, redisURL string, out io.Writer) error {
	return demo.With(db, []string{"demo_checkouts (run VARCHAR(8))"}, func(ctx context.Context, env *demo.Env) error {
		if redisURL == "" {
			tokens, err := token.New(env.Store, token.Config{})
			if err != nil {
				return err
			}
			return show(ctx, env, out, form{tokens.Issue, func(ctx context.Context, tok string, work func(context.Context) error) error {
				return env.Store.InTx(ctx, func(ctx context.Context) error {
					if err := tokens.Consume(ctx, scope, tok); err != nil {
						return err
					}
					return work(ctx)
				})
			}})
		}

		client, err := demo.Redis(ctx, redisURL)
		if err != nil {
			return err
		}
		defer client.Close()
		tokens, err := redistoken.New(client, redistoken.Config{})
		if err != nil {
			return err
		}
		return show(ctx, env, out, form{tokens.Issue, func(ctx context.Context, tok string, work func(context.Context) error) error {
			// Before the transaction, which may run twice after a deadlock.
			if err := tokens.Consume(ctx, scope, tok); err != nil {
				return err
			}
			return env.Store.InTx(ctx, work)
		}})
	})
}

func show(ctx context.Context, env *demo.Env, out io.Writer, f form) error {
	order := func(ctx context.Context) error {
		return env.Exec(ctx, "INSERT INTO demo_checkouts VALUES (?)", env.Run)
	}
	tok, err := f.issue(ctx, scope)
	if err != nil {
		return err
	}
	const submits = 10
	var refused atomic.Int32
	var clicks errgroup.Group
	for range submits {
		clicks.Go(func() error {
			err := f.submit(ctx, tok, order)
			if errors.Is(err, token.ErrInvalid) {
				refused.Add(1)
				return nil
			}
			return err
		})
	}
	if err := clicks.Wait(); err != nil {
		return err
	}
	orders, err := env.Rows(ctx, "demo_checkouts")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d submits of one form: %d order, %d refused\n", submits, orders, refused.Load())
	if orders != 1 {
		return errors.New("the order was lost or doubled")
	}

	if tok, err = f.issue(ctx, scope); err != nil {
		return err
	}
	fmt.Fprintln(out, "a second form:", f.submit(ctx, tok, func(context.Context) error { return errDeclined }))
	switch err := f.submit(ctx, tok, order); {
	case errors.Is(err, token.ErrInvalid):
		fmt.Fprintln(out, "sent again: refused, so the form needs a new token")
	case err != nil:
		return err
	default:
		fmt.Fprintln(out, "sent again: accepted")
	}
	return nil
}
