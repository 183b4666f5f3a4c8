package main

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClosingATallyWaitsForAMessageUnderWay(t *testing.T) {
	tl := newTally(1)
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
	go func() { _ = tl.count("a", handle) }()
	<-started
	tl.close()
	assert.True(t, finished.Load())
	close(closed)
}
