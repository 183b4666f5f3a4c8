package remoting

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func jsonFrame(header, body string) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(header)+len(body)))
	return append(binary.BigEndian.AppendUint32(frame, uint32(len(header))), header+body...)
}

func TestReadsAJSONHeader(t *testing.T) {
	cmd, err := ReadCommand(bytes.NewReader(jsonFrame(`{"code":40,"language":"JAVA","opaque":7,"flag":2,"extFields":{"consumerGroup":"g"}}`, "body")))
	require.NoError(t, err)
	assert.Equal(t, &Command{Code: 40, Opaque: 7, Flag: 2, Fields: map[string]string{"consumerGroup": "g"}, Body: []byte("body")}, cmd)
	assert.False(t, cmd.IsResponse())
}

func TestRefusesWhatIsNotAFrame(t *testing.T) {
	_, err := ReadCommand(strings.NewReader("HTTP/1.1 400 Bad Request\r\n"))
	require.ErrorContains(t, err, "does not speak RocketMQ's protocol")

	frame := (&Command{Fields: map[string]string{"name": "value"}}).Frame()
	frame[len(frame)-len("value")-1]++ // the value's length
	_, err = ReadCommand(bytes.NewReader(frame))
	require.ErrorIs(t, err, errShortHeader)
}

func FuzzFrameRoundTrip(f *testing.F) {
	f.Add(uint16(11), int32(-1), "remark", "name", "\x00\xff", []byte("body"))
	f.Add(uint16(0), int32(0), "", "", "", []byte{})
	f.Fuzz(func(t *testing.T, code uint16, opaque int32, remark, name, value string, body []byte) {
		name = name[:min(len(name), 1000)]
		sent := &Command{Code: int(code), Opaque: opaque, Remark: remark, Fields: map[string]string{name: value}, Body: append([]byte{}, body...)}
		got, err := ReadCommand(bytes.NewReader(sent.Frame()))
		require.NoError(t, err)
		require.Equal(t, sent, got)
	})
}

func FuzzParsers(f *testing.F) {
	f.Add((&Command{Code: 1, Fields: map[string]string{"a": "b"}}).Frame())
	f.Add(jsonFrame(`{"code":0}`, "x"))
	f.Add([]byte(twoBrokers))
	f.Add(bytes.Repeat([]byte{0xff}, 200))
	f.Add(make([]byte, 200))
	f.Fuzz(func(t *testing.T, data []byte) {
		if cmd, err := ReadCommand(bytes.NewReader(data)); err == nil {
			require.Less(t, len(cmd.Body), len(data))
		}
		if msgs, err := decodeMessages(data); err == nil {
			require.Equal(t, len(data) == 0, len(msgs) == 0)
		}
		if route, err := parseRoute("t", slices.Min, data); err == nil {
			require.NotContains(t, route.Addrs(), "")
		}
	})
}

const twoBrokers = `{"brokerDatas":[
	{"brokerAddrs":{1:"10.0.0.3:10911"},"brokerName":"b","cluster":"c"},
	{"brokerAddrs":{0:"10.0.0.1:10911",1:"10.0.0.2:10911"},"brokerName":"a","cluster":"c"}],
"queueDatas":[
	{"brokerName":"b","perm":4,"readQueueNums":1,"writeQueueNums":1},
	{"brokerName":"a","perm":6,"readQueueNums":2,"writeQueueNums":1}]}`

func TestRouteFollowsPermissionsAndMasters(t *testing.T) {
	route, err := parseRoute("t", slices.Min, []byte(twoBrokers))
	require.NoError(t, err)
	queue := func(broker string, id int) Queue { return Queue{Topic: "t", BrokerName: broker, QueueId: id} }
	assert.Equal(t, Route{
		Readable: []Queue{queue("a", 0), queue("a", 1), queue("b", 0)},
		Writable: []Queue{queue("a", 0)},
		Masters:  map[string]string{"a": "10.0.0.1:10911"},
	}, route)
}
