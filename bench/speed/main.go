// Command speed measures oncemill against what people would otherwise write, on
// the servers that the ONCEMILL_TEST_*_URL variables name.
//
//	go run ./bench/speed [-only NAME] [-backend NAME] [-json]
//	go run ./bench/speed -chart results.json > chart.svg
//
// It exits with 1 if a message was lost or doubled, and with 2 if something
// could not be measured. A missed target is only reported. docs/performance.md
// explains the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"
)

const (
	exitViolation = 1
	exitTrouble   = 2
)

func main() {
	// The stock RocketMQ consumer warns of each pull that it abandoned, long after its round.
	slog.SetLogLoggerLevel(slog.LevelError)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal cleans up, and a second kills.
	context.AfterFunc(ctx, stop)
	os.Exit(command(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// command returns the exit status. stderr must be safe for concurrent use.
func command(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	opts, err := parseOptions(args, stderr)
	switch {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
	case opts.chart != "":
		err = chartFile(opts.chart, stdout)
	default:
		err = profiled(opts.cpuProfile, func() error { return runSuites(ctx, opts, stdout, stderr) })
	}
	if err != nil {
		say(stderr, "%v", err)
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	switch {
	case errors.Is(err, errLedger):
		return exitViolation
	case err != nil:
		return exitTrouble
	}
	return 0
}

func profiled(path string, run func() error) (err error) {
	if path == "" {
		return run()
	}
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("-cpuprofile: %w", err)
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return fmt.Errorf("-cpuprofile: %w", err)
	}
	defer pprof.StopCPUProfile()
	return run()
}

func say(w io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(w, "speed: "+format+"\n", args...)
}
