package kafka

import (
	"context"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/oncemill/oncemill/internal/backoff"
)

const (
	// readAheadBytes stops the fetching while a member holds this much that it has not handed on.
	readAheadBytes = 16 << 20
	// partitionAheadBytes does so for one partition, so that a stuck one leaves room for the rest.
	partitionAheadBytes = 1 << 20
)

// reader reads the partitions that a member has for one generation of its group.
//
// It stands in for sarama's partition consumer, which counts its read-ahead in
// records, hides the offsets of aborted records and markers, and cannot tell that
// the log under its offset has been replaced.
//
//	place ──> one fetcher for each leader ──> partition's queue ──> next
//	  ^                │ on any error
//	  └────────────────┘
//
// A partition belongs to one fetcher at a time, which checks the position before
// it reads on. If the position has to go back after records were queued, the
// generation ends. The next one finds the same fault in the committed position.
type reader struct {
	member     *member
	sc         *sarama.Config
	partitions []*partition
	// restart ends the generation.
	restart func()
	// unplaced is signalled when a partition has lost its fetcher.
	unplaced chan struct{}

	mu       sync.Mutex
	log      logID
	fetchers map[string]*fetcher
	bytes    int
}

// partition is the queue between a fetcher and whoever handles the records.
type partition struct {
	id     int32
	reader *reader
	// arrived is signalled when the queue grows.
	arrived chan struct{}
	// cursor is for the partition's fetcher alone.
	cursor cursor

	// The reader's lock guards the rest.
	fetcher *fetcher
	queue   []record
	// bytes counts the queue, and the record last taken, which may be waiting for the window.
	bytes, takenBytes int
	// epochs has the position at which each run of one epoch begins.
	epochs []position
}

// record is one step along a partition.
type record struct {
	// ConsumerMessage is nil if the step has nothing to deliver, as for aborted records.
	*sarama.ConsumerMessage

	// next is the offset after the step.
	next int64
}

func (r record) size() int {
	// Roughly what the structures take, so that empty records count too.
	const perRecord, perHeader = 200, 60
	if r.ConsumerMessage == nil {
		return perRecord
	}
	size := perRecord + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + len(h.Key) + len(h.Value)
	}
	return size
}

func newReader(m *member, cursors map[int32]cursor, restart func()) *reader {
	r := &reader{
		member: m, sc: m.client.Config(), restart: restart,
		unplaced: make(chan struct{}, 1), fetchers: map[string]*fetcher{},
	}
	for id, at := range cursors {
		r.partitions = append(r.partitions, &partition{id: id, reader: r, arrived: make(chan struct{}, 1), cursor: at})
	}
	return r
}

// run fills the queues until ctx ends.
func (r *reader) run(ctx context.Context) {
	var fetching sync.WaitGroup
	defer fetching.Wait()
	for {
		for _, f := range r.place() {
			fetching.Go(func() { f.run(ctx) })
		}
		select {
		case <-r.unplaced:
		case <-ctx.Done():
		}
		if !backoff.Sleep(ctx, r.sc.Consumer.Retry.Backoff) {
			return
		}
		if err := r.member.client.RefreshMetadata(r.member.topic); err != nil && ctx.Err() == nil {
			r.member.warn(err)
		}
	}
}

