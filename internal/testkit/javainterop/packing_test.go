package javainterop_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/adaptertest"
	"github.com/oncemill/oncemill/internal/testkit/testenv"
)

func TestSpringsBatchesAndCompressionAreUndone(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.RabbitMQ)
	classpath, err := exec.Command("testdata/classpath.sh").Output()
	require.NoError(t, err)
	out, err := exec.Command("java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-cp", strings.TrimSpace(string(classpath)), "SpringPacker", r.url, r.topic).CombinedOutput()
	require.NoError(t, err, "%s", out)

	messages := adaptertest.Subscribe(t, r.broker, r.topic, r.group)
	ids, encodings := map[string]bool{}, map[string]int{}
	for i := range 24 {
		msg := adaptertest.Receive(t, messages)
		assert.JSONEq(t, fmt.Sprintf(`{"bizId":"%d"}`, i%12), string(msg.Payload))
		assert.Equal(t, "PAID", msg.Metadata["amqpRoutingKey"])
		ids[msg.UUID] = true
		encodings[msg.Metadata["amqpContentEncoding"]]++
	}
	assert.Len(t, ids, 24, "each message has an id of its own")
	assert.Equal(t, map[string]int{"UTF-8": 6, "gzip, UTF-8": 6, "deflate, UTF-8": 6, "zip, UTF-8": 6}, encodings)
}
