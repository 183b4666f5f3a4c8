package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Job is one use of a store, and the statements that it runs. A service is
// refused only for a job that it starts, so it needs no right on other tables.
type Job struct {
	// Name begins a sentence such as "the relay needs DELETE".
	Name  string
	needs func(Layout) []need
}

type need struct {
	table  string
	rights []dialect.Right
}

var (
	reads          = []dialect.Right{dialect.Select}
	adds           = []dialect.Right{dialect.Select, dialect.Insert}
	removes        = []dialect.Right{dialect.Select, dialect.Update, dialect.Delete} // UPDATE also allows locking a row
	deletes        = []dialect.Right{dialect.Select, dialect.Delete}
	addsAndDeletes = []dialect.Right{dialect.Select, dialect.Insert, dialect.Delete}
	addsAndChanges = []dialect.Right{dialect.Select, dialect.Insert, dialect.Update}
	everything     = []dialect.Right{dialect.Select, dialect.Insert, dialect.Update, dialect.Delete}
)

// The jobs. docs/databases.md lists the same rights.
var (
	starting = Job{"start-up", func(l Layout) []need { return []need{{l.Meta(), reads}} }}
	Guarding = Job{"the guard", func(l Layout) []need {
		return l.confirming(append(l.onRecords(adds), l.parking()...)...)
	}}
	Relaying = Job{"the relay", func(l Layout) []need {
		return l.confirming(need{l.Outbox(), removes}, need{l.Sent(), addsAndDeletes}, need{l.SentTotal(), addsAndChanges}, need{l.Routes(), adds})
	}}
	Pruning = Job{"the pruner", func(l Layout) []need {
		return append(l.onRecords(removes), need{l.DeadLetters(), reads}, need{l.Waiting(), reads}, need{l.Meta(), addsAndChanges}, need{l.History(), deletes})
	}}
	Archiving = Job{"archiving", func(l Layout) []need {
		return []need{{l.Archive(), []dialect.Right{dialect.Insert}}}
	}}
	Responding = Job{"httpidem", func(l Layout) []need { return l.confirming(need{l.Responses(), everything}) }}
	Leasing    = Job{"the lease guard", func(l Layout) []need {
		return l.confirming(append([]need{{l.Leases(), everything}}, l.parking()...)...)
	}}
	// Keeping is part of Guarding and of Leasing, so Jobs leaves it out.
	Keeping = Job{"a guard whose leases are in Redis", func(l Layout) []need { return l.confirming(l.parking()...) }}
	// Switching is a person's, so Jobs leaves it out.
	Switching = Job{"switching a route", func(l Layout) []need {
		return l.confirming(need{l.Routes(), addsAndChanges}, need{l.Outbox(), reads})
	}}
	// Timing needs no more than Relaying, so Jobs leaves it out.
	Timing  = Job{"cancelling or moving a timer", func(l Layout) []need { return []need{{l.Outbox(), removes}} }}
	Issuing = Job{"the token issuer", func(l Layout) []need { return []need{{l.Tokens(), addsAndDeletes}} }}

	// Jobs lists those that a service may choose to run.
	Jobs = []Job{Guarding, Relaying, Pruning, Archiving, Responding, Leasing, Issuing}
)

// confirming adds what it takes to learn that a replica has a commit.
func (l Layout) confirming(needs ...need) []need {
	if l.Site.WritesMeta {
		needs = append(needs, need{l.Meta(), []dialect.Right{dialect.Insert, dialect.Update}})
	}
	return needs
}

func (l Layout) parking() []need {
	return []need{
		{l.DeadLetters(), everything}, {l.DeadLetterParts(), addsAndDeletes}, {l.Waiting(), everything}, {l.Runs(), everything},
		{l.Consumers(), addsAndChanges}, {l.History(), addsAndDeletes},
	}
}

func (l Layout) onRecords(rights []dialect.Right) []need {
	needs := make([]need, len(l.Records))
	for i, table := range l.Records {
		needs[i] = need{table.Name, rights}
	}
	return needs
}

// Allows refuses a job whose statements could not do their work, by what
// [Survey] found. The error has a line of "problem: remedy" for each cause.
func (l Layout) Allows(job Job) error {
	errs := l.Denials(job)
	for _, n := range job.needs(l) {
		name := dialect.Unqualified(n.table)
		errs = append(errs, obstacles(name, l.Site.Tables[name], n.rights)...)
	}
	return errors.Join(errs...)
}

// Denials names the rights that a job needs and this user lacks, a table at a time.
func (l Layout) Denials(job Job) []error {
	var errs []error
	for _, n := range job.needs(l) {
		name := dialect.Unqualified(n.table)
		var lacks []string
		for _, right := range n.rights {
			if slices.Contains(l.Site.Tables[name].Denied, right) {
				lacks = append(lacks, string(right))
			}
		}
		if len(lacks) > 0 {
			errs = append(errs, fmt.Errorf("%s needs %s on %s, which this user lacks: run GRANT %[2]s ON %[4]s TO the user",
				job.Name, strings.Join(lacks, ", "), name, l.qualify(name)))
		}
	}
	return errs
}

// Meant reports whether this user seems meant for a job, in that it may make
// some of the job's changes. Each job's first table is its main one.
func (l Layout) Meant(job Job) bool {
	n := job.needs(l)[0]
	return slices.ContainsFunc(n.rights, func(right dialect.Right) bool {
		return right != dialect.Select && !slices.Contains(l.Site.Tables[dialect.Unqualified(n.table)].Denied, right)
	})
}

// MayRead reports whether this user may select from a table. Before [Survey] it is true of any.
func (l Layout) MayRead(table string) bool {
	return !slices.Contains(l.Site.Tables[dialect.Unqualified(table)].Denied, dialect.Select)
}
