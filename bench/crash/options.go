//go:build linux

package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// The values of -guard. The last four are controls, which must fail the audit.
const (
	guardSingle    = "single"
	guardGroup     = "group"
	guardBatch     = "batch"
	guardQueued    = "queued"
	guardNone      = "none"
	guardSplit     = "split"
	guardWatermill = "watermill"
	guardRequeue   = "requeue"
)

var (
	realGuards = []string{guardSingle, guardGroup, guardBatch, guardQueued}
	controls   = []string{guardNone, guardSplit, guardWatermill, guardRequeue}
)

// failoverFlags do nothing without -failover.
var failoverFlags = []string{"broker-failovers", "db-failovers", "rolls", "resume-within"}

const (
	cacheMemory = "memory"
	maxOrders   = 100_000_000
	maxFaults   = 100_000
	// ordersPerPlanting leaves enough orders that can be planted, and enough healthy ones between them.
	ordersPerPlanting = 10
)

type options struct {
	broker, db, cache string
	guard             string
	// moveTo, wipeBroker and failover each choose a scenario, and naive its control.
	moveTo                      string
	wipeBroker, failover, naive bool

	brokerFailovers, dbFailovers, rolls int
	resumeWithin                        time.Duration
	// resume is the file that keeps the run's progress.
	resume string

	orders, ship    int
	seed            uint64
	kills, faults   int
	killServers     bool
	serverKills     int
	lease, patience time.Duration
	keep, verbose   bool

	planted            scenario
	outage             time.Duration
	restarts, attempts int
}

func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	fs := flag.NewFlagSet("crash", flag.ContinueOnError)
	fs.SetOutput(stderr)
	fs.StringVar(&o.broker, "broker", "", "the broker's `URL`: kafka://, amqp://, rocketmq://, postgres:// or mysql:// (default $ONCEMILL_BROKER_URL)")
	fs.StringVar(&o.db, "db", "", "the database's `URL`: postgres://, mysql:// or sqlite:PATH (default $ONCEMILL_DATABASE_URL)")
	fs.StringVar(&o.cache, "cache", "", "a cache for the guard: memory, or a redis:// `URL`")
	fs.StringVar(&o.guard, "guard", guardSingle, "single, group, batch or queued; or a control that must fail: none, split, watermill or requeue")
	fs.IntVar(&o.orders, "orders", 10_000, "how many distinct orders to commit")
	fs.IntVar(&o.ship, "ship", 100, "the `percentage` of accounts whose orders go on to the second handler")
	fs.Uint64Var(&o.seed, "seed", 1, "fixes the repeats, the rollbacks and the schedule of faults")
	fs.IntVar(&o.kills, "kills", 20, "how many times to SIGKILL a worker")
	fs.IntVar(&o.faults, "faults", 2*len(otherFaults), "how many pauses and network faults to add")
	fs.IntVar(&o.restarts, "restarts", 0, "how many times to shut a consumer down cleanly, and keep it away until its group has rebalanced")
	fs.IntVar(&o.planted.Flaky, "flaky", 0, "how many orders fail for a few seconds, and then succeed")
	fs.IntVar(&o.planted.Bad, "bad", 0, "how many orders fail for good, and must become dead letters")
	fs.IntVar(&o.planted.Fatal, "fatal", 0, "how many orders end the process that handles them, and must become dead letters")
	fs.IntVar(&o.planted.Outages, "outages", 0, "how many times every handler fails for a while")
	fs.DurationVar(&o.outage, "outage", 3*time.Second, "how long an outage goes on once it has opened a breaker")
	fs.IntVar(&o.attempts, "attempts", 25, "the guard's MaxAttempts. Tries are about a second apart, and must outlast an outage")
	fs.BoolVar(&o.killServers, "kill-servers", false, "also SIGKILL and restart the broker, the database and Redis, which scripts/services must be running")
	fs.IntVar(&o.serverKills, "server-kills", 1, "with -kill-servers, how many times to kill each server")
	fs.StringVar(&o.moveTo, "move-to", "", "a second broker's `URL`, to which the topics move half way through")
	fs.BoolVar(&o.wipeBroker, "wipe-broker", false, "delete all the broker's data half way through, and reconcile. It must be a private instance of scripts/services")
	fs.BoolVar(&o.failover, "failover", false, "take leaders away from the broker or the database, whichever is a cluster of scripts/services")
	fs.IntVar(&o.brokerFailovers, "broker-failovers", 3, "with -failover, how many times the broker's leader is killed, frozen or cut off")
	fs.IntVar(&o.dbFailovers, "db-failovers", 4, "with -failover, how many times the database's primary is lost behind a stalled standby, killed, frozen or cut off")
	fs.IntVar(&o.rolls, "rolls", 1, "with -failover, how many times each cluster's nodes are restarted in turn")
	fs.DurationVar(&o.resumeWithin, "resume-within", 45*time.Second, "with -failover, how long an order may stand still once there is a leader")
	fs.BoolVar(&o.naive, "naive", false, "a control that must fail: -move-to neither pauses nor drains, -wipe-broker sends nothing again, and -failover has an asynchronous standby")
	fs.StringVar(&o.resume, "resume", "", "keep the run's progress in this `file`, and go on from there if it exists")
	fs.DurationVar(&o.lease, "lease", 3*time.Second, "the relays' lease, which is how long the rows of a killed one wait")
	fs.DurationVar(&o.patience, "patience", 2*time.Minute, "how long the run may stand still before it is audited as it is")
	fs.BoolVar(&o.keep, "keep", false, "keep the tables of a run that passes")
	fs.BoolVar(&o.verbose, "v", false, "log each fault, and the workers' warnings")
	if err := fs.Parse(args); err != nil {
		return o, err
	}
	if fs.NArg() > 0 {
		return o, errors.New("only flags are accepted; see -help")
	}
	var idle error
	fs.Visit(func(f *flag.Flag) {
		if !o.failover && slices.Contains(failoverFlags, f.Name) {
			idle = fmt.Errorf("-%s needs -failover", f.Name)
		}
	})
	// Not as the flags' defaults, which -help would print, passwords and all.
	o.broker = cmp.Or(o.broker, os.Getenv("ONCEMILL_BROKER_URL"))
	o.db = cmp.Or(o.db, os.Getenv("ONCEMILL_DATABASE_URL"))
	return o, cmp.Or(o.validate(), idle)
}

