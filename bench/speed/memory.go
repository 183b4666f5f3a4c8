package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
)

// resetPeakMemory leaves earlier suites out of [peakMemory]. If it cannot, that figure is only too high.
func resetPeakMemory() {
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)
}

// peakMemory returns the highest resident memory of this process, in megabytes.
func peakMemory() (float64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, fmt.Errorf("the peak memory can be read only on Linux: %w", err)
	}
	for line := range strings.Lines(string(status)) {
		var kib float64
		if _, err := fmt.Sscanf(line, "VmHWM: %f", &kib); err == nil {
			return kib * 1024 / 1e6, nil
		}
	}
	return 0, errors.New("/proc/self/status gives no peak memory")
}
