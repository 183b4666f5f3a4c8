package remoting

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxFrameBytes is the largest frame that a RocketMQ server reads or writes by default.
const MaxFrameBytes = 16 << 20

const (
	headerJSON   = 0
	headerBinary = 1

	flagResponse = 1

	languageGo = 9
	// The version that rocketmq-client-go announces, so a broker treats both alike.
	protocolVersion = 317
)

var errShortHeader = errors.New("the frame's header is cut short")

// Command is a request or a response.
type Command struct {
	// Code is the kind of a request, or the outcome in a response.
	Code int `json:"code"`
	// Opaque pairs a response with its request.
	Opaque int32             `json:"opaque"`
	Flag   int32             `json:"flag"`
	Remark string            `json:"remark"`
	Fields map[string]string `json:"extFields"`
	Body   []byte            `json:"-"`
}

// IsResponse reports whether c answers a request.
func (c *Command) IsResponse() bool { return c.Flag&flagResponse != 0 }

// Frame returns c as it travels, with a binary header.
//
//nolint:gosec // The conversions are to the widths that the protocol gives.
func (c *Command) Frame() []byte {
	be := binary.BigEndian
	b := make([]byte, 8, 512+len(c.Body))
	b = be.AppendUint16(b, uint16(c.Code))
	b = append(b, languageGo)
	b = be.AppendUint16(b, protocolVersion)
	b = be.AppendUint32(b, uint32(c.Opaque))
	b = be.AppendUint32(b, uint32(c.Flag))
	b = append(be.AppendUint32(b, uint32(len(c.Remark))), c.Remark...)
	b = be.AppendUint32(b, 0)
	fieldsAt := len(b)
	for name, value := range c.Fields {
		b = append(be.AppendUint16(b, uint16(len(name))), name...)
		b = append(be.AppendUint32(b, uint32(len(value))), value...)
	}
	be.PutUint32(b[fieldsAt-4:], uint32(len(b)-fieldsAt))
	be.PutUint32(b[4:], headerBinary<<24|uint32(len(b)-8))
	b = append(b, c.Body...)
	be.PutUint32(b, uint32(len(b)-4))
	return b
}

// ReadCommand reads one frame, with either kind of header.
func ReadCommand(r io.Reader) (*Command, error) {
	var prefix [8]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	size := int64(binary.BigEndian.Uint32(prefix[:])) - 4
	kind, headerSize := prefix[4], int64(binary.BigEndian.Uint32(prefix[4:])&0xFFFFFF)
	// Twice the limit, because a broker adds its own fields to a message of the largest size.
	if size > 2*MaxFrameBytes || headerSize > size || kind > headerBinary {
		return nil, fmt.Errorf("the peer does not speak RocketMQ's protocol: it sent %q", prefix)
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(r, frame); err != nil {
		return nil, err
	}
	c := &Command{Body: frame[headerSize:]}
	var err error
	if kind == headerJSON {
		err = json.Unmarshal(frame[:headerSize], c)
	} else {
		err = c.parseBinary(frame[:headerSize])
	}
	if err != nil {
		return nil, fmt.Errorf("malformed frame: %w", err)
	}
	return c, nil
}

//nolint:gosec // The conversions are from the widths that the protocol gives.
func (c *Command) parseBinary(header []byte) error {
	r := cursor{rest: header}
	c.Code = int(r.uint(2))
	r.take(3) // language and version
	c.Opaque = int32(r.uint(4))
	c.Flag = int32(r.uint(4))
	c.Remark = string(r.take(r.uint(4)))
	fields := cursor{rest: r.take(r.uint(4))}
	c.Fields = map[string]string{}
	for len(fields.rest) > 0 {
		name := string(fields.take(fields.uint(2)))
		c.Fields[name] = string(fields.take(fields.uint(4)))
	}
	if r.short || fields.short {
		return errShortHeader
	}
	return nil
}

// cursor reads a byte slice, and remembers having run out.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.rest, c.short = nil, true
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

func (c *cursor) uint(width uint64) (n uint64) {
	for _, b := range c.take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}
