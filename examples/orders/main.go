// Command orders sends orders through the outbox, a broker and the guard into
// a stock ledger, and shows that each order is applied exactly once.
//
//	go run ./examples/orders [produce|relay|consume] [flags]
//
// With no subcommand it runs all three until drained, audits the database, and
// exits 1 on a lost or doubled order. With no flags it needs no server.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

type options struct {
	command, broker, db, topic, file string
	count                            int
	verbose                          bool
}

var errUsage = errors.New("see -h for usage")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	fmt.Fprintln(os.Stderr, "orders:", err)
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	opts, err := parseArgs(args, stderr)
	if err != nil {
		return err
	}
	var orders []order
	if opts.command == "" || opts.command == "produce" {
		if orders, err = loadOrders(opts.file, opts.count); err != nil {
			return err
		}
	}
	if opts.db == "" {
		dir, err := os.MkdirTemp("", "orders")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		opts.db = "sqlite:" + filepath.Join(dir, "orders.db")
	}
	level := slog.LevelInfo
	if opts.command == "" && !opts.verbose {
		level = slog.LevelError // the summary counts the duplicates and failures
	}
	s, err := openShop(ctx, opts, slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: level})))
	if err != nil {
		return err
	}
	defer s.close()

	switch opts.command {
	case "produce":
		if err := s.produce(ctx, orders); err != nil {
			return err
		}
		_, err := fmt.Fprintf(stdout, "submitted %d orders to the outbox\n", len(orders))
		return err
	case "relay":
		return s.relay(ctx)
	case "consume":
		return s.consume(ctx, s.deduct)
	}
	return s.runAll(ctx, orders, stdout)
}

func parseArgs(args []string, stderr io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("orders [produce|relay|consume]", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&o.broker, "broker", "", "broker `URL` (default $ONCEMILL_BROKER_URL, else memory://)")
	flags.StringVar(&o.db, "db", "", "database `URL` (default $ONCEMILL_DATABASE_URL, else a temporary SQLite file)")
	flags.StringVar(&o.topic, "topic", "orders", "topic `NAME`")
	flags.StringVar(&o.file, "orders", "", "JSON Lines `FILE` of orders such as {\"bizId\": \"A-1\", \"sku\": \"tea\", \"qty\": 2}")
	flags.IntVar(&o.count, "n", 1000, "`COUNT` of orders to make up when there is no file")
	flags.BoolVar(&o.verbose, "v", false, "with no subcommand, log every duplicate and failure")

	// The subcommand may come before or after the flags.
	err := flags.Parse(args)
	if o.command = flags.Arg(0); err == nil && o.command != "" {
		err = flags.Parse(flags.Args()[1:])
	}
	// -broker "$UNSET" must not pass for a wish to use memory.
	fallback := "memory://"
	flags.Visit(func(f *flag.Flag) {
		if f.Name == "broker" {
			fallback = ""
		}
	})
	o.broker = cmp.Or(o.broker, os.Getenv("ONCEMILL_BROKER_URL"), fallback)
	o.db = cmp.Or(o.db, os.Getenv("ONCEMILL_DATABASE_URL"))
	switch {
	case errors.Is(err, flag.ErrHelp):
		return o, err
	case err != nil:
		return o, errUsage
	case flags.NArg() > 0, o.command != "" && o.command != "produce" && o.command != "relay" && o.command != "consume":
		return o, fmt.Errorf("the only argument besides flags is one of produce, relay and consume: %w", errUsage)
	case o.count < 0 || o.count > maxOrders:
		return o, fmt.Errorf("-n must be from 0 to %d: %w", maxOrders, errUsage)
	case o.broker == "":
		return o, fmt.Errorf("-broker is empty: give a URL, or memory:// for the broker in this process: %w", errUsage)
	case o.topic == "":
		return o, fmt.Errorf("-topic is empty: %w", errUsage)
	case o.command != "" && o.db == "":
		return o, fmt.Errorf("%s needs -db, since a temporary database would end with this process: %w", o.command, errUsage)
	case (o.command == "relay" || o.command == "consume") && strings.HasPrefix(strings.ToLower(o.broker), "memory:"):
		return o, fmt.Errorf("%s needs -broker, since memory:// reaches no other process: %w", o.command, errUsage)
	}
	return o, nil
}