// place gives each partition that has no fetcher to that of its leader, and returns the new fetchers.
func (r *reader) place() (fresh []*fetcher) {
	client, topic := r.member.client, r.member.topic
	// Asking for a leader that is missing would cost a refresh each time.
	led, _ := client.WritablePartitions(topic)
	leaders := map[int32]string{}
	for _, p := range r.partitions {
		if _, ok := slices.BinarySearch(led, p.id); ok {
			if leader, err := client.Leader(topic, p.id); err == nil {
				leaders[p.id] = leader.Addr()
			}
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.partitions {
		addr, ok := leaders[p.id]
		switch {
		case p.fetcher != nil:
			continue
		case !ok:
			signal(r.unplaced)
			continue
		case r.fetchers[addr] == nil:
			r.fetchers[addr] = newFetcher(r, addr)
			fresh = append(fresh, r.fetchers[addr])
		}
		p.fetcher = r.fetchers[addr]
		signal(p.fetcher.wake)
		if p.fetcher.interrupt != nil {
			p.fetcher.interrupt()
		}
	}
	return fresh
}

// giveBack takes partitions from their fetcher, which calls it.
func (r *reader) giveBack(partitions ...*partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range partitions {
		p.cursor.checked, p.fetcher = false, nil
	}
	signal(r.unplaced)
}

// withRoom returns those of f's partitions that may read on, and whether that is all of them.
func (r *reader) withRoom(f *fetcher) (partitions []*partition, all bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all = true
	for _, p := range r.partitions {
		switch {
		case p.fetcher != f:
		case r.bytes < readAheadBytes && p.bytes < partitionAheadBytes:
			partitions = append(partitions, p)
		default:
			all = false
		}
	}
	return partitions, all
}

// beginLongPoll has interrupt called if f gains a partition, which must not wait
// for the poll to end. It fails if f has gained one since it listed partitions.
func (r *reader) beginLongPoll(f *fetcher, partitions []*partition, interrupt func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	placed := 0
	for _, p := range r.partitions {
		if p.fetcher == f {
			placed++
		}
	}
	if placed > len(partitions) {
		return false
	}
	f.interrupt = interrupt
	return true
}

func (r *reader) endLongPoll(f *fetcher) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f.interrupt = nil
}

// firstLog returns the log that this generation first saw, which may be this one.
func (r *reader) firstLog(log logID) logID {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log == (logID{}) {
		r.log = log
	}
	return r.log
}

// push queues recs, and returns their size.
func (p *partition) push(recs ...record) (size int) {
	for _, rec := range recs {
		size += rec.size()
	}
	r := p.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	p.queue = append(p.queue, recs...)
	p.bytes += size
	r.bytes += size
	signal(p.arrived)
	return size
}

// next waits for the next record. It fails once done is closed.
func (p *partition) next(done <-chan struct{}) (record, bool) {
	for {
		select {
		case <-done:
			return record{}, false
		default:
		}
		if rec, ok := p.poll(); ok {
			return rec, true
		}
		select {
		case <-p.arrived:
		case <-done:
		}
	}
}

// poll returns the next record if it has arrived.
func (p *partition) poll() (rec record, ok bool) {
	r := p.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	freed := p.takenBytes
	p.bytes, r.bytes, p.takenBytes = p.bytes-freed, r.bytes-freed, 0
	if fellBelow(p.bytes, freed, partitionAheadBytes) || fellBelow(r.bytes, freed, readAheadBytes) {
		for _, f := range r.fetchers {
			signal(f.wake)
		}
	}
	if len(p.queue) == 0 {
		return record{}, false
	}
	rec, p.queue[0] = p.queue[0], record{}
	p.queue, p.takenBytes = p.queue[1:], rec.size()
	return rec, true
}

func fellBelow(now, by, limit int) bool { return now < limit && now+by >= limit }

// noteEpoch makes at's epoch that of every position from at's offset on.
func (p *partition) noteEpoch(at position) {
	p.reader.mu.Lock()
	defer p.reader.mu.Unlock()
	if n := len(p.epochs); n == 0 || p.epochs[n-1].epoch != at.epoch {
		p.epochs = append(p.epochs, at)
	}
}

// stamp returns the metadata to commit with an offset that the queue has reached.
func (p *partition) stamp(offset int64) string {
	p.reader.mu.Lock()
	i := len(p.epochs) - 1
	for i > 0 && p.epochs[i].offset > offset {
		i--
	}
	at := p.epochs[i]
	p.reader.mu.Unlock()
	at.offset = offset
	return at.stamp()
}

// signal wakes whoever waits on c, which has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
