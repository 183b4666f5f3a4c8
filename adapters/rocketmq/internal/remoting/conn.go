package remoting

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// ErrConnectionLost means that a request may or may not have been carried out.
var ErrConnectionLost = errors.New("connection lost")

// conn runs any number of requests at once over one connection.
type conn struct {
	socket  net.Conn
	writing chan struct{} // held for the length of a write
	role    atomic.Int32  // see [Client.isElected]

	mu      sync.Mutex
	opaque  int32
	pending map[int32]chan *Command

	failOnce sync.Once
	failed   chan struct{}
	err      error // set before failed is closed
}

func newConn(socket net.Conn) *conn {
	return &conn{
		socket:  socket,
		writing: make(chan struct{}, 1),
		pending: map[int32]chan *Command{},
		failed:  make(chan struct{}),
	}
}

// fail closes the connection, which ends every request on it at once.
func (c *conn) fail(err error) {
	c.failOnce.Do(func() {
		c.err = err
		close(c.failed)
		_ = c.socket.Close()
	})
}

func (c *conn) alive() bool {
	select {
	case <-c.failed:
		return false
	default:
		return true
	}
}

// read hands out responses, and the server's own requests, until the connection fails.
func (c *conn) read(onRequest func(*Command)) {
	r := bufio.NewReaderSize(c.socket, 16<<10)
	for {
		cmd, err := ReadCommand(r)
		if err != nil {
			c.fail(fmt.Errorf("%w: %w", ErrConnectionLost, err))
			return
		}
		if !cmd.IsResponse() {
			onRequest(cmd)
			continue
		}
		c.mu.Lock()
		reply := c.pending[cmd.Opaque]
		delete(c.pending, cmd.Opaque)
		c.mu.Unlock()
		if reply != nil {
			reply <- cmd
		}
	}
}

// call sends req and waits for its response. A server that stays silent for
// timeout is taken for dead, so the next call dials afresh.
func (c *conn) call(ctx context.Context, req *Command, timeout time.Duration) (*Command, error) {
	reply := make(chan *Command, 1)
	c.mu.Lock()
	c.opaque++
	req.Opaque = c.opaque
	c.pending[req.Opaque] = reply
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		delete(c.pending, req.Opaque)
		c.mu.Unlock()
	}()
	watchdog := time.AfterFunc(timeout, func() { c.fail(fmt.Errorf("%w: no answer within %s", ErrConnectionLost, timeout)) })
	defer watchdog.Stop()

	select {
	case c.writing <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	_, err := c.socket.Write(req.Frame())
	<-c.writing
	if err != nil {
		c.fail(fmt.Errorf("%w: %w", ErrConnectionLost, err))
	}

	select {
	case res := <-reply:
		return res, nil
	case <-c.failed:
		return nil, c.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
