package console

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/semaphore"
)

func TestRequestsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Console{cfg: Config{QueryTimeout: time.Second}, turns: semaphore.NewWeighted(maxConnections)}
		release := make(chan struct{})
		for range maxConnections {
			go func() { _ = c.query(t.Context(), func(context.Context) error { <-release; return nil }) }()
		}
		synctest.Wait()
		quick := func(context.Context) error { return nil }
		assert.ErrorContains(t, c.query(t.Context(), quick), "did not answer within 1s")
		close(release)
		assert.NoError(t, c.query(t.Context(), quick))
	})
}
