package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/store"
)

const (
	exitOK          = 0
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
	exitNotFound    = 4
	exitUnhealthy   = 5
	exitInterrupted = 130
)

// exitError is an error with an exit code of its own.
type exitError struct {
	error
	code int
}

func (e *exitError) Unwrap() error { return e.error }

func exitf(code int, format string, args ...any) error {
	return &exitError{fmt.Errorf(format, args...), code}
}

func usagef(format string, args ...any) error { return exitf(exitUsage, format, args...) }

func exitCode(ctx context.Context, err error) int {
	coded, hasCode := errors.AsType[*exitError](err)
	switch {
	case err == nil:
		return exitOK
	case ctx.Err() != nil:
		return exitInterrupted
	case hasCode:
		return coded.code
	case errors.Is(err, store.ErrNotFound):
		return exitNotFound
	case errors.Is(err, oncemill.ErrUnavailable):
		return exitUnreachable
	}
	return exitFailed
}

// inOurTerms turns the library's advice to a programmer into advice to an operator.
var inOurTerms = strings.NewReplacer(
	"store.MigrationSQL", "oncemill migrate --print", "store.Reshard", "oncemill reshard",
	"TablePrefix", "--table-prefix", "Shards", "--shards",
)

// packageName finds the name that begins a library's error, but not a database of that name.
var packageName = regexp.MustCompile(`(?m)(^|: )(?:(?:oncemill|adapters|store): )+`)

// userinfo finds the password of a URL that was typed in the wrong place, and so is quoted back.
var userinfo = regexp.MustCompile(`://[^\s:/]*:\S*@`)

// report prints err, if any, and returns the exit code.
func (a *app) report(ctx context.Context, err error) int {
	code := exitCode(ctx, err)
	if code == exitOK {
		return code
	}
	text := display.Text(userinfo.ReplaceAllString(err.Error(), "://***@"))
	if a.flags.json {
		_ = encode(a.err, struct {
			Error    display.Text `json:"error"`
			ExitCode int          `json:"exitCode"`
		}{text, code})
	} else {
		fmt.Fprintln(a.err, "oncemill:", hanging(text, "  "))
	}
	return code
}

// rewordedError is a library's error in the command line's terms.
type rewordedError struct{ error }

func (e rewordedError) Error() string {
	return inOurTerms.Replace(packageName.ReplaceAllString(e.error.Error(), "$1"))
}

func (e rewordedError) Unwrap() error { return e.error }
