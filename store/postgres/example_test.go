package postgres_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/postgres"
)

func ExampleDialect() {
	script, err := store.MigrationSQL(postgres.Dialect(), store.Config{TablePrefix: "shop_"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Contains(script, "CREATE TABLE IF NOT EXISTS shop_idempotent_record ("))
	// Output: true
}
