package store_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func ExampleStore_Once() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	must(db.Exec("CREATE TABLE payment (cents INTEGER)"))

	st := must(store.New(ctx, db, sqlite.Dialect(), store.Config{}))
	for range 2 {
		key := oncemill.Key{Consumer: "billing", BizType: "pay", BizID: "A-1"}
		fmt.Println(st.Once(ctx, key, func(ctx context.Context) error {
			tx, err := store.Tx(ctx)
			if err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, "INSERT INTO payment VALUES (499)")
			return err
		}))
	}
	// Output:
	// true <nil>
	// false <nil>
}
