package remoting

import (
	"encoding/binary"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// record is a message of the topic t as a broker stores it.
func record(sysFlag uint32, body []byte, properties string) []byte {
	be := binary.BigEndian
	head := 84
	for _, ipv6 := range []uint32{primitive.FlagBornHostV6, primitive.FlagStoreHostV6} {
		if sysFlag&ipv6 != 0 {
			head += 12
		}
	}
	b := make([]byte, head)
	be.PutUint32(b[36:], sysFlag)
	b = append(be.AppendUint32(b, uint32(len(body))), body...)
	b = be.AppendUint16(b, 1<<8|'t') // the topic's length, and the topic
	b = append(be.AppendUint16(b, uint16(len(properties))), properties...)
	be.PutUint32(b, uint32(len(b)))
	return b
}

func TestAMessagesOwnPropertiesWinOverItsBatchs(t *testing.T) {
	const own, batch = "UNIQ_KEY\x01own\x02KEYS\x01A\x02bizId\x01a\x01b\x02", "UNIQ_KEY\x01batch\x02KEYS\x01A B\x02WAIT\x01true"
	for _, sysFlag := range []uint32{0, FlagCompressed, primitive.FlagBornHostV6, primitive.FlagBornHostV6 | primitive.FlagStoreHostV6} {
		msg, err := decodeMessage(record(sysFlag, []byte("body"), own+batch))
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"UNIQ_KEY": "own", "KEYS": "A", "bizId": "a\x01b", "WAIT": "true"}, msg.GetProperties())
		assert.Equal(t, []string{"own", "batch", "body"}, []string{msg.MsgId, msg.BatchID, string(msg.Body)})
		assert.EqualValues(t, sysFlag, msg.SysFlag)
	}
}

func FuzzPackedBatch(f *testing.F) {
	f.Add(primitive.NewMessage("t", []byte("body")).WithTag("paid").Marshal())
	f.Add([]byte("cut short"))
	f.Fuzz(func(t *testing.T, body []byte) {
		msgs, err := decodeMessages(record(FlagPacked, body, ""))
		require.NoError(t, err)
		require.NotEmpty(t, msgs)
		for i, msg := range msgs {
			require.EqualValues(t, i, msg.QueueOffset)
			require.NotEqual(t, msg.Unpacked, msg.SysFlag&FlagPacked != 0)
		}
	})
}

func FuzzReset(f *testing.F) {
	f.Add([]byte(`{"offsetTable":{{"brokerName":"a","queueId":0,"topic":"t"}:5,{"brokerName":"a","queueId":1,"topic":"t"}:0}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		for _, offset := range parseReset(body) {
			require.GreaterOrEqual(t, offset, int64(0))
		}
	})
}

func TestRouteOfNameServersThatDisagree(t *testing.T) {
	const other = `{"brokerDatas":[
		{"brokerAddrs":{0:"10.0.0.9:10911"},"brokerName":"a"},{"brokerAddrs":{0:"10.0.0.4:10911"},"brokerName":"c"}],
	"queueDatas":[
		{"brokerName":"a","perm":4,"readQueueNums":1,"writeQueueNums":1},{"brokerName":"c","perm":6,"readQueueNums":1,"writeQueueNums":2}]}`
	route, err := parseRoute("t", func(claimed []string) string { return claimed[0] }, []byte(twoBrokers), []byte(other))
	require.NoError(t, err)
	queue := func(broker string, id int) Queue { return Queue{Topic: "t", BrokerName: broker, QueueId: id} }
	assert.Equal(t, Route{
		Readable:   []Queue{queue("a", 0), queue("a", 1), queue("b", 0), queue("c", 0)},
		Writable:   []Queue{queue("c", 0)},
		Unreadable: []Queue{queue("c", 1)},
		Masters:    map[string]string{"a": "10.0.0.1:10911", "c": "10.0.0.4:10911"},
	}, route)
}
