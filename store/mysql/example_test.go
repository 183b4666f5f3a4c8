package mysql_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/oncemill/oncemill/store"
	"github.com/oncemill/oncemill/store/mysql"
)

func ExampleDialect() {
	script, err := store.MigrationSQL(mysql.Dialect(), store.Config{TablePrefix: "shop_"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Contains(script, "CREATE TABLE IF NOT EXISTS shop_idempotent_record ("))
	// Output: true
}
