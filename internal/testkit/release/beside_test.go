package release_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/adapters"
	"github.com/oncemill/oncemill/adapters/rabbitmq"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
	"github.com/oncemill/oncemill/middleware"
	"github.com/oncemill/oncemill/store"
)

// firstRelease is the commit of the first release, which has schema version 1.
const firstRelease = "c809372a66aad63144a8c670963a72a7cdb0efe7"

// A rolling upgrade: both builds compete for one RabbitMQ queue, under one consumer name.
func TestTheFirstReleaseRunsBesideThisBuild(t *testing.T) {
	brokerURL := testenv.URL(t, testenv.RabbitMQ)
	program := buildFirstRelease(t)
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		u := &upgrade{t: t, db: db, topic: testenv.Name("upgrade"), program: program, brokerURL: brokerURL}
		var err error
		u.broker, err = adapters.Open(t.Context(), adapters.Config{URL: brokerURL, Logger: slog.New(slog.DiscardHandler)}, rabbitmq.Driver())
		require.NoError(t, err)
		defer u.broker.Close()

		old := u.startFirstRelease()
		u.send("aged", "aged")
		u.send("bad-before", "before")
		testdb.Await(t, "the old build applies one order and parks the other", func() bool { return db.Count("ledger") == 1 && db.Count("dead_letter") == 1 })
		db.MustExec("UPDATE idempotent_record SET created_at = " + map[bool]string{true: "0", false: "'2001-01-01'"}[db.Kind == testdb.SQLite])

		st, stop := u.startThisBuild()
		defer stop()
		u.sendUntilBothHaveKept(old)

		// A pod of the old build may still be restarted, and its pruner still runs.
		old.stop()
		old = u.startFirstRelease()
		require.Equal(t, 1, old.ask("prune"), "only the aged record")
		u.sendUntilBothHaveKept(old)

		// Each build replays the other's letters too. These replays fail, so nothing may go missing.
		replayAll := func() {
			letters, err := st.DeadLetters(t.Context(), store.Filter{Limit: 1000})
			require.NoError(t, err)
			for i, letter := range letters {
				if i%2 == 0 {
					if err := st.Replay(t.Context(), letter.ID); !errors.Is(err, store.ErrNotFound) {
						require.NoError(t, err)
					}
				}
			}
			old.ask("replay")
		}
		replayAll()
		require.Positive(t, db.Count("waiting_message"))

		old.ask("heal")
		u.healed.Store(true)
		// A message that failed just before the healing may be parked after any one replay.
		testdb.Await(t, "every order is applied, and nothing is kept", func() bool {
			if db.Count("outbox_message") == 0 && db.Count("dead_letter WHERE replaying = 0") > 0 {
				replayAll()
			}
			return len(db.Ledger()) == len(u.sent) && db.Count("dead_letter")+db.Count("waiting_message")+db.Count("outbox_message") == 0
		})
		require.Equal(t, testdb.Once(u.sent...), db.Ledger())
	})
}

// buildFirstRelease compiles testdata/first.go.txt in that release's source, which it takes from the git history.
func buildFirstRelease(t *testing.T) (program string) {
	dir := t.TempDir()
	run := func(in string, args ...string) {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir = in
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%v, which needs a clone with its history: %s", args, out)
	}
	run(root, "git", "archive", "--output", filepath.Join(dir, "source.tar"), firstRelease)
	run(dir, "tar", "-xf", "source.tar")
	source, err := os.ReadFile("testdata/first.go.txt")
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "first"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "first", "main.go"), source, 0o600))
	run(dir, "go", "build", "-buildvcs=false", "-o", "service", "./first")
	return filepath.Join(dir, "service")
}

// upgrade is one service, on its way from the first release to this build.
type upgrade struct {
	t                         *testing.T
	db                        *testdb.DB
	broker                    *adapters.Broker
	brokerURL, topic, program string
	sent                      []string

	// healed ends this build's failures. The counts are of its events.
	healed                          atomic.Bool
	applied, parked, waited, behind atomic.Int64
}

