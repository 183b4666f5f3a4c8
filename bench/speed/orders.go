package main

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"strconv"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

const (
	bizType      = "order"
	consumerName = "ledger"
	// skus is the number of rows in the stock table.
	skus = 10
)

// orders hands out ids of 16 hex digits, each once.
type orders struct {
	rising bool
	issued atomic.Uint64
}

// next scatters ids over the range that the filled tables cover, or has them rise above it.
func (o *orders) next() string {
	n := o.issued.Add(1)
	if o.rising {
		n |= 1 << 63
	} else {
		n = n * 0x9e3779b97f4a7c15 & math.MaxInt64 // an odd multiplier repeats no value
	}
	return hex.EncodeToString(binary.BigEndian.AppendUint64(make([]byte, 0, 8), n))
}

func (o *orders) take(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = o.next()
	}
	return ids
}

type order struct {
	ID  string `json:"bizId"`
	SKU int    `json:"sku"`
	Qty int    `json:"qty"`
}

// orderMessage gives the same message for the same id. Every order has its own key.
func orderMessage(id string) *message.Message {
	sku := 0
	for _, c := range []byte(id) {
		sku = (31*sku + int(c)) % 1_000_003
	}
	msg := message.NewMessage(id, []byte(`{"bizId":"`+id+`","sku":`+strconv.Itoa(sku%skus)+`,"qty":1}`))
	msg.Metadata[oncemill.MetadataBizID] = id
	msg.Metadata[oncemill.MetadataBizType] = bizType
	msg.Metadata[oncemill.MetadataKey] = id
	return msg
}

func orderMessages(ids []string) []*message.Message {
	msgs := make([]*message.Message, len(ids))
	for i, id := range ids {
		msgs[i] = orderMessage(id)
	}
	return msgs
}

func parseOrder(payload []byte) (order, error) {
	var o order
	err := json.Unmarshal(payload, &o)
	return o, err
}
