package testenv

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/oncemill/oncemill/internal/testkit/services"
)

// Server is a private server that lasts as long as its test. Its methods fail
// the test on an error, so call them from the test's goroutine.
type Server struct {
	tb       testing.TB
	instance *services.Instance
}

// Private starts an empty server that only this test uses. It skips or fails as
// [URL] does.
func Private(tb testing.TB, service Service) *Server {
	tb.Helper()
	s := Reserve(tb, service)
	s.Start()
	return s
}

// Reserve is [Private] without the start, for a test that calls [Server.Configure].
func Reserve(tb testing.TB, service Service) *Server {
	tb.Helper()
	URL(tb, service)
	// Not the test's context, which ends before its clean-ups run.
	instance, err := services.Reserve(context.Background(), service)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, instance.Release(context.Background())) })
	return &Server{tb: tb, instance: instance}
}

// URL is the server's address. It stays the same across restarts.
func (s *Server) URL() string { return s.instance.URL() }

// Addr is one of the instance's loopback addresses. Offsets 1 to 9 are free for
// an extra listener or a proxy.
func (s *Server) Addr(offset int) string { return s.instance.Addr(offset) }

// Configure sets lines to add to the server's configuration file at the next start.
func (s *Server) Configure(lines string) { s.instance.Config = lines }

// Start starts the server and waits until it answers.
func (s *Server) Start() {
	s.tb.Helper()
	require.NoError(s.tb, s.instance.Up(context.Background()))
}

// Stop stops the server cleanly and keeps its data.
func (s *Server) Stop() {
	s.tb.Helper()
	require.NoError(s.tb, s.instance.Down(context.Background()))
}

// Kill stops the server with SIGKILL and keeps its data.
func (s *Server) Kill() {
	s.tb.Helper()
	require.NoError(s.tb, s.instance.Kill(context.Background()))
}

// Restart is [Server.Kill], then [Server.Start].
func (s *Server) Restart() {
	s.tb.Helper()
	s.Kill()
	s.Start()
}

// RestartCommand is [Server.Restart] as a command line, for the
// RestartServiceCommand of Watermill's test suite.
func (s *Server) RestartCommand() []string { return s.instance.RestartCommand() }

// Ctl runs the server's admin client (rabbitmqctl, psql, mysql, redis-cli) and
// returns its output.
func (s *Server) Ctl(args ...string) string {
	s.tb.Helper()
	out, err := s.instance.Ctl(context.Background(), args...)
	require.NoError(s.tb, err)
	return out
}