func (u *upgrade) send(entry, key string) {
	msg := message.NewMessage(entry, []byte(entry))
	msg.Metadata = message.Metadata{oncemill.MetadataBizID: entry, oncemill.MetadataKey: key}
	require.NoError(u.t, u.broker.Publisher().Publish(u.topic, msg))
	if !slices.Contains(u.sent, entry) {
		u.sent = append(u.sent, entry)
	}
}

// sendUntilBothHaveKept sends orders until each build has applied and parked some, and this one has
// set some aside. The broker deals the two copies of an order to different builds, as a rule.
func (u *upgrade) sendUntilBothHaveKept(old oldBuild) {
	counts := func() []int64 {
		oldLetters := u.db.Count("dead_letter WHERE reason = ?", []byte{})
		return []int64{int64(old.ask("applied")), int64(oldLetters), u.applied.Load(), u.parked.Load(), u.waited.Load(), u.behind.Load()}
	}
	before := counts()
	// A round has an odd number of messages, which gives each kind to each build in turn.
	for range 6 {
		n := strconv.Itoa(len(u.sent))
		for _, kind := range []string{"good", "flaky", "bad"} {
			u.send(kind+"-twice-"+n, kind+"-twice-"+n)
			u.send(kind+"-twice-"+n, kind+"-twice-"+n)
		}
		for _, entry := range []string{"flaky", "next", "last"} {
			u.send(entry+"-"+n, "shared-"+n)
		}
		for _, entry := range []string{"bad", "good", "fine", "plain"} {
			u.send(entry+"-"+n, entry+"-"+n)
		}
	}
	testdb.Await(u.t, "both builds have applied and kept messages", func() bool {
		for i, count := range counts() {
			if count <= before[i] {
				return false
			}
		}
		return true
	})
}

// startThisBuild migrates the database, and then runs the handler of testdata/first.go.txt.
func (u *upgrade) startThisBuild() (_ *store.Store, stop func()) {
	st := u.db.Store(store.Config{Observer: func(_ context.Context, e oncemill.Event) {
		switch {
		case e.Kind == oncemill.EventApplied:
			u.applied.Add(1)
		case e.Kind == oncemill.EventParked:
			u.parked.Add(1)
		case e.Kind == oncemill.EventWaiting && e.Err != nil:
			u.waited.Add(1)
		case e.Kind == oncemill.EventWaiting:
			u.behind.Add(1)
		}
	}})
	guard, err := middleware.NewGuard(st, middleware.Config{MaxAttempts: 1000, MaxBackoff: time.Second})
	require.NoError(u.t, err)
	return st, runRouter(u.t, guard, u.topic, u.broker.Subscriber(u.topic), func(msg *message.Message) error {
		entry := string(msg.Payload)
		switch err := u.db.Effect(msg.Context(), entry); {
		case err != nil || u.healed.Load():
			return err
		case strings.HasPrefix(entry, "flaky"):
			return errStillBroken
		case strings.HasPrefix(entry, "bad"):
			return oncemill.Permanent(errStillBroken)
		}
		return nil
	})
}

// oldBuild is a process of the first release.
type oldBuild struct {
	t       *testing.T
	cmd     *exec.Cmd
	in      io.WriteCloser
	answers *bufio.Reader
}

// startFirstRelease returns once the process has subscribed.
func (u *upgrade) startFirstRelease() oldBuild {
	cmd := exec.CommandContext(u.t.Context(), u.program)
	cmd.Env, cmd.Stderr = append(os.Environ(), "DB="+u.db.URL, "BROKER="+u.brokerURL, "TOPIC="+u.topic), os.Stderr
	in, err := cmd.StdinPipe()
	require.NoError(u.t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(u.t, err)
	require.NoError(u.t, cmd.Start())
	u.t.Cleanup(func() { _ = cmd.Wait() })
	old := oldBuild{u.t, cmd, in, bufio.NewReader(out)}
	old.ask("applied")
	return old
}

func (o oldBuild) ask(command string) (answer int) {
	_, err := fmt.Fprintln(o.in, command)
	require.NoError(o.t, err)
	_, err = fmt.Fscanln(o.answers, &answer)
	require.NoError(o.t, err, "the first release did not answer %q", command)
	return answer
}

// stop ends the process at once, with whatever it has in flight.
func (o oldBuild) stop() {
	require.NoError(o.t, o.in.Close())
	require.NoError(o.t, o.cmd.Wait())
}
