// Package services drives scripts/services from Go, so that a test or a harness
// can have a server of its own to kill and restart. It works in a checkout only.
package services

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Name is a server that scripts/services runs.
type Name string

// The servers.
const (
	Postgres Name = "postgres"
	MySQL    Name = "mysql"
	MariaDB  Name = "mariadb"
	Redis    Name = "redis"
	RabbitMQ Name = "rabbitmq"
	Kafka    Name = "kafka"
	RocketMQ Name = "rocketmq"
)

// Cluster is the name of the server's replicated form. Redis and MariaDB have none.
func (n Name) Cluster() Name { return n + "-cluster" }

// Variable is the environment variable that holds the shared server's URL.
func (n Name) Variable() string {
	return "ONCEMILL_TEST_" + strings.ToUpper(strings.ReplaceAll(string(n), "-", "_")) + "_URL"
}

// Instances below firstInstance are left for people to number by hand.
const (
	firstInstance = 20
	lastInstance  = 99
)

// Instance is a private server, with its own data and ports.
type Instance struct {
	// Config holds lines to add to the server's configuration file at the next Up.
	Config string

	name   Name
	number int
	script string
	url    string
	claim  net.Listener
}

// Reserve claims an empty instance that no other process holds. It does not start it.
func Reserve(ctx context.Context, name Name) (*Instance, error) {
	script, err := Script()
	if err != nil {
		return nil, err
	}
	for number := firstInstance; number <= lastInstance; number++ {
		in := &Instance{name: name, number: number, script: script}
		// The instance's first port is the claim: the kernel frees it however we end.
		in.claim, err = new(net.ListenConfig).Listen(ctx, "tcp", in.Addr(0))
		if err != nil {
			continue
		}
		if err := in.prepare(ctx); err != nil {
			return nil, errors.Join(err, in.claim.Close())
		}
		return in, nil
	}
	return nil, fmt.Errorf("services: no instance from %d to %d is free: %w", firstInstance, lastInstance, err)
}

func (in *Instance) prepare(ctx context.Context) error {
	// An earlier holder that crashed may have left any of the servers running.
	if _, err := in.run(ctx, "wipe"); err != nil {
		return err
	}
	line, err := in.run(ctx, "env", string(in.name))
	if err != nil {
		return err
	}
	url, ok := strings.CutPrefix(strings.TrimSpace(line), "export "+in.name.Variable()+"=")
	if !ok {
		return fmt.Errorf("services: env printed no %s", in.name.Variable())
	}
	in.url = strings.Trim(url, "'")
	return nil
}

// URL is the server's address. It stays the same across restarts.
func (in *Instance) URL() string { return in.url }

// Number is the value of ONCEMILL_SERVICES_INSTANCE that selects this instance.
func (in *Instance) Number() int { return in.number }

// Addr is the loopback address of one of the instance's 100 ports. No server
// uses offsets 1 to 9, which are free for extra listeners and proxies.
func (in *Instance) Addr(offset int) string {
	return "127.0.0.1:" + strconv.Itoa(20000+in.number*100+offset)
}

// Up starts the server and waits until it answers.
func (in *Instance) Up(ctx context.Context) error { return in.do(ctx, "up") }

// Down stops the server cleanly and keeps its data.
func (in *Instance) Down(ctx context.Context) error { return in.do(ctx, "down") }

// Kill stops the server with SIGKILL and keeps its data.
func (in *Instance) Kill(ctx context.Context) error { return in.do(ctx, "kill") }

// Wipe kills the server and deletes its data.
func (in *Instance) Wipe(ctx context.Context) error { return in.do(ctx, "wipe") }

// Ctl runs the server's admin client, such as rabbitmqctl, and returns its output.
func (in *Instance) Ctl(ctx context.Context, args ...string) (string, error) {
	return in.run(ctx, append([]string{"ctl", string(in.name)}, args...)...)
}

// Release kills the server, deletes its data and gives up the claim.
func (in *Instance) Release(ctx context.Context) error {
	return errors.Join(in.Wipe(ctx), in.claim.Close())
}

// RestartCommand is a command line that does Kill, then Up.
func (in *Instance) RestartCommand() []string {
	return slices.Concat([]string{"env"}, in.env(),
		[]string{"sh", "-c", `"$0" kill "$1" && "$0" up "$1"`, in.script, string(in.name)})
}

func (in *Instance) env() []string {
	return []string{"ONCEMILL_SERVICES_INSTANCE=" + strconv.Itoa(in.number), "ONCEMILL_SERVICES_CONFIG=" + in.Config}
}

func (in *Instance) do(ctx context.Context, command string) error {
	_, err := in.run(ctx, command, string(in.name))
	return err
}

func (in *Instance) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, in.script, args...)
	cmd.Env = append(os.Environ(), in.env()...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// After a cancellation the script's children may still hold the pipes.
	cmd.WaitDelay = 10 * time.Second
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("services: %s %s, instance %d: %w\n%s%s", args[0], in.name, in.number, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// Script returns the path of scripts/services, found from the working directory upwards.
func Script() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", fmt.Errorf("services: %w", err)
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		script := filepath.Join(dir, "scripts", "services")
		if _, err := os.Stat(script); err == nil {
			return script, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("services: no scripts/services at or above %s; run this in a checkout", start)
		}
	}
}