func (o options) validate() error {
	switch {
	case o.broker == "" || o.db == "":
		return errors.New("-broker and -db are required; `scripts/services env` prints URLs for both")
	case !o.control() && !slices.Contains(realGuards, o.guard):
		return fmt.Errorf("-guard is %q: use one of %s", o.guard, strings.Join(slices.Concat(realGuards, controls), ", "))
	case o.orders < 1 || o.orders > maxOrders:
		return fmt.Errorf("-orders must be from 1 to %d", maxOrders)
	case o.ship < 0 || o.ship > 100:
		return errors.New("-ship must be from 0 to 100")
	case min(o.kills, o.faults, o.serverKills) < 0 || max(o.kills, o.faults, o.serverKills) > maxFaults:
		return fmt.Errorf("-kills, -faults and -server-kills must be from 0 to %d", maxFaults)
	case o.lease < time.Second || o.patience <= 2*o.lease:
		return errors.New("-lease must be 1s or more, and -patience over twice as long")
	case o.cache != "" && o.cache != cacheMemory && !strings.HasPrefix(o.cache, "redis://"):
		return errors.New("-cache must be memory or a redis:// URL")
	case o.cache != "" && o.control():
		return fmt.Errorf("-guard %s takes no -cache", o.guard)
	case min(o.restarts, o.planted.Outages) < 0 || max(o.restarts, o.planted.Outages) > maxFaults:
		return fmt.Errorf("-restarts and -outages must be from 0 to %d", maxFaults)
	case min(o.planted.Flaky, o.planted.Bad, o.planted.Fatal) < 0 || max(o.planted.Flaky, o.planted.Bad, o.planted.Fatal) > maxFaults:
		return fmt.Errorf("-flaky, -bad and -fatal must be from 0 to %d", maxFaults)
	case o.planted.Flaky+o.planted.Bad+o.planted.Fatal > o.orders/ordersPerPlanting:
		return fmt.Errorf("-flaky, -bad and -fatal may add up to one in %d of the -orders", ordersPerPlanting)
	case o.attempts < 1 || o.outage < 0 || (o.planted.Outages > 0 && o.outage >= o.patience):
		return errors.New("-attempts must be 1 or more, and -outage from 0 to less than -patience")
	case o.guard == guardRequeue && (o.planted.Flaky == 0 || o.planted.Fatal+o.planted.Outages > 0):
		return errors.New("-guard requeue needs -flaky, to meet its flaw, and takes no -fatal or -outages")
	case o.control() && o.guard != guardRequeue && o.planted != scenario{}:
		return fmt.Errorf("-guard %s takes no -flaky, -bad, -fatal or -outages", o.guard)
	case (o.guard == guardSplit || o.guard == guardWatermill) && o.kills < len(corePoints):
		return fmt.Errorf("-guard %s needs -kills %d or more, to be sure of meeting its flaw", o.guard, len(corePoints))
	case o.moveTo != "" && o.wipeBroker:
		return errors.New("-move-to and -wipe-broker are separate runs")
	case o.naive && !o.turns() && !o.failover:
		return errors.New("-naive needs -move-to, -wipe-broker or -failover")
	case o.failover && (o.turns() || o.killServers || o.control() || o.planted.Outages > 0):
		return errors.New("-failover needs a real -guard, and takes no -move-to, -wipe-broker, -kill-servers or -outages")
	case min(o.brokerFailovers, o.dbFailovers, o.rolls) < 0 || max(o.brokerFailovers, o.dbFailovers, o.rolls) > maxFaults:
		return fmt.Errorf("-broker-failovers, -db-failovers and -rolls must be from 0 to %d", maxFaults)
	case o.failover && (o.brokerFailovers+o.dbFailovers+o.rolls == 0 || o.resumeWithin <= 0):
		return errors.New("-failover needs some -broker-failovers, -db-failovers or -rolls, and -resume-within above 0")
	case o.resume != "" && (o.turns() || o.naive):
		return errors.New("-resume takes no -move-to, -wipe-broker or -naive")
	case o.turns() && (o.control() || o.planted.Outages > 0 || o.ship == 0):
		return errors.New("-move-to and -wipe-broker need a real -guard and some -ship, and take no -outages")
	case o.wipeBroker && (o.killServers || o.planted != scenario{}):
		return errors.New("-wipe-broker takes no -kill-servers, -flaky, -bad or -fatal")
	}
	return nil
}

// turns reports whether the run has a move or a wipe in its middle.
func (o options) turns() bool { return o.moveTo != "" || o.wipeBroker }

// mustFail holds for every kind of control.
func (o options) mustFail() bool { return o.control() || o.naive }

func (o options) control() bool { return slices.Contains(controls, o.guard) }
