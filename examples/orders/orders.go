package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/middleware"
)

const (
	maxOrders    = 10_000_000
	maxLineBytes = 1_000_000
	maxSKUBytes  = 255
)

type order struct {
	BizID string `json:"bizId"`
	SKU   string `json:"sku"`
	Qty   int64  `json:"qty"`
}

// loadOrders reads the whole file, so that a bad line stops the run before
// anything is written. With no file it makes up orders, every fifth twice.
func loadOrders(path string, count int) ([]order, error) {
	if path == "" {
		var orders []order
		for i := range count {
			o := order{fmt.Sprintf("A-%d", i+1), []string{"tea", "coffee", "cocoa"}[i%3], int64(i%4 + 1)}
			if orders = append(orders, o); i%5 == 0 {
				orders = append(orders, o)
			}
		}
		return orders, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	orders, err := readOrders(file)
	if err == nil && len(orders) == 0 {
		err = errors.New("it holds no orders")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return orders, nil
}

func readOrders(r io.Reader) ([]order, error) {
	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	lines.Buffer(nil, maxLineBytes)
	var orders []order
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		o, err := parseOrder(line)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
		if orders = append(orders, o); len(orders) > maxOrders {
			return nil, fmt.Errorf("line %d: the limit is %d orders", number, maxOrders)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d: it is over %d bytes", number, maxLineBytes)
	}
	return orders, lines.Err()
}

// wholeNumber matches 2.0 and "2", as data tools export a count. It leaves out
// the string "2.000", which in much of the world is two thousand.
var wholeNumber = regexp.MustCompile(`^(?:(\d+)\.0+|" *(\d+)(?:\.00?)? *")$`)

func parseOrder(line []byte) (order, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(line, &fields); err != nil {
		return order{}, fmt.Errorf("it is not one JSON object, as each line must be; it starts %.30q: %w", line, err)
	}
	var o order
	var err error
	// The guard's own reader keeps an integer id exact, however long.
	if o.BizID, err = middleware.FromJSON("bizId")(message.NewMessage("", line)); err != nil {
		return o, err
	}
	o.Qty, err = strconv.ParseInt(string(wholeNumber.ReplaceAll(fields["qty"], []byte("$1$2"))), 10, 32)
	switch {
	case o.BizID == "":
		return o, errors.New("bizId is missing")
	case !storable(o.BizID, oncemill.MaxBizIDBytes):
		return o, fmt.Errorf("bizId must be at most %d bytes of UTF-8, with no NUL or U+FFFD", oncemill.MaxBizIDBytes)
	case json.Unmarshal(fields["sku"], &o.SKU) != nil || !storable(o.SKU, maxSKUBytes):
		return o, fmt.Errorf("sku must be a string of 1 to %d bytes of UTF-8, with no NUL or U+FFFD", maxSKUBytes)
	case err != nil || o.Qty < 1:
		return o, fmt.Errorf("qty must be a whole number from 1 to %d, in plain digits, and is %.40q", math.MaxInt32, fields["qty"])
	}
	return o, nil
}

// storable reports whether the shop's text columns can hold s on every database.
func storable(s string, maxBytes int) bool {
	return s != "" && len(s) <= maxBytes && !strings.ContainsAny(s, "\x00\uFFFD")
}
