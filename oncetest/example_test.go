package oncetest_test

import (
	"fmt"
	"log"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill/oncetest"
	"github.com/oncemill/oncemill/store"
)

func reserve(msg *message.Message) ([]*message.Message, error) {
	tx, err := store.Tx(msg.Context())
	if err != nil {
		return nil, err
	}
	if _, err := tx.ExecContext(msg.Context(), "UPDATE stock SET qty = qty - 1"); err != nil {
		return nil, err
	}
	return []*message.Message{message.NewMessage("", []byte("reserved"))}, nil
}

func Example() {
	t := &exampleT{} // in a test, its *testing.T
	defer t.end()

	kit := oncetest.New(t, oncetest.Config{PublishTopic: "reservations"})
	kit.Exec("CREATE TABLE stock (qty INTEGER)")
	kit.Exec("INSERT INTO stock VALUES (10)")

	order := message.NewMessage("1", []byte(`{"bizId": "A-1"}`))
	kit.Check(reserve, order, kit.Rows("SELECT qty FROM stock"))
	kit.RequireSent("reservations", "reserved")

	var qty int
	err := kit.DB().QueryRow("SELECT qty FROM stock").Scan(&qty)
	fmt.Println(qty, err)
	// Output: 9 <nil>
}

type exampleT struct{ cleanups []func() }

func (*exampleT) Helper()                           {}
func (*exampleT) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }
func (t *exampleT) Cleanup(f func())                { t.cleanups = append(t.cleanups, f) }

func (t *exampleT) end() {
	for _, f := range slices.Backward(t.cleanups) {
		f()
	}
}
