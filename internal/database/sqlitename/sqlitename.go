// Package sqlitename lets modernc.org/sqlite share a program with its fork,
// github.com/glebarez/go-sqlite, which GORM's cgo-free dialect imports.
//
// Each registers the driver name "sqlite" when it is initialised. database/sql
// panics at the second, and has no call that frees a name. So this package takes
// the fork out of the registry before modernc's turn, and [Restore] puts it back.
//
// That relies on the order of initialisation in the language specification: of the
// packages whose imports are ready, the first by import path goes next. This one's
// path sorts between the two drivers, and it imports what they both import, so it
// is ready no sooner than the fork and no later than modernc.
package sqlitename

import (
	_ "database/sql" // as the drivers do
	"database/sql/driver"
	_ "net/url" // as the drivers do
	_ "unsafe"  // for go:linkname

	_ "modernc.org/sqlite/lib" // as the drivers do
)

const name = "sqlite"

// database/sql undertakes to keep this variable: see go.dev/issue/67401.
//
//go:linkname registry database/sql.drivers
var registry map[string]driver.Driver

// fork is nil in a program that does not import it.
var fork = takeOut()

func takeOut() driver.Driver {
	defer delete(registry, name)
	return registry[name]
}

// Restore gives the name back to the fork, if the program has it. Call it from
// the init function of a package that imports modernc.org/sqlite.
func Restore() {
	if fork != nil {
		registry[name] = fork
	}
}
