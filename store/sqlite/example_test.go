package sqlite_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	db, err := sqlite.Open(filepath.Join(dir, "shop.db"))
	if err != nil {
		panic(err)
	}
	defer db.Close()
	_, err = store.New(context.Background(), db, sqlite.Dialect(), store.Config{})
	fmt.Println(err)
	// Output: <nil>
}
