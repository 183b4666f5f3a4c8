package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/oncemill/oncemill/adapters/rocketmq/internal/remoting"
	"github.com/oncemill/oncemill/internal/backoff"
	"github.com/oncemill/oncemill/internal/broker/window"
)

// syncInterval paces heartbeats, lock renewals and route refreshes. A change of
// members does not wait for it: the broker announces that.
const syncInterval = 5 * time.Second

// subscription is one member of a group. It runs a reader for each queue in its share.
type subscription struct {
	conn   *conn
	topic  string // as the user named it
	win    *window.Window
	log    *slog.Logger
	member remoting.Member
	client *remoting.Client
	wake   chan struct{}
	// resets holds the offsets, by queue, that an operator has set since the last sync.
	resets sync.Map
	// firstCommits has a *sync.Once for each topic on each broker. See commit.
	firstCommits sync.Map
	// upsets counts the events after which another member may have read this one's queues
	// unnoticed: changes of members, lost connections and failed syncs.
	upsets atomic.Int64
	view   atomic.Pointer[view]
	tasks  sync.WaitGroup

	// readers has the latest reader of each queue, running or stopped. Only sync touches it.
	readers map[remoting.Queue]*queueReader
}

// view is the cluster and the group as of the last sync.
type view struct {
	main, retry remoting.Route
	members     []string
}

func (c *conn) Subscribe(ctx context.Context, topic, group string, win *window.Window) (func() error, error) {
	groupName := c.cfg.names.group(topic, group)
	s := &subscription{
		conn:  c,
		topic: topic,
		win:   win,
		log:   c.cfg.Logger.With("topic", topic, "group", group),
		member: remoting.Member{
			ID:    newClientID(),
			Group: groupName,
			// Ordered mode reads the retry topic too: concurrent mode may have left messages there.
			Topics: []string{c.cfg.names.topic(topic), retryPrefix + groupName},
			Tags:   c.cfg.tags[stream{topic, group}],
		},
		wake:    make(chan struct{}, 1),
		readers: map[remoting.Queue]*queueReader{},
	}
	s.view.Store(&view{})
	upset := func() {
		s.upsets.Add(1)
		signal(s.wake)
	}
	s.client = remoting.NewClient(c.cfg.remoting, remoting.Events{
		MembersChanged: upset,
		Disconnected:   upset,
		Reset: func(offsets map[remoting.Queue]int64) {
			for q, offset := range offsets {
				s.resets.Store(q, offset)
			}
			signal(s.wake)
		},
	})

	joining, cancel := context.WithTimeout(ctx, c.cfg.PublishTimeout)
	defer cancel()
	if _, err := s.survey(joining); err != nil {
		s.client.Close()
		return nil, backoff.Unavailable(err)
	}
	s.tasks.Go(func() { s.run(ctx) })
	return s.stop, nil
}

func (s *subscription) stop() error {
	s.tasks.Wait()
	// Closing the connections leaves the group, so it comes after the last commits.
	s.client.Close()
	var errs []error
	for _, r := range s.readers {
		errs = append(errs, r.err)
	}
	return errors.Join(errs...)
}

func (s *subscription) run(ctx context.Context) {
	var retry retrier
	for {
		wait, wake := syncInterval, s.wake
		if err := s.sync(ctx); err != nil {
			s.upsets.Add(1)
			// A server that hangs up on every request would otherwise wake us without a pause.
			wait, wake = retry.failed(ctx, s.log, "reach the consumer group", err), nil
		} else {
			retry.succeeded()
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(wait):
		}
	}
}

// sync brings the readers into line with the group. When it fails they stay as they
// are: two readers of a queue cause only repeats.
func (s *subscription) sync(ctx context.Context) error {
	s.applyResets()
	now, err := s.survey(ctx)
	if err != nil {
		return err
	}
	before := s.view.Swap(now)
	s.warnOfUnreadable(before.main, now.main)
	s.leaveFormerMasters(before.main, now.main)
	s.freeLocksOfDeparted(ctx, before, now)
	share := slices.Concat(
		allocate(now.main.Readable, now.members, s.member.ID),
		allocate(now.retry.Readable, now.members, s.member.ID))

	var reading []remoting.Queue
	for q, r := range s.readers {
		if !slices.Contains(share, q) {
			r.stop()
		} else if !r.stopped {
			reading = append(reading, q)
		}
	}
	for _, q := range share {
		if !slices.Contains(reading, q) {
			s.readers[q] = s.startReader(ctx, q, s.readers[q])
		}
	}
	now.eachMaster(ctx, reading, func(ctx context.Context, addr string, queues []remoting.Queue) error {
		_, err := s.client.Lock(ctx, addr, s.member, queues...)
		return err
	})
	return nil
}

// commit sends the first commit for a topic on a broker alone. The broker makes a group's
// table of offsets at its first commit, without a lock, so of two at once it can lose one.
func (s *subscription) commit(ctx context.Context, addr string, q remoting.Queue, offset int64) (err error) {
	stored, _ := s.firstCommits.LoadOrStore([2]string{q.Topic, q.BrokerName}, new(sync.Once))
	first, _ := stored.(*sync.Once)
	sent := false
	first.Do(func() { sent, err = true, s.client.Commit(ctx, addr, s.member.Group, q, offset) })
	if sent {
		return err
	}
	return s.client.Commit(ctx, addr, s.member.Group, q, offset)
}

