package dbconn_test

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/database/dbconn"
)

// slowStatement is a pool whose one statement is slow, and what the server says of
// it. It tests only the pool's decisions, on a false clock; package failover has
// the real servers.
type slowStatement struct {
	dbconn.Conn
	dbconn.Prober
	takes   time.Duration
	running func(ctx context.Context) ([]time.Duration, bool, error)
}

func (s *slowStatement) Acquire(context.Context) (dbconn.Conn, error) { return s, nil }
func (*slowStatement) Stats() dbconn.Stats                            { return dbconn.Stats{} }
func (*slowStatement) Raw(f func(any) error) error                    { return f(nil) }
func (*slowStatement) Release()                                       {}
func (*slowStatement) Discard()                                       {}
func (*slowStatement) Socket(any) io.Closer                           { return nil }
func (*slowStatement) SaysReadOnly(error) bool                        { return false }

func (s *slowStatement) Running(ctx context.Context, _ dbconn.Querier) ([]time.Duration, bool, error) {
	return s.running(ctx)
}

func (s *slowStatement) Exec(ctx context.Context, _ string, _ ...any) (int64, error) {
	select {
	case <-time.After(s.takes):
		return 1, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func TestWhenASlowStatementIsGivenUp(t *testing.T) {
	const never = 24 * time.Hour
	type account func(ctx context.Context, age time.Duration) ([]time.Duration, bool, error)
	var (
		waiting account = func(_ context.Context, age time.Duration) ([]time.Duration, bool, error) {
			return []time.Duration{time.Hour, age - time.Second}, true, nil
		}
		unheardOf account = func(context.Context, time.Duration) ([]time.Duration, bool, error) {
			return []time.Duration{time.Hour, 0}, true, nil
		}
		hidden account = func(context.Context, time.Duration) ([]time.Duration, bool, error) { return nil, false, nil }
		frozen account = func(ctx context.Context, _ time.Duration) ([]time.Duration, bool, error) {
			<-ctx.Done()
			return nil, false, ctx.Err()
		}
	)
	for name, c := range map[string]struct {
		account         account
		takes, deadline time.Duration
		bytes, reply    int
		endsAt          time.Duration
		err             string
	}{
		"a wait for a lock":          {account: waiting, takes: 42 * time.Second, endsAt: 42 * time.Second},
		"an endless wait":            {account: waiting, takes: never, endsAt: time.Minute, err: "not answered for 1m"},
		"a deadline of its own":      {account: waiting, takes: 301 * time.Second, deadline: time.Hour, endsAt: 301 * time.Second},
		"a server that will not say": {account: hidden, takes: 42 * time.Second, endsAt: 42 * time.Second},
		"a silent connection":        {account: unheardOf, takes: never, endsAt: 5 * time.Second, err: "silent"},
		"a slow upload":              {account: unheardOf, takes: 42 * time.Second, bytes: 16 << 20, endsAt: 42 * time.Second},
		"a large reply":              {account: unheardOf, takes: 20 * time.Second, reply: 16 << 20, endsAt: 20 * time.Second},
		"a large reply that is lost": {account: unheardOf, takes: never, reply: 16 << 20, endsAt: 21 * time.Second, err: "silent"},
		"a frozen server":            {account: frozen, takes: never, endsAt: 15 * time.Second, err: "silent"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, ctx := time.Now(), dbconn.ExpectReply(t.Context(), c.reply)
				if c.deadline > 0 {
					limited, cancel := context.WithTimeout(ctx, c.deadline)
					defer cancel()
					ctx = limited
				}
				s := &slowStatement{takes: c.takes, running: func(ctx context.Context) ([]time.Duration, bool, error) {
					return c.account(ctx, time.Since(start))
				}}
				_, err := dbconn.Watch(s, s, slog.New(slog.DiscardHandler)).Exec(ctx, "", make([]byte, c.bytes))
				assert.Equal(t, c.endsAt, time.Since(start))
				if c.err == "" {
					assert.NoError(t, err)
					return
				}
				assert.ErrorContains(t, err, c.err)
				assert.NotErrorIs(t, err, context.Canceled, "it would pass for a shutdown")
			})
		})
	}
}

// oneRow is a pool whose query gives a row at once, and then takes a while to end.
type oneRow struct{ *slowStatement }

func (s oneRow) Acquire(context.Context) (dbconn.Conn, error) { return s, nil }

func (s oneRow) Query(ctx context.Context, each func(dbconn.Scan) error, _ string, _ ...any) error {
	if err := each(nil); err != nil {
		return err
	}
	_, err := s.Exec(ctx, "")
	return err
}

// The server has sent its row and forgotten the statement, while the caller is still decoding.
func TestTimeSpentOnARowIsNotSilence(t *testing.T) {
	for name, c := range map[string]struct {
		afterRow time.Duration
		want     error
	}{
		"the result then ends":            {afterRow: time.Second},
		"the connection then goes silent": {afterRow: time.Hour, want: dbconn.ErrSilent},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := oneRow{&slowStatement{takes: c.afterRow, running: func(context.Context) ([]time.Duration, bool, error) {
					return nil, true, nil
				}}}
				err := dbconn.Watch(s, s, slog.New(slog.DiscardHandler)).Query(t.Context(), func(dbconn.Scan) error {
					time.Sleep(4*dbconn.Patience + time.Second)
					return nil
				}, "")
				assert.ErrorIs(t, err, c.want)
			})
		})
	}
}
