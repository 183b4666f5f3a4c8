package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// Tokens is the one_time_token table. It has a row for each token that is unused.
type Tokens struct {
	db  *database.DB
	sql struct{ add, consume string }
}

func newTokens(db *database.DB) *Tokens {
	t, render := &Tokens{db: db}, renderer(db, db.Layout().Tokens())
	t.sql.add = render(`INSERT INTO {{table}} (entry_key, expires_at) VALUES (?, {{nowPlus}})`)
	t.sql.consume = render(`{{deleteByEntryKey}} WHERE entry_key = ? AND expires_at > {{now}}`)
	return t
}

// NewSweeper returns a sweeper of expired tokens.
func (t *Tokens) NewSweeper() *Sweeper { return newSweeper(t.db, t.db.Layout().Tokens()) }

// Add stores a token that expires after ttl.
func (t *Tokens) Add(ctx context.Context, key []byte, ttl time.Duration) error {
	_, err := t.db.Write(ctx, t.sql.add, key, ttl.Milliseconds())
	return err
}

// AddIn is Add for a token that commits with tx.
func (t *Tokens) AddIn(ctx context.Context, tx dbconn.Execer, key []byte, ttl time.Duration) error {
	_, err := t.db.Exec(ctx, tx, t.sql.add, key, ttl.Milliseconds())
	return err
}

// Consume removes a token, or returns [ErrNotFound] if it is used or has expired.
func (t *Tokens) Consume(ctx context.Context, tx dbconn.Execer, key []byte) error {
	return found(t.db.Exec(ctx, tx, t.sql.consume, key))
}
