//go:build linux

package main

import (
	"os"
	"runtime"
	"syscall"
)

// point is a place in a worker at which it can be killed or paused.
type point int64

const (
	nowhere point = iota
	afterClaim
	afterHandler
	afterCommit
	afterPublish
	beforePublish
	beforeSubmit
	afterSubmit
)

func (p point) String() string {
	return [...]string{
		"nowhere", "after-claim", "after-handler", "after-commit", "after-publish",
		"before-publish", "producer-before-commit", "producer-after-commit",
	}[p]
}

// corePoints come first in every schedule.
var corePoints = []point{afterClaim, afterHandler, afterCommit, afterPublish}

// trap is the value that arms p, with SIGKILL or SIGSTOP.
func trap(p point, signal syscall.Signal) int64 { return int64(p)<<8 | int64(signal) }

// pass springs the trap if it is set at p. Of all the workers, only one does.
func (w *worker) pass(p point) {
	armed := w.board.armed.Load()
	if p == nowhere || point(armed>>8) != p || !w.board.slots[w.Slot].ready.Load() ||
		!w.board.armed.CompareAndSwap(armed, int64(^w.Slot)) {
		return
	}
	w.board.notePeak(w.Slot, os.Getpid())
	// Sent to this very thread, the signal acts before the call returns.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := syscall.Tgkill(os.Getpid(), syscall.Gettid(), syscall.Signal(armed&0xff)); err != nil {
		panic(err)
	}
}
