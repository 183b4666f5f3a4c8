package javainterop_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// note is a message as Java writes or reads it.
type note struct {
	// Key is Kafka's record key, or RocketMQ's KEYS.
	Key     string  `json:"key,omitempty"`
	Headers headers `json:"headers"`
	Body    string  `json:"body"`
	// Spring is a mode of KafkaPeer.java in which Spring's mapper writes the headers,
	// or one of SpringPeer.java.
	Spring    string `json:"spring,omitempty"`
	Partition int    `json:"partition"`
}

type headers = map[string]any

// request either sends notes, or receives a number of different bodies.
type request struct {
	URL     string `json:"url"`
	Topic   string `json:"topic"`
	Send    []note `json:"send"`
	Group   string `json:"group"`
	Receive int    `json:"receive"`
}

// jvm is the one Java process. It ends with its input, so it cannot outlive the tests.
var jvm struct {
	sync.Mutex

	requests io.Writer
	replies  *json.Decoder
	stop     func() error
}

var startJVM = sync.OnceValue(func() error {
	install := exec.Command("testdata/classpath.sh")
	install.Stderr = os.Stderr
	classpath, err := install.Output()
	if err != nil {
		return fmt.Errorf("testdata/classpath.sh: %w", err)
	}
	// RocketMQ's client logs to the home directory.
	home, err := os.MkdirTemp("", "javainterop")
	if err != nil {
		return err
	}
	cmd := exec.Command("java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Duser.home="+home,
		"-cp", strings.TrimSpace(string(classpath)), "Main")
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return errors.Join(err, os.RemoveAll(home))
	}
	jvm.requests, jvm.replies = stdin, json.NewDecoder(stdout)
	jvm.stop = func() error { return errors.Join(stdin.Close(), cmd.Wait(), os.RemoveAll(home)) }
	return nil
})

func TestMain(m *testing.M) {
	code := m.Run()
	if jvm.stop != nil {
		if err := jvm.stop(); err != nil {
			fmt.Fprintln(os.Stderr, "the JVM ended badly:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// java returns the notes that Java wrote or read.
func java(t *testing.T, req request) []note {
	t.Helper()
	require.NoError(t, startJVM())
	jvm.Lock()
	defer jvm.Unlock()
	require.NoError(t, json.NewEncoder(jvm.requests).Encode(req))
	var reply struct {
		Notes []note
		Error string
	}
	require.NoError(t, jvm.replies.Decode(&reply))
	require.Empty(t, reply.Error)
	return reply.Notes
}
