// Package remoting makes the requests of RocketMQ's remoting protocol that
// rocketmq-client-go keeps internal: routes, sends, group membership, pulls,
// offsets, send-backs, declarations and the ends of transactions.
//
// It holds no state but its connections, and retries nothing.
package remoting

import (
	"context"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // The protocol signs with HMAC-SHA1.
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Response codes that callers tell apart.
const (
	CodeMessageIllegal = 13
	CodeNoPermission   = 16
	CodeNoTopic        = 17
)

var errClosed = errors.New("the client is closed")

// Error is a server's refusal.
type Error struct {
	Code   int
	Remark string
}

func (e *Error) Error() string { return fmt.Sprintf("code %d: %.500s", e.Code, e.Remark) }

// HasCode reports whether err is a refusal with this code.
func HasCode(err error, code int) bool {
	var e *Error
	return errors.As(err, &e) && e.Code == code
}

// Config says how to reach a cluster.
type Config struct {
	// NameServers are host:port addresses. Each look-up asks all of them.
	NameServers []string
	// Credentials sign every request, unless they are empty.
	Credentials primitive.Credentials
	// TLS is nil for plain connections.
	TLS *tls.Config
	// Timeout bounds a dial, and the wait for an answer.
	Timeout time.Duration
}

// Events are what a broker tells a client unasked. Each may be nil, runs on the
// connection's reader, and must not block.
type Events struct {
	// MembersChanged says that a consumer joined or left the group.
	MembersChanged func()
	// Disconnected says that a server has forgotten this client's heartbeats.
	Disconnected func()
	// Reset gives the offsets that an operator has set, on a broker that leaves
	// it to the consumers to apply them. Otherwise a pull reports the reset.
	Reset func(map[Queue]int64)
	// CheckBack asks for the outcome of a half message's transaction.
	CheckBack func(Half, *primitive.MessageExt)
}

// Client keeps one connection to each server that it is asked to reach. A broker
// knows a group's member by its connection, so each member needs its own Client.
type Client struct {
	cfg     Config
	events  Events
	readers sync.WaitGroup

	mu     sync.Mutex
	conns  map[string]*conn
	closed bool
}

// NewClient returns a client that has not dialled yet.
func NewClient(cfg Config, events Events) *Client {
	return &Client{cfg: cfg, events: events, conns: map[string]*conn{}}
}

// Close ends every request and connection, and waits for their goroutines.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	conns := slices.Collect(maps.Values(c.conns))
	c.mu.Unlock()
	for _, cn := range conns {
		cn.fail(errClosed)
	}
	c.readers.Wait()
}

// HangUp ends the connection to a server, and the requests that are under way on it.
func (c *Client) HangUp(addr string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cn := c.conns[addr]; cn != nil {
		cn.fail(fmt.Errorf("%w: the server has been replaced", ErrConnectionLost))
	}
}

func (c *Client) connect(ctx context.Context, addr string) (*conn, error) {
	c.mu.Lock()
	cn, closed := c.conns[addr], c.closed
	c.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if cn != nil && cn.alive() {
		return cn, nil
	}

	dialer := &net.Dialer{Timeout: c.cfg.Timeout}
	dial := dialer.DialContext
	if c.cfg.TLS != nil {
		dial = (&tls.Dialer{NetDialer: dialer, Config: c.cfg.TLS}).DialContext
	}
	socket, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		_ = socket.Close()
		return nil, errClosed
	}
	if first := c.conns[addr]; first != nil && first.alive() {
		_ = socket.Close()
		return first, nil
	}
	fresh := newConn(socket)
	c.conns[addr] = fresh
	c.readers.Go(func() {
		fresh.read(func(req *Command) { c.dispatch(addr, req) })
		if c.events.Disconnected != nil {
			c.events.Disconnected()
		}
	})
	return fresh, nil
}

func (c *Client) dispatch(addr string, req *Command) {
	switch {
	case req.Code == reqMembersChanged && c.events.MembersChanged != nil:
		c.events.MembersChanged()
	case req.Code == reqResetOffsets && c.events.Reset != nil:
		c.events.Reset(parseReset(req.Body))
	case req.Code == reqCheckTransaction && c.events.CheckBack != nil:
		// The broker asks again about one that we cannot read.
		if half, msg, err := parseCheckBack(addr, req); err == nil {
			c.events.CheckBack(half, msg)
		}
	}
}

// exchange returns the server's response, whatever its code. The server may
// take as long as extra to answer before the timeout starts.
func (c *Client) exchange(ctx context.Context, addr string, req Command, extra time.Duration) (*Command, error) {
	cn, err := c.connect(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	req.Fields = sign(req, c.cfg.Credentials)
	res, err := cn.call(ctx, &req, extra+c.cfg.Timeout)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", addr, err)
	}
	return res, nil
}

// Call makes a request that has one good outcome.
func (c *Client) Call(ctx context.Context, addr string, req Command) (*Command, error) {
	res, err := c.exchange(ctx, addr, req, 0)
	if err != nil {
		return nil, err
	}
	if res.Code != codeSuccess {
		return nil, refusal(addr, res)
	}
	return res, nil
}

func refusal(addr string, res *Command) error {
	return fmt.Errorf("%s: %w", addr, &Error{Code: res.Code, Remark: res.Remark})
}

// sign returns req's fields with an ACL signature over their values, in the
// order of their names, and the body.
func sign(req Command, creds primitive.Credentials) map[string]string {
	if creds.IsEmpty() {
		return req.Fields
	}
	fields := map[string]string{"AccessKey": creds.AccessKey}
	maps.Copy(fields, req.Fields)
	// The server reads an empty value as null, and signs that word.
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	mac := hmac.New(sha1.New, []byte(creds.SecretKey))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		_, _ = io.WriteString(mac, fields[name])
	}
	mac.Write(req.Body)
	fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return fields
}
