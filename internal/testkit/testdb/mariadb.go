package testdb

import (
	"slices"
	"strings"
	"testing"
)

// mariaSubtest names the subtest in which every MySQL database is on the MariaDB server.
const mariaSubtest = "mariadb"

var alsoMaria bool

// AlsoOnMariaDB is called from a test file's init. It makes [Each] run what it
// runs on MySQL a second time, on MariaDB. The kind stays [MySQL].
func AlsoOnMariaDB() { alsoMaria = true }

func onMariaDB(tb testing.TB) bool {
	return slices.Contains(strings.Split(tb.Name(), "/"), mariaSubtest)
}
