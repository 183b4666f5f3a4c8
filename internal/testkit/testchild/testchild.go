// Package testchild runs part of a test in a second process, for the test to kill or signal.
package testchild

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const roleVariable = "ONCEMILL_TEST_CHILD_ROLE"

// Role is called from a test file's init. In a child that was started for this
// role it calls run and exits; anywhere else it does nothing.
func Role(name string, run func(args []string) error) {
	if os.Getenv(roleVariable) != name {
		return
	}
	go func() {
		// The pipe closes with the parent, so no child outlives a failed test.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "the child failed:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Reached tells the parent that the child has reached the point it waits for.
func Reached() { fmt.Println("reached") }

// Hang is [Reached] at the point to be killed at. It does not return.
func Hang() {
	Reached()
	time.Sleep(10 * time.Minute)
	os.Exit(1)
}

// Start runs the test binary in a role, and returns once it has called [Hang].
// kill sends it SIGKILL and waits for it to die.
func Start(tb testing.TB, role string, args ...string) (kill func()) {
	tb.Helper()
	end := Launch(tb, role, args...)
	return func() {
		tb.Helper()
		require.EqualError(tb, end(syscall.SIGKILL), "signal: killed")
	}
}

// Launch runs the test binary in a role, and returns once it has called
// [Reached]. end sends it a signal, and returns how it exited.
func Launch(tb testing.TB, role string, args ...string) (end func(os.Signal) error) {
	tb.Helper()
	cmd := command(tb, role, args)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	require.NoError(tb, err)
	require.NoError(tb, cmd.Start())
	tb.Cleanup(func() { _ = cmd.Wait() })

	giveUp := time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() })
	defer giveUp.Stop()
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(tb, "reached\n", line, "the child did not reach its point")
	return func(signal os.Signal) error {
		tb.Helper()
		require.NoError(tb, cmd.Process.Signal(signal))
		return cmd.Wait()
	}
}

// Run runs the test binary in a role until it ends by itself, and returns what it printed and how it exited.
func Run(tb testing.TB, role string, args ...string) (output string, err error) {
	tb.Helper()
	printed, err := command(tb, role, args).CombinedOutput()
	return string(printed), err
}

func command(tb testing.TB, role string, args []string) *exec.Cmd {
	tb.Helper()
	self, err := os.Executable()
	require.NoError(tb, err)
	cmd := exec.CommandContext(tb.Context(), self, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	_, err = cmd.StdinPipe()
	require.NoError(tb, err)
	return cmd
}
