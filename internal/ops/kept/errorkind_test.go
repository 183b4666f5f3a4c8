package kept

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestErrorsThatDifferOnlyInValuesAreOneKind(t *testing.T) {
	long := strings.Repeat("and then ", 60)
	for want, causes := range map[string][]string{
		"order …: no stock":            {"order 17: no stock", "order ORD-1001:  no\nstock\n", "order 550e8400-e29b-41d4-a716-446655440000: no stock", "order deadbeef: no stock"},
		"order …: no price":            {"order 17: no price", "order cus_NffrFeUfNVzHib: no price"},
		"balance is … after …":         {"balance is -3.50 after 1.5s", "balance is 1,200 after 2m0s", "balance is +1e9 after 2026-12-31T03:15:31Z"},
		"can't find sku …":             {`can't find sku "tea"`, `can't find sku "a \"b\" c"`, "can't find sku 'O'Brien'", "can't find sku `x`", "can't find sku “茶”", `can't find sku "cut`},
		"dial tcp …: connect: refused": {"dial tcp 10.0.0.1:5432: connect: refused", "dial tcp [::1]:80: connect: refused", "dial tcp db.internal:5432: connect: refused"},
		"lookup …: no such host":       {"lookup pay.example: no such host", "lookup mail: no such host"},
		"POST …: refused by …":         {"POST https://a.example/x?y=z: refused by ann@example.com", "POST http://b/: refused by bob@shop.example"},
		"Key (sku)=… exists, user=…":   {"Key (sku)=(green tea) exists, user=ann", "Key (sku)=(1) exists, user=2"},
		"ids […] are unknown":          {"ids [1] are unknown", "ids [1 2 3] are unknown", `ids ["a", "b"] are unknown`},
		"panic: index […]":             {"panic: index [5]\ngoroutine 7 [running]:\nmain.a()", "panic: index [12]\ngoroutine 81 [running]:\nmain.b()"},
		"订单…库存不足":                      {"订单A17库存不足", "订单9库存不足"},

		"NullPointerException in io.Copy":      {"NullPointerException in io.Copy"},
		strings.TrimSpace(("… " + long)[:256]): {("1 " + long)[:512], ("1234567890 " + long)[:512]},
	} {
		for _, cause := range causes {
			assert.Equal(t, want, string(appendKind(nil, cause)), cause)
		}
	}
}

func FuzzErrorKind(f *testing.F) {
	f.Add("a=(b [::1] 'c' \"d\\ e://f #g")
	f.Add("[")
	f.Fuzz(func(t *testing.T, cause string) {
		kind := string(appendKind([]byte("key "), cause))
		assert.True(t, strings.HasPrefix(kind, "key "))
		assert.LessOrEqual(t, len(kind), len("key ")+maxKindBytes)
		assert.True(t, newPasted(cause).isIn(cause))
	})
}
