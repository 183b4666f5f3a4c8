package oncetest_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/oncemill/oncemill/oncetest"
)

func TestABranchThatRightlyChangesNothing(t *testing.T) {
	t.Parallel()
	verdict := func(h func(*oncetest.Kit, *message.Message) ([]*message.Message, error)) string {
		return failureOf(t, func(tb oncetest.TB) {
			kit, stock := shop(tb, oncetest.Config{})
			kit.Check(func(msg *message.Message) ([]*message.Message, error) { return h(kit, msg) }, order("A-1"), oncetest.Unchanged(stock))
		})
	}
	assert.Empty(t, verdict(func(*oncetest.Kit, *message.Message) ([]*message.Message, error) { return nil, nil }))
	assert.Contains(t, verdict(func(_ *oncetest.Kit, msg *message.Message) ([]*message.Message, error) {
		return nil, deductStock(msg)
	}), "although the check was given oncetest.Unchanged")
	assert.Contains(t, verdict(func(*oncetest.Kit, *message.Message) ([]*message.Message, error) {
		return []*message.Message{order("B-1")}, nil
	}), "although the check was given oncetest.Unchanged")
	assert.Contains(t, verdict(func(kit *oncetest.Kit, _ *message.Message) ([]*message.Message, error) {
		_, err := kit.DB().Exec(note)
		return nil, err
	}), "outside the guard's transaction")
}
