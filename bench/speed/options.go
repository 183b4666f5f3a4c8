package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/testkit/services"
)

const (
	minRounds = 5
	// workers is the concurrency of every baseline, and the size of every pool.
	workers = 16
)

type options struct {
	only, backends    []string
	db                services.Name
	rounds            int
	round             time.Duration
	scale             float64
	groupSize, window int
	risingIDs         bool
	json, verbose     bool
	cpuProfile, chart string
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	flags := flag.NewFlagSet("speed", flag.ContinueOnError)
	flags.SetOutput(stderr)
	only := flags.String("only", "", "run only these `names`, separated by commas: "+strings.Join(allNames(), ", "))
	backends := flags.String("backend", "", "run only on these `backends`, separated by commas: "+strings.Join(allBackends(), ", "))
	db := flags.String("db", string(services.Postgres), "the database beside a broker: postgres or mysql")
	flags.IntVar(&o.rounds, "rounds", minRounds, "measured rounds of each side, at least 5")
	flags.DurationVar(&o.round, "round", time.Second, "about how long a round lasts")
	flags.Float64Var(&o.scale, "scale", 1, "shrink the rounds and the tables by this factor, for a smoke run")
	flags.IntVar(&o.groupSize, "group-size", 256, "the GroupSize of group commit and of the batch handler")
	flags.IntVar(&o.window, "window", 1024, "messages in flight for group commit and for the batch handler")
	flags.BoolVar(&o.risingIDs, "rising-ids", false, "use ids that rise, as a sequence's do, in place of scattered ones")
	flags.BoolVar(&o.json, "json", false, "print a line of JSON for each result")
	flags.BoolVar(&o.verbose, "v", false, "report each round on standard error")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of this process to `file`")
	flags.StringVar(&o.chart, "chart", "", "measure nothing, and print an SVG chart of the -json output saved in `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.db = services.Name(*db)
	var onlyErr, backendsErr error
	o.only, onlyErr = pick("-only", *only, allNames())
	o.backends, backendsErr = pick("-backend", *backends, allBackends())
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !slices.Contains(databases, o.db):
		return o, errors.New("-db must be postgres or mysql")
	case o.rounds < minRounds:
		return o, fmt.Errorf("-rounds must be at least %d", minRounds)
	case o.round <= 0 || o.round > time.Minute:
		return o, errors.New("-round must be above 0, and at most 1m")
	case !(o.scale > 0 && o.scale <= 1):
		return o, errors.New("-scale must be above 0, and at most 1")
	case o.groupSize < 2 || o.groupSize > engine.MaxClaim:
		return o, fmt.Errorf("-group-size must be 2 to %d", engine.MaxClaim)
	case o.window < 1 || o.window > 65535:
		return o, errors.New("-window must be 1 to 65535")
	}
	o.round = time.Duration(float64(o.round) * o.scale)
	return o, errors.Join(onlyErr, backendsErr)
}

// pick returns the choices that list names, or all of them for an empty list.
func pick(flagName, list string, choices []string) ([]string, error) {
	if list == "" {
		return choices, nil
	}
	picked := strings.Split(list, ",")
	for _, name := range picked {
		if !slices.Contains(choices, name) {
			return nil, fmt.Errorf("%s: there is no %q: choose from %s", flagName, name, strings.Join(choices, ", "))
		}
	}
	return picked, nil
}

// scaled shrinks a count, but not so far that the workers have nothing to share.
func (o options) scaled(count int) int { return max(int(float64(count)*o.scale), 2*workers) }
