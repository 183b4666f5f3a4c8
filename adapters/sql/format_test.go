package sql

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzCodecRoundTrip(f *testing.F) {
	f.Add("id", "key", "value", "", "")
	f.Add("", "\xff", "a\x00b", "k", "\xc3")
	f.Add(strings.Repeat("u", 37), escapedUUID, "x", escapedPairs, "a=b")
	f.Add("🍵", "a&b=c", "\xff+%;", foreignMetadata, "")
	f.Add(digest("x"), escapedUUID, "x", strings.Repeat("k", 70_000), "v")
	f.Fuzz(func(t *testing.T, uuid, k1, v1, k2, v2 string) {
		msg := message.NewMessage(uuid, []byte(v1))
		msg.Metadata[k1], msg.Metadata[k2] = v1, v2
		stored := encode(msg)
		require.Regexp(t, plainUUID, stored.UUID)
		metadata, err := json.Marshal(stored.Metadata)
		require.NoError(t, err)
		got := decode(stored.UUID, stored.Payload, metadata)
		assert.Equal(t, msg.UUID, got.UUID)
		assert.Equal(t, msg.Metadata, got.Metadata)
	})
}

// Rows outlive the release that wrote them.
func TestTheStoredFormIsFixed(t *testing.T) {
	msg := &message.Message{UUID: "茶 1", Metadata: message.Metadata{"plain": "茶\x01", "empty": "", "nul": "a\x00", "\xff": "a b", "_oncemill_uuid": "x"}}
	assert.Equal(t, message.Metadata{
		"plain": "茶\x01", "empty": "",
		"_oncemill_uuid":    "%E8%8C%B6+1",
		"_oncemill_escaped": "_oncemill_uuid=x&nul=a%00&%FF=a+b",
	}, encode(msg).Metadata)
}

func TestForeignMetadataIsDelivered(t *testing.T) {
	for column, want := range map[string]message.Metadata{
		``:                                 {},
		`null`:                             {},
		`[1]`:                              {foreignMetadata: "[1]"},
		`{"bizId": 9007199254740993}`:      {"bizId": "9007199254740993"},
		`{"a": {"b": true}, "c": null}`:    {"a": `{"b": true}`, "c": ""},
		`{"_oncemill_escaped": "%zz"}`:     {escapedPairs: "%zz"},
		`{"_oncemill_uuid": "of another"}`: {escapedUUID: "of another"},
	} {
		msg := decode("id", nil, []byte(column))
		assert.Equal(t, "id", msg.UUID)
		assert.Equal(t, want, msg.Metadata, column)
	}
}

func TestTableNames(t *testing.T) {
	assert.Equal(t, "watermill_Orders.placed", tableFor("Orders.placed", false))
	long := strings.Repeat("x", 45)
	topics := []string{
		"orders", "Orders", "orders ", "orders_pkey", "orders_offset_seq", "offsets_orders", "pkey",
		long, long + "a", long + "b", `a"; DROP TABLE b`, "a`b", "a?", "订单", "\x00", "orders\n",
		strings.TrimPrefix(tableFor("订单", false), "watermill_"),
	}
	taken := map[string]bool{"watermill_orders_pkey": true, "watermill_orders_offset_seq": true, "watermill_offsets_orders": true}
	for _, topic := range topics {
		table := tableFor(topic, true)
		assert.Regexp(t, `^watermill_[a-z0-9$:._~-]{1,45}$`, table)
		assert.False(t, taken[table], "%q maps to %s, which is taken", topic, table)
		taken[table] = true
	}
}

func TestSharesCoverEachSlotOnce(t *testing.T) {
	var members []string
	for n := range 2 * slotCount {
		members = append(members, strconv.Itoa(n))
		var all []int
		for _, member := range members {
			slots := share(members, member)
			assert.InDelta(t, float64(slotCount)/float64(len(members)), len(slots), 0.99)
			all = append(all, slots...)
		}
		slices.Sort(all)
		require.Equal(t, share([]string{"alone"}, "alone"), all)
		require.Len(t, all, slotCount)
	}
	assert.Empty(t, share(members, "stranger"))
}

// Stored offsets are by slot, so a change of the hash would skip messages.
func TestSlotsOfKeysAreFixed(t *testing.T) {
	// The FNV-1a sums are e40c292c and bf9cf968.
	for key, want := range map[string]int{"a": 0, "foobar": 4} {
		assert.Equal(t, want, slotOf(row{offset: 7, msg: &message.Message{Metadata: message.Metadata{"key": key}}}))
	}
	assert.Equal(t, 3, slotOf(row{offset: 19, msg: &message.Message{}}))
}

func TestAClusterWithSeveralPrimariesIsRefused(t *testing.T) {
	assert.NoError(t, checkVariables(map[string]string{"wsrep_on": "OFF", "group_replication_single_primary_mode": "ON", "read_only": "OFF"}))
	for name, value := range map[string]string{"wsrep_on": "ON", "group_replication_single_primary_mode": "OFF"} {
		assert.ErrorContains(t, checkVariables(map[string]string{name: value}), name)
	}
}
