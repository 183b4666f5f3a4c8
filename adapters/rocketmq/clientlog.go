package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// loggedFields leaves out those in which the client puts whole messages and requests.
var loggedFields = []string{
	rlog.LogKeyUnderlayError, rlog.LogKeyTopic, rlog.LogKeyBroker,
	rlog.LogKeyProducerGroup, rlog.LogKeyConsumerGroup, "brokerAddr", "remoteAddr", "remark",
}

// The client has one logger for the whole process.
var clientLog clientLogger

// forwardClientLogs sends the client's log to log, until stop is called or a later call takes over.
func forwardClientLogs(log *slog.Logger) (stop func()) {
	// The client reads its logger without a lock, so it is set just once.
	clientLog.install.Do(func() { rlog.SetLogger(&clientLog) })
	log = log.With("source", "rocketmq-client-go")
	clientLog.mu.Lock()
	defer clientLog.mu.Unlock()
	clientLog.targets = append(clientLog.targets, log)
	return func() {
		clientLog.mu.Lock()
		defer clientLog.mu.Unlock()
		clientLog.targets = slices.DeleteFunc(clientLog.targets, func(l *slog.Logger) bool { return l == log })
	}
}

// clientLogger is an [rlog.Logger].
type clientLogger struct {
	install sync.Once
	mu      sync.RWMutex
	targets []*slog.Logger
}

func (l *clientLogger) log(level slog.Level, msg string, fields map[string]any) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	target := slog.Default()
	if len(l.targets) > 0 {
		target = l.targets[len(l.targets)-1]
	}
	if !target.Enabled(context.Background(), level) {
		return
	}
	var attrs []slog.Attr
	for _, name := range loggedFields {
		if value, ok := fields[name]; ok {
			attrs = append(attrs, slog.String(name, fmt.Sprint(value)))
		}
	}
	target.LogAttrs(context.Background(), level, msg, attrs...)
}

func (l *clientLogger) Debug(msg string, f map[string]any) { l.log(slog.LevelDebug, msg, f) }

// Info is the client's routine, such as each refresh of a route.
func (l *clientLogger) Info(msg string, f map[string]any)    { l.log(slog.LevelDebug, msg, f) }
func (l *clientLogger) Warning(msg string, f map[string]any) { l.log(slog.LevelWarn, msg, f) }
func (l *clientLogger) Error(msg string, f map[string]any)   { l.log(slog.LevelError, msg, f) }
func (l *clientLogger) Fatal(msg string, f map[string]any)   { l.log(slog.LevelError, msg, f) }
func (*clientLogger) Level(string)                           {}
func (*clientLogger) OutputPath(string) error                { return nil }
