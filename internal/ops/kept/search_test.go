package kept_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/ops/kept"
	"github.com/oncemill/oncemill/internal/tables"
	"github.com/oncemill/oncemill/internal/testkit/seed"
	"github.com/oncemill/oncemill/internal/testkit/testdb"
	"github.com/oncemill/oncemill/store"
)

func TestFindGroupsByConsumerAndKindOfError(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, db *testdb.DB) {
		s := seed.New(t, db, store.Config{})
		dead := func(consumer, id, cause string) tables.Ref {
			return s.Dead(seed.Message{Consumer: consumer, BizID: id, Topic: "orders", Error: cause})
		}
		find := func(search kept.Search) (found kept.Found, groups []string) {
			found, err := kept.Of(s.Engine).Find(t.Context(), search)
			require.NoError(t, err)
			for _, g := range found.Groups {
				groups = append(groups, fmt.Sprint(g.Count, " ", g.Owner, ": ", g.Kind))
			}
			return found, groups
		}
		d1, d2 := dead("stock", "A", "no sku 1"), dead("stock", "B", "timeout")
		d3 := dead("mail", "C", "panic: 7\ngoroutine 1"+strings.Repeat(" frame", 200)+"\n\tlast  \x1bframe")
		s.Refused(seed.Message{BizID: "D", Topic: "bills", Error: "9 bytes"})
		s.Waiting(seed.Message{Consumer: "stock", BizID: "E", Topic: "orders", Error: "no sku 5"}, tables.Retry{})
		// The first release names only these columns, when it parks a letter and when it parks one again.
		db.MustExec(`INSERT INTO dead_letter (letter_key, consumer, biz_type, biz_id, execute_time, topic, message_id, metadata, payload, last_error, attempts)
			SELECT biz_id, consumer, biz_type, ?, 0, topic, message_id, metadata, payload, ?, 1 FROM dead_letter WHERE id = 1`, []byte("F"), []byte("no sku 33"))
		db.MustExec("UPDATE dead_letter SET last_error = ?, attempts = attempts + 1 WHERE id = 2", []byte(`no sku "x"`))
		first, last := time.UnixMilli(1e12).UTC(), time.UnixMilli(4e12).UTC()
		s.Backdate("dead_letter", "B", first)
		s.Backdate("dead_letter", "A", last)

		found, groups := find(kept.Search{})
		require.Equal(t, []string{"3 stock: no sku …", "1 bills: … bytes", "1 mail: panic: …"}, groups)
		stock := found.Groups[0]
		assert.Equal(t, []time.Time{first, last}, []time.Time{stock.First, stock.Last})
		_, groups = find(kept.Search{Filter: tables.Filter{Source: tables.FromWaiting, Topic: "orders"}})
		assert.Equal(t, []string{"1 stock: no sku …"}, groups)

		for _, c := range []struct {
			search kept.Search
			want   []tables.Ref
		}{
			{kept.Search{Group: stock.ID, UpTo: []tables.Ref{d3}}, []tables.Ref{d1, d2}},
			{kept.Search{Filter: tables.Filter{Topic: "orders", Consumer: "mail"}}, []tables.Ref{d3}},
			{kept.Search{Text: "no  sku\n\"x\""}, []tables.Ref{d2}},
			{kept.Search{Text: "panic: 7 goroutine 1 fra…"}, []tables.Ref{d3}},
			{kept.Search{Text: `frame last \x1bframe`}, []tables.Ref{d3}},
			{kept.Search{Text: "frame lost"}, []tables.Ref{}},
		} {
			found, _ := find(c.search)
			assert.Equal(t, c.want, found.Selection().Refs, c.search)
		}
	}
	testdb.Each(t, test)
	t.Run("mariadb", func(t *testing.T) { testdb.Each(t, test, testdb.MySQL) })
}
