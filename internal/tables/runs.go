package tables

import (
	"context"
	"time"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dbconn"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// Runs is the process_run table. A process has a row there while it is new, so a row
// that is no longer kept alive stands for a process that died soon after its start.
type Runs struct {
	db  *database.DB
	sql struct{ keepAlive, note, recent, end, forget, deaths string }
}

// RunMemory is how long a dead run counts.
const RunMemory = time.Hour

func newRuns(db *database.DB) *Runs {
	t, render := &Runs{db: db}, renderer(db, db.Layout().Runs())
	t.sql.keepAlive = render(`
		INSERT INTO {{table}} (token, service, alive_at, running) VALUES (?, ?, {{millis now}}, ?)
		{{onConflict "token"}} alive_at = {{millis now}}`)
	t.sql.note = render(`
		INSERT INTO {{table}} (token, service, alive_at, running) VALUES (?, ?, {{millis now}}, ?)
		{{onConflict "token"}} running = ?`)
	t.sql.recent = render(`SELECT token, alive_at, running FROM {{table}} WHERE service = ? AND alive_at > {{millis now}} - ?`)
	// The range of tokens is for sql_safe_updates, which wants a condition on a key.
	t.sql.end = render(`
		{{deleteByEntryKey}} WHERE token > 0 AND (token = ? OR alive_at < {{millis now}} - ? OR (service = ? AND alive_at <= ?))`)
	t.sql.forget = render(`UPDATE {{table}} SET running = ? WHERE token > 0 AND running = ?`)
	t.sql.deaths = render(`
		SELECT service, count(*), count(CASE WHEN length(running) > 0 THEN 1 END) FROM {{table}}
		WHERE alive_at > {{millis now}} - ? AND alive_at <= {{millis now}} - ? GROUP BY service ORDER BY service`)
	return t
}

// Run is one process.
type Run struct {
	// Token is positive.
	Token int64
	// AliveAt is its last sign of life, in Unix milliseconds by the database's clock.
	AliveAt int64
	// Running is the letter key of the message that it was handling, if it noted one.
	Running []byte
}

// KeepAlive adds a run, or stores that it is still alive.
func (t *Runs) KeepAlive(ctx context.Context, token int64, service string) error {
	_, err := t.db.Write(ctx, t.sql.keepAlive, token, []byte(service), []byte{})
	return err
}

// Note stores which message a run is handling, or with nil, that it is handling none.
func (t *Runs) Note(ctx context.Context, token int64, service string, letterKey []byte) error {
	letterKey = dialect.NotNull(letterKey)
	_, err := t.db.Write(ctx, t.sql.note, token, []byte(service), letterKey, letterKey)
	return err
}

// Recent returns the runs of a service that were alive within [RunMemory].
func (t *Runs) Recent(ctx context.Context, service string) (runs []Run, err error) {
	err = t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		runs = append(runs, Run{})
		r := &runs[len(runs)-1]
		return scan(&r.Token, &r.AliveAt, &r.Running)
	}, t.sql.recent, []byte(service), RunMemory.Milliseconds())
	return runs, err
}

// End removes a run. With it go the runs that no longer count, and those of the service
// that were last alive by deadBy.
func (t *Runs) End(ctx context.Context, token int64, service string, deadBy int64) error {
	_, err := t.db.Write(ctx, t.sql.end, token, RunMemory.Milliseconds(), []byte(service), deadBy)
	return err
}

// Forget removes a message from the notes of every run.
func (t *Runs) Forget(ctx context.Context, letterKey []byte) error {
	_, err := t.db.Write(ctx, t.sql.forget, []byte{}, letterKey)
	return err
}

// Deaths is the processes of one service that ended uncleanly soon after their start.
type Deaths struct {
	Service string
	// Runs counts them. Noted is those that had noted which message they were handling.
	Runs, Noted int64
}

// Deaths counts the runs within [RunMemory] that have given no sign of life for silence.
func (t *Runs) Deaths(ctx context.Context, silence time.Duration) ([]Deaths, error) {
	var list []Deaths
	err := t.db.Query(ctx, t.db.Pool(), func(scan dbconn.Scan) error {
		var d Deaths
		err := scan(dbconn.Text(&d.Service), &d.Runs, &d.Noted)
		list = append(list, d)
		return err
	}, t.sql.deaths, RunMemory.Milliseconds(), silence.Milliseconds())
	return list, err
}
