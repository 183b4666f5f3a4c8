package inspect_test

import (
	"testing"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/ops/inspect"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

// awkward is what SQL, LIKE and UTF-8 would each take for something else.
const awkward = "'\"?\\%_\x00\xff 库存 "

// each runs test on every database, with shards and a prefix that no query may forget.
func each(t *testing.T, test func(*testing.T, *testdb.DB, seed.Store, inspect.Store)) {
	t.Parallel()
	testdb.Each(t, func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{TablePrefix: "x_", Shards: 2})
		test(t, db, s, inspect.Of(s.Engine))
	})
}

func key(consumer, bizID string) oncemill.Key {
	return oncemill.Key{Consumer: consumer, BizType: "order", BizID: bizID}
}

func shard(s seed.Store, bizID string) string {
	return s.Layout.Records[s.Layout.Shard(bizID)].Name
}