// applyResets drops those of other members' queues: the broker tells every member of all.
func (s *subscription) applyResets() {
	for key := range s.resets.Range {
		value, _ := s.resets.LoadAndDelete(key)
		q, _ := key.(remoting.Queue)
		offset, _ := value.(int64)
		if r := s.readers[q]; r != nil && !r.stopped {
			r.reset(offset)
		}
	}
}

// warnOfUnreadable names the queues that have just become unreadable, since no pull on them is left to fail.
func (s *subscription) warnOfUnreadable(before, now remoting.Route) {
	var names []string
	for _, q := range slices.Concat(before.Readable, now.Unreadable) {
		if !slices.Contains(now.Readable, q) && !slices.Contains(before.Unreadable, q) && !slices.Contains(names, partition(q)) {
			names = append(names, partition(q))
		}
	}
	if len(names) > 0 {
		s.log.Warn("rocketmq: any messages wait in queues that cannot be read, "+
			"because their broker is down or the topic's perm or readQueueNums leaves them out", "queues", names)
	}
}

// survey refreshes the routes, and the membership on each broker.
func (s *subscription) survey(ctx context.Context) (*view, error) {
	now := *s.view.Load()
	if route, err := s.conn.lookUp(ctx, s.member.Topics[0], s.conn.cfg.AutoCreate); err == nil {
		now.main = route
	} else if len(now.main.Masters) == 0 {
		// Once known, a route outlasts an outage of the name servers.
		return nil, err
	}

	joining, joined := s.untilMastersChange(ctx, now.main)
	lists, err := remoting.AskAll(joining, now.main.Addrs(), s.join)
	joined()
	if len(lists) == 0 {
		return nil, cmp.Or(err, errors.New("no broker of the topic has a master"))
	}
	// Every member has the brokers in the same order, so all take the same list.
	now.members = lists[0]
	// The broker creates the retry topic at the group's first heartbeat.
	if route, err := s.conn.admin.Route(ctx, s.member.Topics[1]); err == nil {
		now.retry = route
	}
	return &now, nil
}

// join sends a heartbeat, and returns the members with this one among them.
func (s *subscription) join(ctx context.Context, addr string) ([]string, error) {
	for ensured := false; ; ensured = true {
		if err := s.client.Join(ctx, addr, s.member); err != nil {
			return nil, err
		}
		members, err := s.client.Members(ctx, addr, s.member.Group)
		if slices.Contains(members, s.member.ID) {
			return members, nil
		}
		if ensured {
			return nil, errors.Join(fmt.Errorf("%s does not list this consumer in the group %s", addr, s.member.Group), err)
		}
		// The broker accepts a heartbeat for a group that does not exist, and ignores it.
		if err := s.conn.ensureGroup(ctx, addr, s.member.Group, s.conn.cfg.AutoCreate); err != nil {
			return nil, err
		}
	}
}

// freeLocksOfDeparted unlocks for members that were killed, whose locks the broker keeps for a minute.
func (s *subscription) freeLocksOfDeparted(ctx context.Context, before, now *view) {
	for _, id := range before.members {
		if slices.Contains(now.members, id) {
			continue
		}
		all := slices.Concat(now.main.Readable, now.retry.Readable)
		now.eachMaster(ctx, all, func(ctx context.Context, addr string, queues []remoting.Queue) error {
			return s.client.Unlock(ctx, addr, remoting.Member{ID: id, Group: s.member.Group}, queues...)
		})
	}
}

// addr returns the address of q's master.
func (v *view) addr(q remoting.Queue) (string, error) {
	for _, route := range []remoting.Route{v.main, v.retry} {
		if addr, ok := route.Masters[q.BrokerName]; ok {
			return addr, nil
		}
	}
	return "", fmt.Errorf("the broker %s has no master", q.BrokerName)
}

// eachMaster makes a request about locks to the masters of queues. The next sync
// renews a lock, and its next owner waits it out, so a failure is worth no retry and no long wait.
func (v *view) eachMaster(ctx context.Context, queues []remoting.Queue, request func(context.Context, string, []remoting.Queue) error) {
	ctx, cancel := context.WithTimeout(ctx, handoverGrace)
	defer cancel()
	byAddr := map[string][]remoting.Queue{}
	for _, q := range queues {
		if addr, err := v.addr(q); err == nil {
			byAddr[addr] = append(byAddr[addr], q)
		}
	}
	_, _ = remoting.AskAll(ctx, slices.Collect(maps.Keys(byAddr)), func(ctx context.Context, addr string) (struct{}, error) {
		return struct{}{}, request(ctx, addr, byAddr[addr])
	})
}

// allocate returns one member's share of queues: a run of them, the longer runs
// first, which is also the default of RocketMQ's own clients.
func allocate(queues []remoting.Queue, members []string, id string) []remoting.Queue {
	i := slices.Index(members, id)
	if i < 0 {
		return nil
	}
	each, extra := len(queues)/len(members), len(queues)%len(members)
	start := func(i int) int { return i*each + min(i, extra) }
	return queues[start(i):start(i+1)]
}
