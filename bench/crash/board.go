//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// board is memory that all the processes share, so a count survives SIGKILL.
// It paces the run, arms crash points, and is all that a resumed run needs. The audit never reads it.
type board struct {
	*counters
	// These have a bit for each order, set when its first submission, its second
	// and the first handler's output are about to be acked.
	paid, repeated, shipped bitmap
	// tries has an entry for each planted order.
	tries []tries

	mapped []byte
}

type tries struct {
	// first is a Unix time in nanoseconds. alone counts the tries outside a batch.
	first, alone atomic.Int64
}

type counters struct {
	_ [labelSize]byte
	// armed is a [trap], 0, or the complement of the slot whose worker sprang it.
	armed atomic.Int64
	// allowance is the first order that producers must not yet start a block with.
	allowance atomic.Int64

	deliveries, commits, rolledBack, cacheHits atomic.Int64

	// outage makes every handler fail.
	outage atomic.Bool
	// holding keeps the payments of the plan's middle block from their guard.
	holding atomic.Bool
	// gated keeps every message from its guard.
	gated atomic.Bool
	// These become the run's [evidence]. lastSlowed is the slot in which a breaker last opened.
	failures, flakyWaited, waitedBehind, slowed, resumed, lastSlowed atomic.Int64

	// The harness alone writes these. faults counts those of the schedule that have taken effect,
	// exits the workers that a fatal order ended, and restarts those that shut down when asked.
	faults, failovers, resumes, peakWaiting atomic.Int64
	kills, crashes, exits, restarts         atomic.Int64
	// These are durations. See [stallWatch] for the last two.
	elapsed, longestStall, longestResume atomic.Int64

	slots [workers]struct {
		ready        atomic.Bool
		peakKiB, cpu atomic.Int64
	}
}

type bitmap []atomic.Uint64

func newBitmap(bits int) bitmap { return make(bitmap, (bits+63)/64) }

// set ignores an id that is no real order's. The audit finds its effects.
func (b bitmap) set(id int) {
	if id >= 0 && id/64 < len(b) {
		b[id/64].Or(1 << (id % 64))
	}
}

func mapBoard(file *os.File, p plan) (*board, error) {
	header, words := int(unsafe.Sizeof(counters{})), (p.Orders+63)/64
	bitmaps := header + p.planted()*int(unsafe.Sizeof(tries{}))
	size := bitmaps + 3*words*8
	if err := file.Truncate(int64(size)); err != nil {
		return nil, fmt.Errorf("size the shared counters: %w", err)
	}
	mapped, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the shared counters: %w", err)
	}
	all := unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&mapped[bitmaps])), 3*words)
	return &board{
		counters: (*counters)(unsafe.Pointer(&mapped[0])),
		paid:     all[:words], repeated: all[words : 2*words], shipped: all[2*words:], mapped: mapped,
		tries: unsafe.Slice((*tries)(unsafe.Pointer(&mapped[header])), p.planted()),
	}, nil
}

// raise keeps the highest value of a counter that has one writer at a time.
func raise(peak *atomic.Int64, value int64) { peak.Store(max(peak.Load(), value)) }

func (b *board) unmap() { _ = syscall.Munmap(b.mapped) }

// notePeak records a live process's peak resident memory. The figure that wait
// returns would not do: it starts from the parent's.
func (b *board) notePeak(slot, pid int) {
	status, err := os.Open(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return
	}
	defer status.Close()
	for lines := bufio.NewScanner(status); lines.Scan(); {
		var kib int64
		if _, err := fmt.Sscanf(lines.Text(), "VmHWM: %d", &kib); err == nil {
			raise(&b.slots[slot].peakKiB, kib)
			return
		}
	}
}
