package store_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/sqlite"
)

// openShop returns a store whose database has one unpaid order.
func openShop() (st *store.Store, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		panic(err)
	}
	db, err := sqlite.Open(filepath.Join(dir, "shop.db"))
	if err == nil {
		_, err = db.Exec(`CREATE TABLE orders (id TEXT PRIMARY KEY, status TEXT, version INTEGER, address TEXT);
			INSERT INTO orders VALUES ('A-1', 'unpaid', 1, '')`)
	}
	if err == nil {
		st, err = store.New(context.Background(), db, sqlite.Dialect(), store.Config{})
	}
	if err != nil {
		panic(err)
	}
	return st, func() { _, _ = db.Close(), os.RemoveAll(dir) }
}

func ExampleStates() {
	ctx := context.Background()
	st, remove := openShop()
	defer remove()

	orders, err := st.States(ctx, store.StatesConfig{Table: "orders", Moves: map[string][]string{
		"unpaid":  {"paid", "cancelled"},
		"paid":    {"shipped"},
		"shipped": {"done"},
	}})
	if err != nil {
		panic(err)
	}
	for _, to := range []string{"shipped", "paid", "shipped", "paid", "cancelled"} {
		err := st.InTx(ctx, func(ctx context.Context) error {
			moved, err := orders.Move(ctx, "A-1", to)
			fmt.Print(to, ": ", moved, " ")
			return err
		})
		fmt.Println(err)
	}
	// Output:
	// shipped: false oncemill: too early: orders "A-1" is "unpaid", and needs another move before "shipped"
	// paid: true <nil>
	// shipped: true <nil>
	// paid: false <nil>
	// cancelled: false oncemill: illegal move: orders "A-1" is "shipped", which does not lead to "cancelled"
}

// A timer closes an order only if it is still unpaid.
func ExampleStates_MoveFrom() {
	ctx := context.Background()
	st, remove := openShop()
	defer remove()

	orders, err := st.States(ctx, store.StatesConfig{Table: "orders", Moves: map[string][]string{
		"unpaid": {"paid", "cancelled"},
		"paid":   {"shipped", "cancelled"},
	}})
	if err != nil {
		panic(err)
	}
	pay := func(ctx context.Context) error {
		_, err := orders.Move(ctx, "A-1", "paid")
		return err
	}
	closeIfUnpaid := func(ctx context.Context) error {
		moved, err := orders.MoveFrom(ctx, "A-1", "unpaid", "cancelled")
		if errors.Is(err, store.ErrMovedOn) {
			fmt.Println("paid in time")
			return nil
		}
		if moved {
			fmt.Println("closed")
		}
		return err
	}
	fmt.Println(st.InTx(ctx, pay), st.InTx(ctx, closeIfUnpaid))
	// Output:
	// paid in time
	// <nil> <nil>
}

func ExampleVersions() {
	ctx := context.Background()
	st, remove := openShop()
	defer remove()

	orders, err := st.Versions(ctx, store.VersionsConfig{Table: "orders"})
	if err != nil {
		panic(err)
	}
	for range 2 {
		fmt.Println(st.InTx(ctx, func(ctx context.Context) error {
			return orders.Update(ctx, "A-1", 1, map[string]any{"address": "Dock 4"})
		}))
	}
	// Output:
	// <nil>
	// oncemill: stale version: orders "A-1" is at version 2, past 1
}
