//go:build linux

// Command crash sends orders through producers, relays and consumers while it
// kills and pauses them and breaks their connections, then audits the database.
//
//	go run ./bench/crash -broker URL -db URL -orders N -seed S [-guard MODE]
//
// The last line of its output is JSON. It exits with 1 on a violation, and with
// 2 if the run could not be made as asked. docs/crash-harness.md explains the rest.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

const (
	exitViolation = 1
	exitTrouble   = 2
)

func main() {
	if encoded, ok := os.LookupEnv(workerVariable); ok {
		os.Exit(workerMain(encoded))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := command(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// command returns the exit status. stderr must be safe for concurrent use.
func command(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parseOptions(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return 0
	}
	var rep *report
	if err == nil {
		rep, err = execute(ctx, opts, stderr)
	}
	if err != nil {
		say(stderr, "%v", err)
	}
	if rep != nil {
		err = errors.Join(err, json.NewEncoder(stdout).Encode(rep))
	}
	switch {
	case rep != nil && rep.violated():
		return exitViolation
	case err != nil:
		return exitTrouble
	}
	return 0
}

func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(w, "crash: "+format+"\n", args...)
}
