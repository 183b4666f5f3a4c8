package importer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oncemill/oncemill"
)

// Risk is one way in which a table can let a message down.
type Risk struct {
	// Grave is set if a message can be lost or doubled with no error.
	Grave        bool
	Problem, Fix string
}

// Risks examines the table's definition. It reads none of its rows.
func (t *Table) Risks(ctx context.Context) ([]Risk, error) {
	folded, err := t.folds(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Concat(t.idRisks(folded), t.keyRisks()), nil
}

func (t *Table) idRisks(folded []string) []Risk {
	var risks []Risk
	binary := "make " + t.id + " " + map[string]string{"mysql": "VARBINARY(255)", "postgres": "bytea", "sqlite": "BLOB"}[t.table.Kind()]
	kind := t.typeOf(t.id)
	if len(folded) > 0 {
		risks = append(risks, Risk{true, fmt.Sprintf("%s (%s) ignores %s, so of two ids that differ only in that, the second is taken for a repeat and lost",
			t.id, kind, strings.Join(folded, ", ")), binary})
	}
	switch width := t.width(); {
	case width == 0 || width >= oncemill.MaxBizIDBytes:
	case t.is("mysql"):
		risks = append(risks, Risk{true, fmt.Sprintf("INSERT IGNORE, or any insert without strict sql_mode, cuts an id at %d characters, "+
			"so longer ids with the same start merge and all but one are lost", width), "check the length before the insert, and " + binary})
	default:
		risks = append(risks, Risk{false, fmt.Sprintf("an id of more than %d characters is refused, so its message fails for ever", width), binary})
	}
	switch {
	case !t.textual():
	case t.is("postgres"):
		risks = append(risks, Risk{false, t.id + " refuses NUL and invalid UTF-8, so a message with such an id fails for ever", binary})
	case t.is("mysql") && !strings.Contains(kind, "utf8mb4"):
		risks = append(risks, Risk{false, fmt.Sprintf("%s (%s) cannot hold every character: an emoji is refused, or under INSERT IGNORE replaced", t.id, kind), binary})
	}
	return risks
}

func (t *Table) keyRisks() []Risk {
	var risks []Risk
	if problem, fix, ok := strings.Cut(t.table.Volatile, ": "); ok {
		risks = append(risks, Risk{true, problem + ", so records and effects can disagree", fix})
	}
	key := t.keyColumns()
	if len(key) == 0 {
		return append(risks, Risk{true, "no unique key covers the whole of " + t.id + ", so nothing reliably stops a repeat from being applied twice",
			"remove repeated rows, then add a primary key on the consumer, the type and " + t.id})
	}
	for _, column := range key {
		if t.table.Columns[column].Nullable {
			risks = append(risks, Risk{true, column + " is in the unique key and may be NULL, which switches uniqueness off: such a message is applied every time",
				"make " + column + " NOT NULL"})
		}
		if kind := t.typeOf(column); strings.Contains(kind, "time") || strings.Contains(kind, "date") {
			risks = append(risks, Risk{true, fmt.Sprintf("%s (%s) is in the unique key: rounding merges different tasks, and a clock or a time zone splits one task in two", column, kind),
				"use a BIGINT of Unix milliseconds that the producer sets"})
		}
	}
	if !slices.ContainsFunc(key, func(c string) bool {
		return strings.Contains(c, "consumer") || strings.Contains(c, "group") || strings.Contains(c, "handler")
	}) {
		risks = append(risks, Risk{false, "the unique key seems to name no consumer, so if two handlers share the table, the second loses every message that the first has taken",
			"add the consumer's name to the key"})
	}
	if primary := t.table.UniqueKeys["PRIMARY"]; t.is("mysql") && len(primary) > 0 && !slices.Contains(primary, t.id) {
		risks = append(risks, Risk{false, "the key is a secondary index, so an open duplicate blocks the inserts of neighbouring keys",
			"make the unique key the primary key"})
	}
	return risks
}
