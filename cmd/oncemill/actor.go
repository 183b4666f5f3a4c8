package main

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"strconv"

	"github.com/oncemill/oncemill/store"
)

// withActor names the person who runs the command, for the history of what it changes.
func (a *app) withActor(ctx context.Context) context.Context {
	if named := cmp.Or(a.flags.actor, os.Getenv("ONCEMILL_ACTOR")); named != "" {
		return store.WithActor(ctx, named)
	}
	name := "uid " + strconv.Itoa(os.Getuid()) // in a container, the user often has no name
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return store.WithActor(ctx, name+"@"+host)
}
