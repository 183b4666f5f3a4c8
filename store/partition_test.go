package store_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestPruningAPartitionedTableRemovesOnlyOldRecords(t *testing.T) {
	t.Parallel()
	const remake = `ALTER TABLE idempotent_record RENAME TO plain;
		CREATE TABLE idempotent_record (LIKE plain INCLUDING ALL) PARTITION BY `
	scripts := map[string][]string{
		testdb.Postgres: {
			remake + `HASH (biz_id);
				CREATE TABLE h0 PARTITION OF idempotent_record FOR VALUES WITH (MODULUS 2, REMAINDER 0);
				CREATE TABLE h1 PARTITION OF idempotent_record FOR VALUES WITH (MODULUS 2, REMAINDER 1)`,
			"DROP TABLE plain;" + remake + `LIST (biz_id);
				CREATE TABLE some_ids PARTITION OF idempotent_record FOR VALUES IN ('new1', 'new2', 'old99');
				CREATE TABLE other_ids PARTITION OF idempotent_record DEFAULT`,
		},
		testdb.MySQL: {"ALTER TABLE idempotent_record PARTITION BY KEY (biz_id) PARTITIONS 2"},
	}
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		db.Store(store.Config{})
		for _, script := range scripts[db.Kind] {
			runScript(db, script)
			st := db.Store(store.Config{})
			for _, archive := range []bool{false, true} {
				db.MustExec("TRUNCATE idempotent_record") // so that the partitions' row addresses overlap
				seed(t, st, "old", 100, 91*day)
				seed(t, st, "new", 100, day)
				n, err := st.Prune(t.Context(), store.Retention{Archive: archive})
				require.NoError(t, err)
				assert.EqualValues(t, 100, n)
				assert.Equal(t, 100, db.Count("idempotent_record"))
				assert.Equal(t, 100, db.Count("idempotent_record WHERE biz_id LIKE 'new%'"))
				assert.Zero(t, db.Count("idempotent_record_archive WHERE biz_id LIKE 'new%'"))
			}
		}
	}, testdb.Postgres, testdb.MySQL)
}
