package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/oncemill/oncemill/console"
)

const tokenVariable = "ONCEMILL_CONSOLE_TOKEN"

type consoleFlags struct {
	address, tokenFile string
	hosts, consumerDBs []string
	cfg                console.Config
}

func (a *app) consoleCommand() *cobra.Command {
	var o consoleFlags
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Serve the web console",
		Long: `Serve the web console until SIGINT or SIGTERM. It is read-only without --allow-changes.

It listens on loopback, and answers only to loopback names in the Host header.
Any other address or name needs a token of at least 16 characters, in
` + tokenVariable + ` or --token-file. Give it to the browser as the password,
with any user name, or send it as a bearer token.`,
		Example: `  oncemill console --allow-changes
  oncemill console --listen :8080 --allow-host ops.example.com --token-file /run/secrets/console`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.console(ctx, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.address, "listen", "127.0.0.1:8080", "the `HOST:PORT` to serve on")
	f.BoolVar(&o.cfg.AllowChanges, "allow-changes", false, "offer replay, discard, pause and resume")
	f.StringArrayVar(&o.consumerDBs, "consumer-db", nil, "also show the consumers in the database at `URL`; repeat it for more")
	f.StringArrayVar(&o.hosts, "allow-host", nil, "also answer to the host `NAME`; repeat it for more")
	f.StringVar(&o.tokenFile, "token-file", "", "the `FILE` that holds the token ("+tokenVariable+")")
	f.Var((*span)(&o.cfg.MaxLag), "max-lag", "how long a message may wait before that is a problem (default 2m)")
	f.Var((*span)(&o.cfg.QueryTimeout), "query-timeout", "how long one page's queries may take (default 10s)")
	_ = cmd.MarkFlagFilename("token-file")
	return cmd
}

func (a *app) console(ctx context.Context, o consoleFlags) error {
	token, err := readToken(o.tokenFile)
	if err != nil {
		return usagef("--token-file: %w", err)
	}
	g, err := newGate(o.address, token, o.hosts)
	if err != nil {
		return err
	}
	mode := reading
	if o.cfg.AllowChanges {
		mode = writing
	}
	st, err := a.openStore(ctx, mode, nil)
	if err != nil {
		return err
	}
	if o.cfg.Others, err = a.openOthers(ctx, o.consumerDBs); err != nil {
		return err
	}
	o.cfg.Authorize = g.authorize
	page, err := console.New(st, o.cfg)
	if err != nil {
		return err
	}
	listener, err := a.listen(ctx, g.address)
	if err != nil {
		return err
	}
	if g.exposed {
		a.log.WarnContext(ctx, "the console speaks plain HTTP, so put TLS in front of it")
	}
	url := "http://" + listener.Addr().String() + "/"
	if err := a.print(map[string]any{"url": url, "allowChanges": o.cfg.AllowChanges}, func(w io.Writer) {
		fmt.Fprintln(w, "The console is at", url)
	}); err != nil {
		return err
	}
	return a.serve(ctx, listener, g.wrap(page), page.Run)
}

// readToken has no flag for the token itself, which any user could read in the process list.
func readToken(path string) (string, error) {
	if path == "" {
		return strings.TrimSpace(os.Getenv(tokenVariable)), nil
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 2*maxTokenBytes))
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if err == nil && token == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return token, err
}
