//go:build linux

package main

import (
	"encoding/binary"
	"io"
	"regexp"
	"slices"
)

// maxFrame is RocketMQ's own limit.
const maxFrame = 16 << 20

// brokerAddress matches an entry of a route's brokerAddrs, whose ids may be unquoted.
var brokerAddress = regexp.MustCompile(`([{,]"?[0-9]+"?:")([^"]+:[0-9]+)"`)

// rewriteRoutes copies a RocketMQ name server's replies with each broker's
// address changed, since clients would otherwise go around the proxy. A frame is
// its length, a word that ends in the header's length, the header and the body.
func rewriteRoutes(change func(addr string) string) copier {
	return func(client io.Writer, server io.Reader) {
		for {
			var size uint32
			if binary.Read(server, binary.BigEndian, &size) != nil || size < 4 || size > maxFrame {
				return
			}
			frame := make([]byte, size)
			if _, err := io.ReadFull(server, frame); err != nil {
				return
			}
			bodyAt := min(4+binary.BigEndian.Uint32(frame)&0xffffff, size)
			body := brokerAddress.ReplaceAllFunc(frame[bodyAt:], func(entry []byte) []byte {
				parts := brokerAddress.FindSubmatch(entry)
				return []byte(string(parts[1]) + change(string(parts[2])) + `"`)
			})
			length := binary.BigEndian.AppendUint32(nil, bodyAt+uint32(len(body)))
			if _, err := client.Write(slices.Concat(length, frame[:bodyAt], body)); err != nil {
				return
			}
		}
	}
}
