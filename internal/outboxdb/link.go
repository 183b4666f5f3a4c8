package outboxdb

import (
	"context"
	"slices"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// maxLinkReads bounds the work of one Link. A row left [Unknown] only waits a round.
const maxLinkReads = 40

// maxLinkKeys keeps a statement inside the smallest max_allowed_packet that start-up accepts.
const maxLinkKeys = 4000

// Link finds the predecessors of the candidates whose key's head is among
// them, so that a run of one key's rows can share a lease.
func (t Table) Link(ctx context.Context, candidates []Candidate) error {
	found := make(map[int64]bool, len(candidates))
	for _, c := range candidates {
		found[c.ID] = true
	}
	waiting := map[string][]*Candidate{}
	var keys []string
	for i := range candidates {
		if c := &candidates[i]; c.After == Unknown && found[c.head] {
			if waiting[c.Key] = append(waiting[c.Key], c); len(waiting[c.Key]) == 1 {
				keys = append(keys, c.Key)
			}
		}
	}
	slices.Sort(keys)
	for reads := 0; len(keys) > 0 && reads < maxLinkReads; reads++ {
		done, err := t.linkKeys(ctx, keys[:min(len(keys), maxLinkKeys)], waiting)
		if err != nil {
			return err
		}
		keys = keys[done:]
	}
	return nil
}

// linkKeys reads the first undelayed rows of the sorted keys, about as many as
// are waiting, and returns how many of the keys it got to.
func (t Table) linkKeys(ctx context.Context, keys []string, waiting map[string][]*Candidate) (int, error) {
	first, last, limit := waiting[keys[0]][0].head, int64(0), len(keys)+1
	for _, key := range keys {
		for _, c := range waiting[key] {
			first, last, limit = min(first, c.head), max(last, c.ID), limit+1
		}
	}
	chains := make(map[string][]int64, len(keys))
	var lastKey string
	var lastID int64
	rows := 0
	err := t.engine.Query(ctx, t.engine.Pool(), func(scan dbconn.Scan) error {
		err := scan(dbconn.Text(&lastKey), &lastID)
		chains[lastKey], rows = append(chains[lastKey], lastID), rows+1
		return err
	}, "SELECT msg_key, id FROM "+t.name+t.useIndex("_key")+" WHERE msg_key IN ("+dialect.List("?", len(keys))+
		") AND is_delayed = 0 AND id BETWEEN ? AND ? ORDER BY msg_key, id LIMIT ?", append(asArgs(keys), first, last, limit)...)
	if err != nil {
		return 0, err
	}
	cut := rows == limit
	for n, key := range keys {
		if cut && key > lastKey {
			return n, nil
		}
		for _, c := range waiting[key] {
			if cut && key == lastKey && c.ID > lastID {
				continue
			}
			if at, _ := slices.BinarySearch(chains[key], c.ID); at > 0 {
				c.After = chains[key][at-1]
			} else {
				c.After = 0
			}
		}
	}
	return len(keys), nil
}
