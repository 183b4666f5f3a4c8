//go:build !linux

// Command crash runs on Linux only.
package main

import (
	"fmt"
	"os"
)

func main() {
	fmt.Fprintln(os.Stderr, "crash: this harness needs Linux")
	os.Exit(2)
}
