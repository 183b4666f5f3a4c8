package main

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClosingABacklogTimerWaitsForAMessageUnderWay(t *testing.T) {
	timer := newBacklogTimer(1)
	started, closed := make(chan struct{}), make(chan struct{})
	var finished atomic.Bool
	handle := func() error {
		close(started)
		select {
		case <-closed:
		case <-time.After(50 * time.Millisecond):
			finished.Store(true)
		}
		return nil
	}
	go func() { _ = timer.count("a", handle) }()
	<-started
	timer.close()
	assert.True(t, finished.Load())
	close(closed)
}
