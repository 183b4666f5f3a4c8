package schema

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/internal/database/dialect"
)

func TestColumnsAreReadFromTheMigrations(t *testing.T) {
	t.Parallel()
	columns := declaredColumns([]string{
		`CREATE TABLE IF NOT EXISTS parcel (
    id     BIGINT NOT NULL AUTO_INCREMENT,
    label  VARBINARY(255) NOT NULL,
    weight BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (id),
    KEY parcel_label (label)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4`,
		"CREATE INDEX IF NOT EXISTS parcel_weight ON parcel (weight)",
		"ALTER TABLE parcel ADD COLUMN colour BLOB",
		"ALTER TABLE parcel ADD COLUMN tries BIGINT NOT NULL DEFAULT 0",
	})
	assert.Equal(t, map[string][]column{"parcel": {
		{name: "id", defaulted: true}, {name: "label"}, {name: "weight", defaulted: true},
		{name: "colour", addedLater: true}, {name: "tries", defaulted: true, addedLater: true},
	}}, columns)

	want := expected{columns: columns["parcel"], unused: "id"}
	table := dialect.Table{Columns: map[string]dialect.Column{"weight": {}, "tries": {}}}
	assert.Equal(t, []string{"label"}, want.missingFrom(table, false))
	assert.Equal(t, []string{"label", "colour"}, want.missingFrom(table, true))
}
