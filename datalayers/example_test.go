package datalayers_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jmoiron/sqlx"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/outbox"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func openShop() (db *sql.DB, st *store.Store, box *outbox.Outbox, closeShop func()) {
	dir := must(os.MkdirTemp("", "example"))
	db = must(sqlite.Open(filepath.Join(dir, "shop.db")))
	must(db.Exec("CREATE TABLE ledger (entry TEXT)"))
	st = must(store.New(context.Background(), db, sqlite.Dialect(), store.Config{}))
	return db, st, must(outbox.New(st, outbox.Config{})), func() {
		check(db.Close())
		check(os.RemoveAll(dir))
	}
}

func Example_sqlx() {
	pool, st, box, closeShop := openShop()
	defer closeShop()
	db := sqlx.NewDb(pool, "sqlite3")

	// A producer's *sqlx.Tx is an outbox.Tx as it is.
	tx := db.MustBegin()
	check(box.Publisher(tx).Publish("orders", message.NewMessage("", nil)))
	check(tx.Commit())

	// In a handler, wrap the store's transaction. The wrapper does not know the
	// driver, so take placeholders from db.
	fmt.Println(st.Once(context.Background(), oncemill.Key{Consumer: "stock", BizID: "A-1"}, func(ctx context.Context) error {
		tx := &sqlx.Tx{Tx: must(store.Tx(ctx)), Mapper: db.Mapper}
		query, args, err := db.BindNamed("INSERT INTO ledger VALUES (:entry) RETURNING entry", struct{ Entry string }{"A-1"})
		if err != nil {
			return err
		}
		var added struct{ Entry string }
		return tx.GetContext(ctx, &added, query, args...)
	}))
	// Output: true <nil>
}

// DBTX and Queries have the shape of what sqlc generates for database/sql.
type DBTX interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

type Queries struct{ db DBTX }

func New(db DBTX) *Queries { return &Queries{db} }

func (q *Queries) AddEntry(ctx context.Context) error {
	_, err := q.db.ExecContext(ctx, "INSERT INTO ledger VALUES ('entry')")
	return err
}

func Example_sqlc() {
	ctx := context.Background()
	db, st, box, closeShop := openShop()
	defer closeShop()

	tx := must(db.BeginTx(ctx, nil))
	check(New(tx).AddEntry(ctx))
	check(box.Publisher(tx).Publish("orders", message.NewMessage("", nil)))
	check(tx.Commit())

	fmt.Println(st.Once(ctx, oncemill.Key{Consumer: "stock", BizID: "A-1"}, func(ctx context.Context) error {
		return New(must(store.Tx(ctx))).AddEntry(ctx)
	}))
	// Output: true <nil>
}
