package tables

import (
	"fmt"
	"strings"
	"text/template"

	"github.com/oncemill/oncemill/internal/database"
	"github.com/oncemill/oncemill/internal/database/dialect"
)

// renderer returns a function that turns the text of a statement on table into
// SQL for db. Besides ? placeholders, the text may use these words:
//
//	{{table}}                the table's name. {{.DeadLetters}} and the like name the others.
//	{{now}}                  the database's time
//	{{nowPlus}}              that time, plus the milliseconds in one placeholder
//	{{fromMillis}}           the time for the Unix milliseconds in one placeholder
//	{{clockLead}}            after {{fromMillis}}, for a time that the caller has read from its own clock
//	{{millis "due_at"}}      a time, in Unix milliseconds
//	{{firstBytes "payload"}} as many of a column's first bytes as one placeholder says
//	{{useIndex "_due"}}      after the table's name: pins a read to that index, or to the primary key for ""
//	{{updateByID}}           UPDATE table, for rows that must be reached through the primary key alone
//	{{deleteByID}}           DELETE FROM table, likewise
//	{{deleteByEntryKey}}     the same, for a table whose primary key is another column, such as entry_key
//	{{onConflict "column"}}  ends an INSERT's values, and begins the assignments for a row that is there
//	{{dialect}}              "postgres", "mysql" or "sqlite", for an {{if}} where no word will do
//
// It panics at a mistake in the text, which any test that opens a store will meet.
func renderer(db *database.DB, table string) func(text string) string {
	syntax := db.Syntax()
	is := func(text string) func() string { return func() string { return text } }
	words := template.FuncMap{
		"table": is(table), "dialect": is(syntax.Name),
		"now": is(syntax.Now), "nowPlus": is(syntax.NowPlus), "fromMillis": is(syntax.FromMillis), "clockLead": is(syntax.ClockLead),
		"updateByID": is(fmt.Sprintf(syntax.UpdateByID, table)), "deleteByID": is(fmt.Sprintf(syntax.DeleteByID, table)),
		"millis":     func(time string) string { return "(" + fmt.Sprintf(syntax.ToMillis, time) + ")" },
		"onConflict": func(column string) string { return fmt.Sprintf(syntax.Upsert, column, "") },
		"firstBytes": func(column string) string {
			if syntax.Name == "postgres" { // whose version 13 allocates all that is asked of a compressed value
				return "substr(" + column + ", 1, least(?, length(" + column + ")))"
			}
			return "substr(" + column + ", 1, ?)"
		},
		"deleteByEntryKey": func() string {
			if syntax.Name == "sqlite" { // where DeleteByID means the row id, and forbids the index on entry_key
				return "DELETE FROM " + table
			}
			return fmt.Sprintf(syntax.DeleteByID, table)
		},
		"useIndex": func(suffix string) string {
			switch {
			case syntax.UseIndex == "":
				return ""
			case suffix == "":
				return fmt.Sprintf(syntax.UseIndex, "PRIMARY")
			}
			return fmt.Sprintf(syntax.UseIndex, dialect.Unqualified(table)+suffix)
		},
	}
	return func(text string) string {
		var sql strings.Builder
		if err := template.Must(template.New(table).Funcs(words).Parse(text)).Execute(&sql, db.Layout()); err != nil {
			panic(err)
		}
		return strings.Join(strings.Fields(sql.String()), " ")
	}
}

// withList fills the first "..." of a statement, as in "WHERE id IN (...)", with n copies of item.
func withList(statement, item string, n int) string {
	return strings.Replace(statement, "...", dialect.List(item, n), 1)
}
