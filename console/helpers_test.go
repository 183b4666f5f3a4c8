package console_test

import (
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// awkward holds markup, a terminal escape, a right-to-left override and bytes
// that are not UTF-8. awkwardShown is how a page prints it.
const (
	awkward      = "\"><b id=x>&amp;</b><script>document.title=1</script>\x1b[2J\u202e\n\x00\xff 库"
	awkwardShown = `"\"><b id=x>&amp;</b><script>document.title=1</script>\x1b[2J\u202e\n\x00\xff 库"`
)

var writable = console.Config{AllowChanges: true}

// site is a console that is served under /ops/, as in an application.
type site struct {
	seed.Store
	console *console.Console
	url     string
	client  *http.Client
	t       *testing.T
}

func newSite(t *testing.T, db *testdb.DB, cfg console.Config) site {
	t.Helper()
	return serve(t, seed.New(t, db, store.Config{}), cfg)
}

func serve(t *testing.T, s seed.Store, cfg console.Config) site {
	t.Helper()
	if cfg.Authorize == nil {
		cfg.Authorize = console.AlreadyAuthorized
	}
	c, err := console.New(s.Store, cfg)
	require.NoError(t, err)
	server := httptest.NewServer(http.StripPrefix("/ops", c))
	t.Cleanup(server.Close)
	return site{s, c, server.URL + "/ops/", server.Client(), t}
}

// run keeps the charts going until the test ends.
func (s site) run() {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = s.console.Run(s.t.Context())
	}()
	s.t.Cleanup(func() { <-ended })
}

// reply is the answer after any redirects.
type reply struct {
	status    int
	header    http.Header
	url, body string
}

// do takes headers as names and values in turn.
func (s site) do(method, page, form string, headers ...string) reply {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+page, strings.NewReader(form))
	require.NoError(s.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := s.client.Do(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return reply{resp.StatusCode, resp.Header, resp.Request.URL.String(), string(body)}
}

func (s site) get(page string) reply {
	s.t.Helper()
	r := s.do(http.MethodGet, page, "")
	require.Equal(s.t, http.StatusOK, r.status, r.body)
	return r
}

func (s site) post(page, form string, headers ...string) reply {
	s.t.Helper()
	return s.do(http.MethodPost, page, form, headers...)
}

// all returns the pattern's first group at each match, unescaped.
func (r reply) all(pattern string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.body, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func (r reply) refs() []string { return r.all(`href="message\?ref=(\w+)"`) }
