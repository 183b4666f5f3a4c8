//go:build linux

package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"unsafe"
)

// The board's file starts with a label: a hash of what the run was asked to do, and then its names.
const (
	labelSize   = 128
	labelPrefix = "oncemill crash run "
)

// label leaves out the options that a resumed run may change.
func (o options) label() string {
	o.resume, o.patience, o.resumeWithin, o.lease, o.keep, o.verbose = "", 0, 0, 0, false, false
	return fmt.Sprintf("%s%x ", labelPrefix, sha256.Sum256(fmt.Append(nil, o, unsafe.Sizeof(counters{}))))
}

// openBoardFile reports whether the file has a run to go on with. If so, it takes that run's names.
func (r *run) openBoardFile() (resumed bool, err error) {
	if r.opts.resume == "" {
		if r.boardFile, err = os.CreateTemp("", "oncemill-crash-"); err != nil {
			return false, err
		}
		// The workers inherit the open file, so it needs no name.
		return false, os.Remove(r.boardFile.Name())
	}
	if r.boardFile, err = os.OpenFile(r.opts.resume, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return false, fmt.Errorf("-resume: %w", err)
	}
	if err := syscall.Flock(int(r.boardFile.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return false, fmt.Errorf("-resume: another run has the file: %w", err)
	}
	label, err := io.ReadAll(io.LimitReader(r.boardFile, labelSize))
	if err != nil || len(label) == 0 {
		return false, err
	}
	rest, same := strings.CutPrefix(string(label), r.opts.label())
	switch {
	case same:
		r.names = names(strings.TrimSpace(rest))
		return true, nil
	case strings.HasPrefix(string(label), labelPrefix):
		return false, errors.New("-resume: the file is of a run with other flags; give the same ones, or name another file")
	}
	return false, errors.New("-resume: the file is not one that this program wrote; name one that does not exist")
}

// labelBoardFile makes the run one that can be resumed.
func (r *run) labelBoardFile() error {
	_, err := fmt.Fprintf(r.boardFile, "%-*s", labelSize, r.opts.label()+string(r.names))
	return err
}

// resume undoes a fault that the interruption met, which is then made again.
func (b *board) resume() {
	b.resumes.Add(1)
	b.armed.Store(0)
	b.outage.Store(false)
	b.gated.Store(false)
	for slot := range b.slots {
		b.slots[slot].ready.Store(false)
	}
}
