package store_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestKeysAreComparedByteForByte(t *testing.T) {
	t.Parallel()
	texts := []string{
		"a", "A", "á", "a\u0301", "a ", " a", "a\x00", "a\x00b", "\xff", "\xfe", "🫖", "🍵", "ss", "ß", "1", "01", "1.0",
		"'; DROP TABLE ledger; --", `\x00`, `\`, "?", "$1", "%", strings.Repeat("é", 63) + "ab", strings.Repeat("é", 63) + "ac",
	}
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		keys := []oncemill.Key{
			key(strings.Repeat("x", 254) + "a"), key(strings.Repeat("x", 254) + "b"),
			{Consumer: "c", BizID: "no type"}, {Consumer: "ab", BizType: "c", BizID: "d"}, {Consumer: "a", BizType: "bc", BizID: "d"},
		}
		for _, text := range texts {
			keys = append(keys, key(text), oncemill.Key{Consumer: text, BizID: "x"}, oncemill.Key{Consumer: "c", BizType: text, BizID: "x"})
		}
		for _, k := range keys {
			assert.True(t, apply(t, db, st, k), "%q is new", k)
		}
		for _, k := range keys {
			assert.False(t, apply(t, db, st, k), "%q is a repeat", k)
		}
		assert.Equal(t, len(keys), db.Count("ledger"))
	})
}

func TestMySQLSessionSettingsChangeNoResult(t *testing.T) {
	t.Parallel()
	for option, value := range map[string]string{
		"sql_mode": "'NO_BACKSLASH_ESCAPES,ANSI'", "clientFoundRows": "true", "charset": "latin1",
		"interpolateParams": "false", "time_zone": "'+09:00'", "parseTime": "true",
	} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			testdb.Each(t, func(t *testing.T, db *testdb.DB) {
				db.MustExec("ALTER DATABASE CHARACTER SET utf8mb3")
				other := testdb.Open(t, testdb.WithOption(t, db.URL, option, value))
				st := other.Store(store.Config{})
				assert.True(t, apply(t, other, st, key(`🫖\`)))
				assert.False(t, apply(t, other, st, key(`🫖\`)))
				assert.False(t, apply(t, db, db.Store(store.Config{}), key(`🫖\`)), "another session sees the same key")
				assert.Equal(t, 1, db.Count("idempotent_record WHERE created_at BETWEEN UTC_TIMESTAMP() - INTERVAL 1 HOUR AND UTC_TIMESTAMP(6)"))
			}, testdb.MySQL)
		})
	}
}

func TestInvalidKeysAreRefusedNotCut(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		if db.Kind == testdb.MySQL {
			db = testdb.Open(t, testdb.WithOption(t, db.URL, "sql_mode", "''"))
		}
		st := db.Store(store.Config{})
		for want, k := range map[string]oncemill.Key{
			"no id":                 key(""),
			"bizId is 256 bytes":    key(strings.Repeat("é", 128)),
			"bizType is 129 bytes":  {Consumer: "c", BizType: strings.Repeat("t", 129), BizID: "x"},
			"consumer is 256 bytes": {Consumer: strings.Repeat("c", 256), BizID: "x"},
			"consumer is empty":     {BizID: "x"},
			"negative":              {Consumer: "c", BizID: "x", ExecuteTime: -1},
		} {
			_, err := st.Once(t.Context(), k, func(ctx context.Context) error { return db.Effect(ctx, "x") })
			require.ErrorContains(t, err, want)
			assert.True(t, oncemill.IsPermanent(err))
		}
		assert.Zero(t, db.Count("idempotent_record")+db.Count("ledger"))
	})
}

func TestExecuteTimeIsPartOfTheKey(t *testing.T) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		st := db.Store(store.Config{})
		// 01:30 on this day comes twice in New York.
		first := time.Date(2026, 11, 1, 5, 30, 0, 0, time.UTC)
		at := func(ms int64) oncemill.Key { return oncemill.Key{Consumer: "c", BizID: "x", ExecuteTime: ms} }
		for _, ms := range []int64{0, first.UnixMilli(), first.UnixMilli() + 1, first.Add(time.Hour).UnixMilli()} {
			assert.True(t, apply(t, db, st, at(ms)))
			assert.False(t, apply(t, db, st, at(ms)))
		}
		assert.False(t, apply(t, db, st, at(first.In(time.FixedZone("", 9*3600)).UnixMilli())))
	})
}
