package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/internal/wire"
	"github.com/oncemill/oncemill/store"
)

const asProgram = "ONCEMILL_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// A developer's own settings must not reach a test that prunes and discards.
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); regexp.MustCompile(`^ONCEMILL_(DATABASE|BROKER|ROUTES|SENT_LOG|CONFIG|CONSOLE)`).MatchString(name) {
			_ = os.Unsetenv(name)
		}
	}
	os.Exit(m.Run())
}

// cli runs the program in this process, with some arguments always given.
type cli struct {
	t      *testing.T
	always []string
	// typed makes all three streams a terminal, with this as its input.
	typed io.Reader
}

func on(t *testing.T, db *testdb.DB, more ...string) cli {
	return cli{t: t, always: append([]string{"--db", db.URL}, more...)}
}

func (c cli) typing(answer string) cli {
	c.typed = strings.NewReader(answer)
	return c
}

type output struct{ out, err string }

func (c cli) exits(code int, args ...string) output {
	c.t.Helper()
	var out, errs buffer
	terminal := c.typed != nil
	got := run(c.t.Context(), slices.Concat(c.always, args), streams{c.typed, &out, &errs, terminal, terminal, terminal})
	require.Equal(c.t, code, got, "%q\n%s\n%s", args, out.String(), errs.String())
	return output{out.String(), errs.String()}
}

func (c cli) ok(args ...string) string {
	c.t.Helper()
	return c.exits(exitOK, args...).out
}

// object is JSON as a script sees it.
type object map[string]any

func (c cli) json(code int, args ...string) (o object) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.exits(code, append([]string{"--json"}, args...)...).out), &o))
	return o
}

// each gives one field of every object in a list.
func (o object) each(list, field string) []any {
	values := []any{}
	for _, item := range o[list].([]any) {
		values = append(values, item.(map[string]any)[field])
	}
	return values
}

// daemon is a command that runs until it is stopped.
type daemon struct {
	out, err buffer
	url      string
	stop     func()
}

var served = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// start runs relay or console on a free port.
func (c cli) start(args ...string) *daemon {
	c.t.Helper()
	d := &daemon{}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan int, 1)
	go func() {
		ended <- run(ctx, slices.Concat(c.always, args, []string{"--listen", "127.0.0.1:0"}), streams{out: &d.out, err: &d.err})
	}()
	d.stop = sync.OnceFunc(func() {
		cancel()
		assert.Equal(c.t, exitOK, <-ended, d.err.String())
	})
	c.t.Cleanup(d.stop)
	testdb.Await(c.t, "it listens", func() bool {
		require.Empty(c.t, ended, d.err.String())
		_, logged, _ := strings.Cut(d.err.String(), "listen=")
		d.url = served.FindString(d.out.String() + logged)
		return d.url != ""
	})
	d.url = "http://" + d.url
	return d
}

func get(t *testing.T, url string, edits ...func(*http.Request)) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	req.Close = true
	for _, edit := range edits {
		edit(req)
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(body)
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "oncemill.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func keyOf(consumer, id string) oncemill.Key {
	return oncemill.Key{Consumer: consumer, BizType: "orders", BizID: id}
}

// apply reports whether the key was new.
func apply(t *testing.T, st *store.Store, key oncemill.Key) bool {
	t.Helper()
	applied, err := st.Once(t.Context(), key, func(context.Context) error { return nil })
	require.NoError(t, err)
	return applied
}

func park(t *testing.T, st *store.Store, key oncemill.Key, topic, cause string, msg *message.Message) {
	t.Helper()
	if msg == nil {
		msg = message.NewMessage("m-"+key.BizID, nil)
	}
	digest := wire.Digest(key)
	require.NoError(t, kept.Of(engine.Of(st)).Park(t.Context(), kept.Letter{
		LetterKey: digest[:], Key: key, Topic: topic, Message: msg, Err: errors.New(cause), Reason: seed.Reason(key.BizID), Attempts: 3,
	}))
}

// insertRow adds to the outbox with plain SQL, as a service in another language would.
func insertRow(db *testdb.DB, topic, id, metadata, payload string) {
	db.MustExec("INSERT INTO outbox_message (topic, message_id, biz_id, biz_type, msg_key, metadata, payload) VALUES (?,?,?,?,?,?,?)",
		[]byte(topic), []byte("m-"+id), []byte(id), []byte("OrderPlaced"), []byte(id), []byte(metadata), []byte(payload))
}

// backdate makes the rows of a table 100 days old.
func backdate(db *testdb.DB, table string) {
	db.MustExec("UPDATE " + table + " SET created_at = created_at - " + map[string]string{
		testdb.SQLite: "8640000000", testdb.Postgres: "interval '100 days'", testdb.MySQL: "INTERVAL 100 DAY",
	}[db.Kind])
}

// hostile would clear the screen, set the title, reverse the text and forge a line.
const hostile = "<b>\x1b[2J\x1b]0;x\a\u009b31m\u202e\r\nforged\x00\xff\x7f"

func requireInert(t *testing.T, text string) {
	t.Helper()
	require.True(t, utf8.ValidString(text), "%q", text)
	require.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && r != '\t' && !strconv.IsPrint(r) }), "%q", text)
	require.NotContains(t, text, "\nforged")
}
