package oncemill_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill"
)

func TestValidateRefusesWhatCannotBeStoredWhole(t *testing.T) {
	full := oncemill.Key{Consumer: strings.Repeat("c", 255), BizType: strings.Repeat("t", 128), BizID: strings.Repeat("订", 85)}
	require.NoError(t, full.Validate())
	for cause, key := range map[string]oncemill.Key{
		"no id":                 {Consumer: "c"},
		"consumer is empty":     {BizID: "a"},
		"bizId is 256 bytes":    {Consumer: "c", BizID: full.BizID + "a"},
		"bizType is 129 bytes":  {Consumer: "c", BizID: "a", BizType: full.BizType + "a"},
		"consumer is 256 bytes": {Consumer: full.Consumer + "a", BizID: "a"},
		"negative":              {Consumer: "c", BizID: "a", ExecuteTime: -1},
	} {
		err := key.Validate()
		require.ErrorContains(t, err, cause)
		require.True(t, oncemill.IsPermanent(err))
	}
}

func ExamplePermanent() {
	err := fmt.Errorf("order A-1: %w", oncemill.Permanent(errors.New("no such product")))
	fmt.Println(err, oncemill.IsPermanent(err), oncemill.Permanent(nil))
	// Output: order A-1: no such product true <nil>
}
