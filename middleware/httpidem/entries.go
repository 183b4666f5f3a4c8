package httpidem

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"

	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/expiry"
)

// entries is the table of responses. Its primary key is what stops a repeat.
type entries struct {
	*engine.Engine
	table           string
	retentionMillis int64
}

// entry is one row. Its status is 0 from the claim until the response is saved.
type entry struct {
	token, status             int64
	fingerprint, header, body []byte
}

func (t entries) selectEntry() string {
	return "SELECT token, status, fingerprint, header, body FROM " + t.table + " WHERE entry_key = ? AND expires_at > " + t.Syntax().Now
}

func scanEntry(scan dbconn.Scan) (*entry, error) {
	e := &entry{}
	return e, scan(&e.token, &e.status, &e.fingerprint, &e.header, &e.body)
}

// find returns nil if the key has no row that is still in force.
func (t entries) find(ctx context.Context, tx *engine.Tx, key []byte) (found *entry, err error) {
	err = t.Query(ctx, tx, func(scan dbconn.Scan) (err error) {
		found, err = scanEntry(scan)
		return err
	}, t.selectEntry(), key)
	return found, err
}

// findConfirmed is find outside a transaction. A failover cannot undo what it returns.
func (t entries) findConfirmed(ctx context.Context, key []byte) (found *entry, err error) {
	err = t.QueryConfirmed(ctx, func(scan dbconn.Scan) (_ bool, err error) {
		found, err = scanEntry(scan)
		return true, err
	}, t.selectEntry(), key)
	return found, err
}

// claim gives the key to tx and returns nil, or returns the entry that has it.
func (t entries) claim(ctx context.Context, tx *engine.Tx, req *request) (*entry, error) {
	none, expires := []byte{}, t.Syntax().NowPlus
	_, err := t.Exec(ctx, tx, "INSERT INTO "+t.table+" (entry_key, token, fingerprint, status, header, body, expires_at)"+
		" VALUES (?, ?, ?, 0, ?, ?, "+expires+")"+expiry.OrKeep(t.Engine, t.table),
		req.key, tx.Token(), req.fingerprint, none, none, t.retentionMillis)
	if err != nil {
		return nil, err
	}
	// Row counts cannot tell new from old on MySQL; the token can.
	switch found, err := t.find(ctx, tx, req.key); {
	case err != nil:
		return nil, err
	case found == nil: // expired, and now locked by tx
		_, err = t.Exec(ctx, tx, "UPDATE "+t.table+" SET token = ?, fingerprint = ?, status = 0, expires_at = "+expires+" WHERE entry_key = ?",
			tx.Token(), req.fingerprint, t.retentionMillis, req.key)
		return nil, err
	case found.token != tx.Token():
		return found, nil
	}
	return nil, nil
}

var errClaimGone = errors.New("the key's row has gone, so the transaction ended while the handler ran")

// save completes the claim. Headers are kept as a gob, because JSON would
// change bytes that are not UTF-8.
func (t entries) save(ctx context.Context, tx *engine.Tx, key []byte, res response) error {
	var header bytes.Buffer
	if err := gob.NewEncoder(&header).Encode(res.header); err != nil {
		return err
	}
	n, err := t.Exec(ctx, tx, "UPDATE "+t.table+" SET status = ?, header = ?, body = ?, expires_at = "+t.Syntax().NowPlus+
		" WHERE entry_key = ? AND token = ?", res.status, header.Bytes(), dialect.NotNull(res.body), t.retentionMillis, key, tx.Token())
	if err == nil && n == 0 {
		return errClaimGone
	}
	return err
}

// replay answers a request whose key the entry holds.
func (e *entry) replay(req *request) (*response, error) {
	switch {
	case !bytes.Equal(e.fingerprint, req.fingerprint):
		return nil, errReused
	case e.status == 0: // only a handler's own COMMIT or DDL shows a claim to others
		return nil, errStranded
	}
	res := &response{status: int(e.status), body: e.body, replayed: true}
	if err := gob.NewDecoder(bytes.NewReader(e.header)).Decode(&res.header); err != nil {
		return nil, fmt.Errorf("read the stored headers: %w", err)
	}
	return res, nil
}
