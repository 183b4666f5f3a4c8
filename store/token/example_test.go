package token_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
	"github.com/oncemill/oncemill/store/token"
)

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	db := must(sqlite.Open(filepath.Join(dir, "shop.db")))
	defer db.Close()
	st := must(store.New(ctx, db, sqlite.Dialect(), store.Config{}))

	tokens := must(token.New(st, token.Config{}))
	tok := must(tokens.Issue(ctx, "checkout:42")) // goes in a hidden field

	for range 2 { // a double click
		fmt.Println(st.InTx(ctx, func(ctx context.Context) error {
			if err := tokens.Consume(ctx, "checkout:42", tok); err != nil {
				return err
			}
			fmt.Println("placing the order")
			return nil
		}))
	}
	// Output:
	// placing the order
	// <nil>
	// oncemill: the token is used, expired or unknown
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
