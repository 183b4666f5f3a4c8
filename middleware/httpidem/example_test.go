package httpidem_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill/middleware/httpidem"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func Example() {
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	must(db.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY)"))
	st := must(store.New(context.Background(), db, sqlite.Dialect(), store.Config{}))

	idempotent := must(httpidem.New(st, httpidem.Config{
		Caller: func(*http.Request) string { return "user-42" }, // from your authentication
	}))
	handler := idempotent.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var id int
		tx, err := store.Tx(r.Context())
		if err == nil {
			err = tx.QueryRowContext(r.Context(), "INSERT INTO orders DEFAULT VALUES RETURNING id").Scan(&id)
		}
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, "order ", id)
	}))

	for range 2 {
		r, w := httptest.NewRequest(http.MethodPost, "/orders", nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", `"8e03978e"`)
		handler.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Body, w.Header()["Idempotent-Replayed"])
	}
	// Output:
	// 201 order 1 []
	// 201 order 1 [true]
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
