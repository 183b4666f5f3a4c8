package console_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill/console"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "console")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_pragma=journal_mode(WAL)&_pragma=busy_timeout(10000)&_txlock=immediate")
	check(err)
	defer db.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	st, err := store.New(ctx, db, sqlite.Dialect(), store.Config{})
	check(err)
	mux := http.NewServeMux()
	requireLogin := func(next http.Handler) http.Handler { return next } // your own

	c, err := console.New(st, console.Config{Authorize: console.AlreadyAuthorized})
	check(err)
	go func() { check(c.Run(ctx)) }()
	mux.Handle("/ops/", requireLogin(http.StripPrefix("/ops", c)))

	for _, r := range []*http.Request{
		httptest.NewRequest(http.MethodGet, "/ops/trace?id=A-1", nil),
		httptest.NewRequest(http.MethodPost, "/ops/replay", nil),
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		fmt.Println(r.Method, r.URL, w.Code)
	}
	// Output:
	// GET /ops/trace?id=A-1 200
	// POST /ops/replay 403
}
