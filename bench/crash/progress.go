//go:build linux

package main

import (
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	pacePoll = 25 * time.Millisecond
	// lineEvery paces the progress lines, where there is no terminal for a bar.
	lineEvery    = 15 * time.Second
	notableStall = 10 * time.Second
)

// pace keeps the producers' allowance and the display up to date until ctx ends.
func (r *run) pace(ctx context.Context) {
	var bar *progressbar.ProgressBar
	if file, ok := r.stderr.(*os.File); ok && term.IsTerminal(int(file.Fd())) && !r.opts.verbose {
		bar = progressbar.NewOptions(r.opts.orders, progressbar.OptionSetWriter(file), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription("orders"), progressbar.OptionThrottle(200*time.Millisecond), progressbar.OptionClearOnFinish())
		defer func() { _ = bar.Clear() }()
	}
	earlier := time.Duration(r.board.elapsed.Load())
	for lines := 1; backoff.Sleep(ctx, pacePoll); {
		elapsed := time.Since(r.started)
		r.board.elapsed.Store(int64(earlier + elapsed))
		done, begun := r.pacer.done(), int(r.pacer.begun.Load())
		r.done.Store(int64(done))
		r.acked.Store(int64(r.board.paid.count() + r.board.repeated.count() + r.board.shipped.count()))
		r.board.allowance.Store(int64(r.pacer.allowance(done, begun)))
		if stall := r.stalls.look(r.board, r.pacer, time.Now()); stall > notableStall && r.opts.verbose {
			say(r.stderr, "%.1fs: a stall of %.1fs has ended", seconds(&r.board.elapsed), stall.Seconds())
		}
		if bar != nil {
			_ = bar.Set(done)
		} else if elapsed > time.Duration(lines)*lineEvery {
			lines++
			say(r.stderr, "%s: %d of %d orders, %d of %d faults", (earlier + elapsed).Round(time.Second), done, r.opts.orders, begun, len(r.schedule))
		}
	}
}

// newLogger is quiet by default, since every fault and duplicate causes warnings.
func newLogger(w io.Writer, verbose bool) *slog.Logger {
	level := slog.LevelError
	if verbose {
		level = slog.LevelWarn
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}
