package inspect

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/oncemill/oncemill/internal/ops/display"
)

// explainAbsence is for an id that no database has. It returns the stored ids that are
// nearly the same, and sentences on what the absence shows and what it does not.
func (t *tracer) explainAbsence(ctx context.Context) (near []display.Text, hints []string) {
	spellings := otherSpellings(t.bizID)
	found, logs := make([][]string, len(t.readers)), make([]string, len(t.readers))
	t.round(ctx, func(ctx context.Context, r *reader) (err error) {
		if found[r.index], err = r.stored(ctx, spellings); err == nil {
			logs[r.index], err = r.describeLog(ctx)
		}
		return err
	})
	all := slices.Concat(found...)
	for _, id := range spellings {
		if slices.Contains(all, id) {
			near = append(near, display.Text(id))
		}
	}
	if slices.ContainsFunc(t.readers, func(r *reader) bool { return !r.complete() || r.partialOutbox }) {
		hints = append(hints, "Not everything could be read, so the id may be in a part that was left out.")
	}
	return near, append(append(hints, slices.DeleteFunc(logs, func(s string) bool { return s == "" })...),
		"A trace takes the bizId, byte for byte. If you have a message's UUID or its ordering key, look up its bizId. "+
			"A message with no usable id is among the dead letters, under a stand-in.",
		"A producer whose transaction rolled back leaves nothing, so check that the order, or whatever the id names, is in its own tables. "+
			"A cancelled timer leaves nothing either, and a record is removed after its retention.")
}

// describeLog says since when a message from this database would have been found.
func (r *reader) describeLog(ctx context.Context) (string, error) {
	if l := r.tables.Layout(); !l.MayRead(l.Sent()) || !l.MayRead(l.SentTotal()) {
		return "", nil
	}
	from, err := r.tables.Sent.CompleteFrom(ctx)
	if err != nil {
		return "", err
	}
	now, err := r.Now(ctx)
	name := "this database"
	if r.shownLabel != "" {
		name = r.shownLabel.String()
	}
	switch {
	case from.IsZero():
		return fmt.Sprintf("No relay has kept a sent log in %s, so it cannot tell whether the message was sent.", name), err
	case from.After(now):
		return fmt.Sprintf("The sent log of %s is switched off, so the message may have been sent, and still be with the broker.", name), err
	}
	return fmt.Sprintf("It has not been sent from %s since %s UTC. The sent log cannot tell of the time before that.", name, from.Format(time.DateTime)), err
}

// stored returns those of the ids that some table has, perhaps more than once.
func (r *reader) stored(ctx context.Context, ids []string) (found []string, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	rows, _, err := r.tables.Outbox.Trace(ctx, ids, MaxEvents, true)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		found = append(found, row.Key.BizID)
	}
	l := r.tables.Layout()
	for _, table := range []string{l.Sent(), l.Waiting(), l.DeadLetters(), l.Archive(), l.Leases(), l.History()} {
		if !l.MayRead(table) {
			continue
		}
		present, err := r.tables.IDsIn(ctx, table, ids)
		if err != nil {
			return nil, err
		}
		found = append(found, present...)
	}
	records, err := r.records.Find(ctx, ids, r.likelyKeys(), MaxEvents)
	for _, record := range records {
		found = append(found, record.Key.BizID)
	}
	return found, err
}

var word = regexp.MustCompile(`\pL+`)

// otherSpellings returns the ids that a person may have meant, the likeliest first. No index
// ignores case, so each is looked up exactly: the whole id in one case, with and without
// surrounding space, and each of up to three words in lower case, upper case or with a capital.
func otherSpellings(bizID string) []string {
	bare := strings.TrimSpace(bizID)
	wholes := []string{bare}
	var mixed []string
	if utf8.ValidString(bare) {
		wholes = append(wholes, strings.ToUpper(bare), strings.ToLower(bare))
		mixed = mixedCases(bare)
	}
	candidates := slices.Concat(wholes, mixed)
	for _, id := range wholes {
		candidates = append(candidates, id+" ", " "+id, " "+id+" ", id+"\n", id+"\r\n", id+"\r", id+"\t")
	}
	var spellings []string
	for _, id := range candidates {
		if id != bizID && CheckBizID(id) == nil && !slices.Contains(spellings, id) {
			spellings = append(spellings, id)
		}
	}
	return spellings
}

// mixedCases varies the first two words each on its own, and all the rest together.
func mixedCases(id string) []string {
	capital := func(s string) string {
		_, size := utf8.DecodeRuneInString(s)
		return strings.ToUpper(s[:size]) + strings.ToLower(s[size:])
	}
	cases := []func(string) string{strings.ToLower, strings.ToUpper, capital}
	var all []string
	for choice := range 27 {
		chosen, n := [3]int{choice / 9, choice / 3 % 3, choice % 3}, 0
		all = append(all, word.ReplaceAllStringFunc(id, func(w string) string {
			n++
			return cases[chosen[min(n, 3)-1]](w)
		}))
	}
	return all
}
