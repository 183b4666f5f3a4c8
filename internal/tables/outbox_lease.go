package tables

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/wire"
)

// outboxLeaseSQL is every change that a relay makes to a row.
type outboxLeaseSQL struct {
	hold, lease, delete, giveBack, postpone, park string
	setAside, setMetadata, nextAsideKey           string
	log                                           map[SentContent]string
}

func newOutboxLeaseSQL(render func(string) string) (sql outboxLeaseSQL) {
	sql.hold = render(`
		{{updateByID}} SET state = {{held}}, lease_token = CASE WHEN is_delayed = 1 AND lease_token = 0 THEN ` + neverLeased + ` ELSE 0 END
		WHERE id IN (...) AND state = {{ready}} AND due_at <= {{now}}`)
	sql.lease = render(`
		{{updateByID}} SET state = {{ready}}, lease_token = ?, due_at = {{nowPlus}}
		WHERE id IN (...) AND (state = {{held}} OR (state = {{ready}} AND due_at <= {{now}}))`)
	sql.delete = render(`
		{{deleteByID}} WHERE id IN (...) AND lease_token = ?`)
	sql.log = newLogRowsSQL(render)
	sql.giveBack = render(`
		{{updateByID}} SET state = {{held}}, lease_token = 0, due_at = {{now}}
		WHERE id IN (...) AND lease_token = ?`)
	sql.postpone = render(`
		{{updateByID}} SET lease_token = 0, attempts = attempts + ?, last_error = ?, due_at = {{nowPlus}}
		WHERE id IN (...) AND lease_token = ?`)
	sql.park = render(`
		{{updateByID}} SET state = {{parked}}, lease_token = 0, attempts = attempts + 1, last_error = ?, due_at = {{now}}
		WHERE id IN (...) AND lease_token = ?`)
	sql.setAside = render(`
		{{updateByID}} SET msg_key = ?, is_delayed = 0, state = {{held}}, lease_token = 0, due_at = {{now}}
		WHERE id IN (...) AND lease_token = ?`)
	sql.setMetadata = render(`
		{{updateByID}} SET metadata = ?
		WHERE id IN (...) AND lease_token = ?`)
	sql.nextAsideKey = render(`
		SELECT msg_key FROM {{table}}{{useIndex "_key"}} WHERE msg_key > ? AND msg_key < ? ORDER BY msg_key LIMIT 1`)
	return sql
}

// Hold marks rows as held, because they must wait. It leaves leased rows alone.
func (t *Outbox) Hold(ctx context.Context, ids []int64) error {
	_, err := t.changeRows(ctx, t.leaseSQL.hold, ids)
	return err
}

// OutboxLease is one relay's right to some rows, for a time. Its token fences every
// change: once another relay has taken a row over, this lease no longer touches it.
type OutboxLease struct {
	table *Outbox
	token int64
}

// Lease leases, for d, those of the rows that no other relay has, and returns them by id.
// If it leased some and then cannot read them, it returns the error with a
// lease that has [OutboxLease.Begun].
func (t *Outbox) Lease(ctx context.Context, ids []int64, d time.Duration) (OutboxLease, []OutboxRow, error) {
	l := OutboxLease{t, rand.Int64() | 1} // the token tells leases apart, and guards no secret
	n, err := t.changeRows(ctx, t.leaseSQL.lease, ids, l.token, d.Milliseconds())
	if err != nil || n == 0 {
		return OutboxLease{}, nil, err
	}
	rows, err := t.readRows(ctx, n, withSortedIDs(t.rowSQL.leased, ids), l.token)
	return l, rows, err
}

// Begun reports whether the lease is known to have got any row. If not, it must not be used.
func (l OutboxLease) Begun() bool { return l.token != 0 }

// Delete removes rows that the broker has confirmed.
func (l OutboxLease) Delete(ctx context.Context, ids []int64) error {
	_, err := l.table.changeRows(ctx, l.table.leaseSQL.delete, ids, l.token)
	return err
}

// GiveBack ends the lease of rows that were not tried. They become held, and any
// relay may lease them again at once.
func (l OutboxLease) GiveBack(ctx context.Context, ids []int64) error {
	_, err := l.table.changeRows(ctx, l.table.leaseSQL.giveBack, ids, l.token)
	return err
}

// Postpone ends the lease of rows that failed. They are due again after the pause.
func (l OutboxLease) Postpone(ctx context.Context, ids []int64, pause time.Duration, attemptsUsed int, cause error) error {
	_, err := l.table.changeRows(ctx, l.table.leaseSQL.postpone, ids, attemptsUsed, ErrorText(cause), pause.Milliseconds(), l.token)
	return err
}

// Park gives up on a row until a person retries it, and reports whether the lease still had it.
func (l OutboxLease) Park(ctx context.Context, id int64, cause error) (bool, error) {
	n, err := l.table.changeRows(ctx, l.table.leaseSQL.park, []int64{id}, ErrorText(cause), l.token)
	return n > 0, err
}

// A row is set aside by giving it an aside key as its msg_key, so that the rows of
// its own ordering key no longer wait for it. Each topic has only a few aside keys,
// and only the first row of each is tried, so a large backlog costs no more than a
// small one.
const (
	asidePrefix = "_oncemill_aside/"
	// asideEnd is the first value past all that have the prefix.
	asideEnd          = "_oncemill_aside0"
	asideKeysPerTopic = 8
)

// IsAside reports whether the row has been set aside.
func (r *OutboxRow) IsAside() bool { return strings.HasPrefix(r.OrderingKey, asidePrefix) }

// AsideKey returns the aside key that the row would get. Rows of one topic and
// ordering key share it, and so stay in order.
func (r *OutboxRow) AsideKey() string {
	return fmt.Sprintf("%s%x/%d", asidePrefix, wire.Sum([]byte(r.Topic))[:16], crc32.ChecksumIEEE([]byte(r.OrderingKey))%asideKeysPerTopic)
}

// AsideKeys returns the aside keys that have rows, with one seek for each.
func (t *Outbox) AsideKeys(ctx context.Context) (map[string]bool, error) {
	keys := map[string]bool{}
	for after := asidePrefix; ; {
		var key string
		err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error { return scan(dbconn.Text(&key)) },
			t.leaseSQL.nextAsideKey, []byte(after), []byte(asideEnd))
		if err != nil || key == "" {
			return keys, err
		}
		keys[key], after = true, key
	}
}

// SetAside gives back rows under asideKey, and reports whether the lease still had them all.
func (l OutboxLease) SetAside(ctx context.Context, asideKey string, rows []*OutboxRow) (bool, error) {
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
		if err := l.saveOrderingKey(ctx, row); err != nil {
			return false, err
		}
	}
	n, err := l.table.changeRows(ctx, l.table.leaseSQL.setAside, ids, []byte(asideKey), l.token)
	return n == int64(len(ids)), err
}

// saveOrderingKey copies the ordering key into the metadata of a row that has it
// only in msg_key, as a row that another program inserted may.
func (l OutboxLease) saveOrderingKey(ctx context.Context, row *OutboxRow) error {
	stored, err := wire.DecodeMetadata(row.Metadata)
	if err != nil || stored[oncemill.MetadataKey] != "" {
		return nil // a row with bad metadata is parked when its turn comes
	}
	msg, _ := row.Message()
	_, err = l.table.changeRows(ctx, l.table.leaseSQL.setMetadata, []int64{row.ID}, wire.EncodeMetadata(msg.Metadata), l.token)
	return err
}
