//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/ops/dburl"
	"github.com/oncemill/oncemill/internal/testkit/services"
)

var clusterSize = map[string]int{targetBroker: 3, targetDatabase: 2}

const (
	// detection is how long a database has no working primary before its standby is promoted.
	detection = 2 * time.Second
	// standbyStall outlasts a relay's lease and the store's patience with a silent connection, so that waits are given up.
	standbyStall = 8 * time.Second
	leaderPoll   = 500 * time.Millisecond
)

// locateClusters finds the clusters of scripts/services among the run's servers. Nothing else is ever disturbed.
func locateClusters(ctx context.Context, o options, dbKind string) (map[string]*services.Instance, error) {
	if !o.failover {
		return nil, nil
	}
	urls := map[string]string{}
	if dbKind != "sqlite" {
		urls[targetDatabase] = o.db
	}
	// A database that serves as the broker has no leaders to ask for.
	if _, err := dburl.Name(o.broker); err != nil {
		urls[targetBroker] = o.broker
	}
	clusters := map[string]*services.Instance{}
	for target, rawURL := range urls {
		u, err := parseServer("the "+target+"'s URL", rawURL)
		if err != nil {
			return nil, err
		}
		if cluster, err := services.LocateCluster(ctx, u.Scheme, u.Host); err == nil {
			clusters[target] = cluster
		} else if !errors.Is(err, services.ErrNotOurs) {
			return nil, err
		}
	}
	if len(clusters) == 0 || o.naive && clusters[targetDatabase] == nil {
		return nil, errors.New("-failover needs a cluster as -broker or -db, and with -naive as -db; `scripts/services env` prints their URLs")
	}
	return clusters, nil
}

func (r *run) healClusters(ctx context.Context) error {
	for _, cluster := range r.clusters {
		if err := cluster.Up(ctx); err != nil {
			return err
		}
	}
	return nil
}

// failOver takes a node away while orders flow, and returns once another leads. The node stays away.
func (r *run) failOver(ctx context.Context, f fault, release func()) error {
	if err := r.await(ctx, "the workers to start", r.fleet.allReady); err != nil {
		return err
	}
	cluster := r.clusters[f.target]
	leader, err := r.awaitLeader(ctx, f, "")
	if err != nil {
		return err
	}
	node := leader
	if f.action == stopNode {
		node = strconv.Itoa(f.node)
	}
	if f.action == stallStandby {
		err = r.stallStandby(ctx, cluster, release)
	} else {
		err = r.awaitTraffic(ctx, release)
	}
	if err != nil {
		return err
	}

	defer r.stalls.expectElection()()
	verb := map[action]string{killLeader: "kill", stallStandby: "kill", freezeLeader: "freeze", cutOffLeader: "cut-off", stopNode: "stop"}[f.action]
	if r.opts.verbose {
		say(r.stderr, "%.1fs: %s node %s of the %s, where %s leads", seconds(&r.board.elapsed), verb, node, f.target, leader)
	}
	if _, err := cluster.Ctl(ctx, verb, node); err != nil {
		return err
	}
	if f.target == targetDatabase {
		backoff.Sleep(ctx, detection)
		if node != leader {
			return cluster.Up(ctx) // Nothing commits until the standby is back.
		}
		if _, err := cluster.Ctl(ctx, "promote"); err != nil {
			return err
		}
	}
	if _, err = r.awaitLeader(ctx, f, node); err == nil && node == leader {
		r.board.failovers.Add(1)
	}
	return err
}

// awaitLeader returns the node that leads one of the run's topics, or the database, once that is not former.
func (r *run) awaitLeader(ctx context.Context, f fault, former string) (leader string, err error) {
	var refused error
	err = r.await(ctx, "a leader", func() bool {
		leader, refused = r.clusters[f.target].Ctl(ctx, "leader", r.names.topic(stages[f.slot%len(stages)]))
		leader = strings.TrimSpace(leader)
		return refused == nil && leader != former || !backoff.Sleep(ctx, leaderPoll)
	})
	return leader, errors.Join(err, refused, ctx.Err())
}

// awaitTraffic returns when a message has just been acked.
func (r *run) awaitTraffic(ctx context.Context, release func()) error {
	before := r.acked.Load()
	release()
	return r.await(ctx, "traffic", func() bool { return r.acked.Load() > before })
}

// stallStandby has the consumers handle orders while the standby receives nothing. Those orders have
// left the outbox on both nodes, so an ack that does not wait for the standby loses them.
func (r *run) stallStandby(ctx context.Context, cluster *services.Instance, release func()) error {
	if r.opts.naive {
		if _, err := cluster.Ctl(ctx, "async"); err != nil {
			return err
		}
	}
	r.board.gated.Store(true)
	defer r.board.gated.Store(false)
	release()
	err := r.awaitTables(ctx, "orders to wait in the broker", func() bool {
		orders, err := count(ctx, r.db, "SELECT COUNT(*) FROM "+r.names.orders())
		return err == nil && orders > r.done.Load() && r.outboxIsEmpty(ctx)
	})
	if err != nil {
		return err
	}
	if _, err := cluster.Ctl(ctx, "stall"); err != nil {
		return err
	}
	defer r.stalls.expectElection()()
	r.board.gated.Store(false)
	backoff.Sleep(ctx, standbyStall)
	return nil
}

// rejoin brings a node back, but only when orders from after the election are done. So a worker that waits for that node fails the run.
func (r *run) rejoin(ctx context.Context, f fault, release func()) error {
	begun := int(r.pacer.begun.Load())
	fresh := min(r.pacer.allowance(r.plan.Orders, begun)+2*r.plan.Block, r.pacer.allowance(r.plan.Orders, begun+1))
	release()
	if r.opts.naive {
		// What the promotion lost will never be done, and is for the audit to find.
		r.board.writeOff(r.plan, min(fresh, r.plan.Orders))
	}
	if err := r.await(ctx, "work to resume", func() bool { return r.stalls.passed(fresh) }); err != nil {
		return fmt.Errorf("with a node away: %w", err)
	}
	return r.clusters[f.target].Up(ctx)
}
