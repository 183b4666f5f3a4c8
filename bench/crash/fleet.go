//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
)

type role string

const (
	roleProducer role = "producer"
	roleRelay    role = "relay"
	roleConsumer role = "consumer"
)

var roles = []role{roleProducer, roleRelay, roleConsumer}

// Slots are numbered in this order.
const (
	producers = 2
	relays    = 2
	consumers = 3
	workers   = producers + relays + consumers
)

func roleOf(slot int) role {
	switch {
	case slot < producers:
		return roleProducer
	case slot < producers+relays:
		return roleRelay
	}
	return roleConsumer
}

func slotName(slot int) string { return fmt.Sprintf("%s-%d", roleOf(slot), slot) }

const (
	restartPause = 300 * time.Millisecond
	// absence is past a Kafka session, since a group waits that long even for a static member that left cleanly.
	absence = sessionTimeout + time.Second
)

// fleet keeps a worker process in every slot.
type fleet struct {
	board     *board
	boardFile *os.File
	stderr    io.Writer
	spec      func(slot int) spec

	cancel  context.CancelFunc
	running sync.WaitGroup

	processes [workers]atomic.Pointer[os.Process]
}

func (f *fleet) start(ctx context.Context) {
	ctx, f.cancel = context.WithCancel(ctx)
	for slot := range workers {
		f.running.Go(func() {
			// The workers' Pdeathsig follows the thread that started them.
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			for life := 0; ctx.Err() == nil; life++ {
				backoff.Sleep(ctx, f.live(ctx, slot, life))
			}
		})
	}
}

// workerCommand runs this program again, as the process that s describes.
func workerCommand(ctx context.Context, s spec, stderr io.Writer, boardFile *os.File) *exec.Cmd {
	encoded, _ := json.Marshal(s) // plain fields always encode
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args[0] = "crash-" + s.name()
	cmd.Env = append(os.Environ(), workerVariable+"="+string(encoded))
	cmd.Stderr, cmd.ExtraFiles = stderr, []*os.File{boardFile}
	// A group of its own keeps Ctrl-C for the harness, which then ends the workers.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return cmd
}

// live runs one process until it ends, and returns the pause before the next.
func (f *fleet) live(ctx context.Context, slot, life int) time.Duration {
	s := f.spec(slot)
	s.Life = life
	cmd := workerCommand(ctx, s, f.stderr, f.boardFile)
	if err := cmd.Start(); err != nil {
		if ctx.Err() == nil {
			say(f.stderr, "start %s: %v", slotName(slot), err)
		}
		return restartPause
	}
	f.processes[slot].Store(cmd.Process)
	// Last, so that whoever sees the slot empty also sees why.
	defer f.processes[slot].Store(nil)

	_ = cmd.Wait() // the status says more
	f.board.slots[slot].ready.Store(false)
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	f.board.slots[slot].cpu.Add(int64(cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()))
	switch {
	case ctx.Err() != nil, status.ExitStatus() == exitCannotStart:
	case status.Signal() == syscall.SIGKILL:
		f.board.kills.Add(1)
		return 0
	case status.ExitStatus() == exitFatalOrder:
		f.board.exits.Add(1)
	case status.ExitStatus() == exitShutDown:
		f.board.restarts.Add(1)
		return absence
	default:
		f.board.crashes.Add(1)
		say(f.stderr, "%s ended by itself: %v", slotName(slot), cmd.ProcessState)
	}
	return restartPause
}

func (f *fleet) stop() {
	for slot := range workers {
		if p := f.process(slot); p != nil {
			f.board.notePeak(slot, p.Pid)
		}
	}
	f.cancel()
	f.running.Wait()
}

// process returns nil between two workers.
func (f *fleet) process(slot int) *os.Process { return f.processes[slot].Load() }

func (f *fleet) allReady() bool {
	for slot := range workers {
		if !f.board.slots[slot].ready.Load() {
			return false
		}
	}
	return true
}

// isStopped reports whether any thread of p has stopped on a signal.
func isStopped(p *os.Process) bool {
	dir := fmt.Sprintf("/proc/%d/task/", p.Pid)
	threads, _ := os.ReadDir(dir)
	for _, thread := range threads {
		if stat, _ := os.ReadFile(dir + thread.Name() + "/stat"); bytes.Contains(stat, []byte(") T ")) {
			return true
		}
	}
	return false
}
