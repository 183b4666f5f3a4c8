package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Responses is the http_response table. Its primary key, the entry key, is what
// stops a repeated request.
type Responses struct {
	db  *database.DB
	sql struct{ find, insert, takeOver, save string }
}

// Response is one row.
type Response struct {
	// Token is that of the transaction which reserved the entry key.
	Token int64
	// Status is 0 from then until the response is saved.
	Status int64
	// Fingerprint is a digest of the request.
	Fingerprint  []byte
	Header, Body []byte
}

func newResponses(db *database.DB) *Responses {
	r, render := &Responses{db: db}, renderer(db, db.Layout().Responses())
	r.sql.find = render(`SELECT token, status, fingerprint, header, body FROM {{table}} WHERE entry_key = ? AND expires_at > {{now}}`)
	// The assignment changes nothing. It makes the statement wait for a transaction
	// that has the entry key, and lock the row.
	r.sql.insert = render(`
		INSERT INTO {{table}} (entry_key, token, fingerprint, status, header, body, expires_at) VALUES (?, ?, ?, 0, ?, ?, {{nowPlus}})
		{{onConflict "entry_key"}} expires_at = {{table}}.expires_at`)
	r.sql.takeOver = render(`UPDATE {{table}} SET token = ?, fingerprint = ?, status = 0, expires_at = {{nowPlus}} WHERE entry_key = ?`)
	r.sql.save = render(`UPDATE {{table}} SET status = ?, header = ?, body = ?, expires_at = {{nowPlus}} WHERE entry_key = ? AND token = ?`)
	return r
}

func scanResponse(scan dbconn.Scan) (*Response, error) {
	res := &Response{}
	return res, scan(&res.Token, &res.Status, &res.Fingerprint, &res.Header, &res.Body)
}

// NewSweeper returns a sweeper of expired responses.
func (r *Responses) NewSweeper() *Sweeper { return newSweeper(r.db, r.db.Layout().Responses()) }

// Find returns nil if the entry key has no row, or an expired one. A failover
// cannot undo what it returns.
func (r *Responses) Find(ctx context.Context, key []byte) (found *Response, err error) {
	err = r.db.QueryConfirmed(ctx, func(scan dbconn.Scan) (_ bool, err error) {
		found, err = scanResponse(scan)
		return true, err
	}, r.sql.find, key)
	return found, err
}

// Reserve gives the entry key to tx, whose token that is, and returns nil. If
// another transaction has committed the key, it returns that one's row instead.
func (r *Responses) Reserve(ctx context.Context, tx dbconn.Querier, key []byte, token int64, fingerprint []byte, retention time.Duration) (*Response, error) {
	none := []byte{}
	if _, err := r.db.Exec(ctx, tx, r.sql.insert, key, token, fingerprint, none, none, retention.Milliseconds()); err != nil {
		return nil, err
	}
	// On MySQL the count of rows cannot tell a new row from an old one, but the token can.
	var found *Response
	err := r.db.Query(ctx, tx, func(scan dbconn.Scan) (err error) {
		found, err = scanResponse(scan)
		return err
	}, r.sql.find, key)
	switch {
	case err != nil:
		return nil, err
	case found == nil: // expired, and now locked by tx
		_, err = r.db.Exec(ctx, tx, r.sql.takeOver, token, fingerprint, retention.Milliseconds(), key)
		return nil, err
	case found.Token != token:
		return found, nil
	}
	return nil, nil
}

// Save fills in the row that res.Token has reserved, or returns [ErrNotFound] if that has gone.
func (r *Responses) Save(ctx context.Context, tx dbconn.Execer, key []byte, res Response, retention time.Duration) error {
	return found(r.db.Exec(ctx, tx, r.sql.save, res.Status, res.Header, dialect.NotNull(res.Body), retention.Milliseconds(), key, res.Token))
}

// TryLock takes the server's lock of that number for tx, or reports false at once.
// It spares a request the wait in [Responses.Reserve], and nothing may be correct
// only because of it. It always succeeds if the database has no such locks.
func (r *Responses) TryLock(ctx context.Context, tx dbconn.Querier, number int64) (bool, error) {
	if locker, ok := r.db.Dialect().(dialect.TryLocker); ok {
		return locker.TryLock(ctx, tx, number)
	}
	return true, nil
}

// Unlock must follow TryLock before tx ends, unless its connection is then closed.
func (r *Responses) Unlock(ctx context.Context, tx dbconn.Querier, number int64) error {
	if locker, ok := r.db.Dialect().(dialect.TryLocker); ok {
		return locker.Unlock(ctx, tx, number)
	}
	return nil
}
