package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// consent is the flags of a command that changes much at once.
type consent struct{ yes, dryRun bool }

func (c *consent) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask for confirmation")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "say what would change, and change nothing")
}

// access lets a dry run go without the right to write.
func (c *consent) access() access {
	if c.dryRun {
		return reading
	}
	return writing
}

// confirm takes an answer only from a terminal, never from a script's input.
func (a *app) confirm(ctx context.Context, c consent, question string) error {
	if c.yes {
		return nil
	}
	if !a.inTerminal {
		return usagef("%s\nThere is no terminal to ask: pass --yes, or --dry-run to look first.", question)
	}
	fmt.Fprintf(a.err, "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.in).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(a.err)
	}
	return errors.New("not confirmed, so nothing was changed")
}
