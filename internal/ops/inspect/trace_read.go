package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/oncemill/oncemill"
	"github.com/oncemill/oncemill/internal/engine"
	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/tables"
)

const (
	errUnreadSent      unreadError = "sent messages"
	errUnreadHistory   unreadError = "attempts, replays and discards"
	errUnreadConsumers unreadError = "registered consumers"
)

// reader collects what one database holds. One goroutine at a time uses it.
type reader struct {
	Store
	index int
	label display.Text
	// shownLabel is empty if the trace has no other database.
	shownLabel display.Text
	quick      bool
	records    *tables.RecordSearch

	// events may hold some that the trace does not follow.
	events    []*Event
	consumers []tables.Consumer
	// inputs has the events whose outputs have been read, by the parent that those have.
	inputs map[int64]*Event
	// clockAhead is measured against the first database.
	clockAhead time.Duration

	err                      error
	unread                   []unreadError
	truncated, partialOutbox bool
}

func newReader(index int, s Source, oneOfSeveral, quick bool) *reader {
	r := &reader{Store: s.Store, index: index, label: display.Text(s.Label), quick: quick, inputs: map[int64]*Event{}, err: s.Err}
	if oneOfSeveral {
		r.shownLabel = r.label
	}
	if r.err == nil {
		r.records = r.tables.Records.NewSearch(quick)
	}
	return r
}

// mayRead notes part as unread if this user has no right to table.
func (r *reader) mayRead(table string, part unreadError) bool {
	allowed := r.tables.Layout().MayRead(table)
	if !allowed {
		r.leaveOut(part)
	}
	return allowed
}

func (r *reader) leaveOut(part unreadError) {
	if !slices.Contains(r.unread, part) {
		r.unread = append(r.unread, part)
	}
}

func (r *reader) add(e Event) {
	e.source, e.Database = r.index, r.shownLabel
	r.events = append(r.events, &e)
}

// upToMax cuts the rows of a read that asked for one more than [MaxEvents].
func upToMax[Row any](r *reader, rows []Row) []Row {
	r.truncated = r.truncated || len(rows) > MaxEvents
	return rows[:min(len(rows), MaxEvents)]
}

// begin reads the traced id. Only this one is looked for in the outbox, since outputs are found there by their parent.
func (r *reader) begin(ctx context.Context, bizID string) (err error) {
	if r.mayRead(r.tables.Layout().Consumers(), errUnreadConsumers) {
		if r.consumers, err = r.tables.Consumers.All(ctx, nil); err != nil {
			return err
		}
	}
	var rows []tables.OutboxTrace
	if rows, r.partialOutbox, err = r.tables.Outbox.Trace(ctx, []string{bizID}, MaxEvents+1, r.quick); err != nil {
		return err
	}
	r.addOutgoing(rows)
	return r.read(ctx, []string{bizID})
}

// read takes the tables in the order in which a message moves, so one that is being sent,
// parked, applied or discarded meanwhile may show twice, but is not missed.
func (r *reader) read(ctx context.Context, bizIDs []string) error {
	each := func(reads ...func(context.Context, string) error) error {
		for _, id := range bizIDs {
			for _, read := range reads {
				if err := read(ctx, id); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := each(r.readSent, r.readKept); err != nil {
		return err
	}
	records, err := r.records.Find(ctx, bizIDs, r.likelyKeys(), MaxEvents+1)
	if err != nil {
		return err
	}
	for _, record := range upToMax(r, records) {
		r.add(recordEvent(&record))
	}
	return each(r.readArchive, r.readLeaseRows, r.readHistory)
}

// likelyKeys pairs each registered consumer with the default bizType of its topic, and with those seen so far.
func (r *reader) likelyKeys() (keys []oncemill.Key) {
	types := map[string]bool{}
	for _, e := range r.events {
		types[string(e.BizType)] = true
	}
	for _, c := range r.consumers {
		keys = append(keys, oncemill.Key{Consumer: c.Name, BizType: c.Topic})
		for bizType := range types {
			keys = append(keys, oncemill.Key{Consumer: c.Name, BizType: bizType})
		}
	}
	return keys
}

// readOutputs reads what the handlers of the followed events wrote, unless it has done so already.
func (r *reader) readOutputs(ctx context.Context, follows func(*Event) bool) error {
	var parents []int64
	for _, e := range r.events {
		if (e.State != Applied && e.State != Archived) || !follows(e) {
			continue
		}
		for _, name := range r.namesOf(string(e.Consumer)) {
			parent := tables.ParentOf(oncemill.Key{Consumer: name, BizType: string(e.BizType), BizID: string(e.BizID), ExecuteTime: e.ExecuteTime})
			if r.inputs[parent] == nil {
				r.inputs[parent], parents = e, append(parents, parent)
			}
		}
	}
	if len(parents) == 0 {
		return nil
	}
	rows, err := r.tables.Outbox.Outputs(ctx, parents, MaxEvents+1)
	r.addOutgoing(rows)
	if err == nil && r.mayRead(r.tables.Layout().Sent(), errUnreadSent) {
		rows, err = r.tables.Sent.Outputs(ctx, parents, MaxEvents+1)
		r.addOutgoing(rows)
	}
	return err
}

// namesOf returns a consumer's name, and those that were merged into it. An output has the name of its time.
func (r *reader) namesOf(consumer string) []string {
	names := []string{consumer}
	for i := 0; i < len(names); i++ {
		for _, c := range r.consumers {
			if c.MergedInto == names[i] && !slices.Contains(names, c.Name) {
				names = append(names, c.Name)
			}
		}
	}
	return names
}

func (r *reader) readSent(ctx context.Context, bizID string) error {
	if !r.mayRead(r.tables.Layout().Sent(), errUnreadSent) {
		return nil
	}
	rows, err := r.tables.Sent.Trace(ctx, bizID, MaxEvents+1)
	r.addOutgoing(rows)
	return err
}

// addOutgoing skips a row that it has had before, since one may be found by its id and by its parent.
func (r *reader) addOutgoing(rows []tables.OutboxTrace) {
	for _, row := range upToMax(r, rows) {
		e := eventOf(row.Key, State(row.State), row.CreatedAt)
		e.MessageID, e.Topic, e.Key = display.Text(row.MessageID), display.Text(row.Topic), display.Text(row.OrderingKey)
		e.Attempts, e.Error, e.rowID, e.parent, e.replay = row.Attempts, display.Text(row.Error), row.ID, row.Parent, row.Replay
		if slices.ContainsFunc(r.events, func(o *Event) bool { return o.rowID == e.rowID && o.step == (e.State == Sent) }) {
			continue
		}
		switch e.State {
		case Refused:
			e.Ref = tables.Ref{Source: tables.FromOutbox, ID: row.ID}
		case Delayed:
			e.Due = row.DueAt
		case Sent:
			e.step = true
			e.causes = []*Event{r.writingOf(e)}
			e.Time, e.Broker, e.Key = row.SentAt, display.Text(row.Broker), ""
		}
		r.add(e)
	}
}

// writingOf returns the event for the writing of a sent message, which all its sends share.
func (r *reader) writingOf(e Event) *Event {
	i := slices.IndexFunc(r.events, func(o *Event) bool {
		return o.State == Written && o.Time.Equal(e.Time) && o.MessageID == e.MessageID && o.Topic == e.Topic && o.operation() == e.operation()
	})
	if i < 0 {
		e.State, i = Written, len(r.events)
		r.add(e)
	}
	return r.events[i]
}

func (r *reader) readKept(ctx context.Context, bizID string) error {
	for _, source := range []tables.Source{tables.FromWaiting, tables.FromConsumer} {
		if source == tables.FromWaiting && !r.mayRead(r.tables.Layout().Waiting(), errUnreadWaiting) {
			continue
		}
		page, err := r.List(ctx, tables.Filter{Source: source, BizID: bizID}, MaxEvents+1)
		if err != nil {
			return err
		}
		for _, p := range upToMax(r, page.Messages) {
			e := Event{
				Time: p.ParkedAt, State: p.State(), Ref: p.Ref, Consumer: p.Consumer, BizType: p.BizType, BizID: p.BizID, ExecuteTime: p.ExecuteTime,
				MessageID: p.MessageID, Topic: p.Topic, Attempts: p.Attempts, Error: p.Error,
			}
			if p.Wait != nil {
				e.Time, e.NextTry, e.Letter, e.Behind, e.BehindBizID = p.Since, p.NextTry, p.Letter, p.Behind, p.BehindBizID
			}
			r.add(e)
		}
	}
	return nil
}

func (r *reader) readArchive(ctx context.Context, bizID string) error {
	records, err := r.tables.Records.ArchivedWithBizID(ctx, bizID, MaxEvents+1)
	for _, record := range upToMax(r, records) {
		e := recordEvent(&record)
		e.State = Archived
		r.add(e)
	}
	return err
}

func recordEvent(r *tables.StoredRecord) Event {
	e := eventOf(r.Key, Applied, time.UnixMilli(r.CreatedAt).UTC())
	e.MessageID, e.Topic, e.Partition = display.Text(r.MessageID), display.Text(r.Topic), display.Text(r.Partition)
	if r.Offset >= 0 {
		e.Offset = &r.Offset
	}
	if string(r.Fingerprint) == engine.Void {
		e.State = Settled
	} else if r.Token == 0 {
		e.State = Imported
	}
	return e
}

func (r *reader) readLeaseRows(ctx context.Context, bizID string) error {
	if slices.Contains(r.unread, errUnreadLeases) {
		return nil
	}
	var rows []tables.LeaseTrace
	err := r.readLeases(ctx, func(ctx context.Context) (err error) {
		rows, err = r.tables.LeaseReport.Trace(ctx, bizID, MaxEvents+1)
		return err
	})
	if errors.Is(err, errUnreadLeases) {
		r.leaveOut(errUnreadLeases)
		return nil
	}
	for _, row := range upToMax(r, rows) {
		e := eventOf(row.Key, State(row.State), row.TakenAt)
		if e.Fence = row.Fence; e.State != LeaseDone {
			e.HeldUntil = row.HeldUntil
		}
		r.add(e)
	}
	return err
}

func (r *reader) readHistory(ctx context.Context, bizID string) error {
	if !r.mayRead(r.tables.Layout().History(), errUnreadHistory) {
		return nil
	}
	entries, err := r.tables.History.OfID(ctx, bizID, MaxEvents+1)
	for _, entry := range slices.Backward(upToMax(r, entries)) {
		r.add(historyEvent(entry))
	}
	return err
}

func historyEvent(h tables.HistoryEntry) Event {
	e := eventOf(h.Key, cmp.Or(historyStates[h.Kind], State(display.Text(h.Kind).String())), h.Time)
	e.step, e.Topic, e.Actor, e.Attempts = true, display.Text(h.Topic), display.Text(h.Actor), int64(h.Attempts)
	if e.State == Failed || e.State == GaveUp {
		e.Error = display.Text(h.Detail)
	} else {
		e.Was = display.Text(h.Detail)
	}
	return e
}

// complete reports whether a consumer with no event here surely has none.
func (r *reader) complete() bool {
	return r.err == nil && !r.truncated && !r.records.Partial && len(r.unread) == 0
}

func (r *reader) report() Database {
	d := Database{Label: r.label, ClockAheadSeconds: r.clockAhead.Seconds()}
	if r.err != nil {
		d.Error = display.Text(r.err.Error())
	}
	for _, part := range r.unread {
		d.Gaps = append(d.Gaps, fmt.Sprintf("The %s are left out: this user may not read them, or that took too long.", string(part)))
	}
	if r.partialOutbox {
		d.Gaps = append(d.Gaps, fmt.Sprintf("The outbox has over %s rows. An older one that has an ordering key of its own may be left out: "+
			"oncemill trace reads them all.", display.Number(tables.OutboxWindow)))
	}
	if r.records != nil && r.records.Partial {
		d.Gaps = append(d.Gaps, fmt.Sprintf("The records have over %d pairs of consumer and bizType, so some may be left out: "+
			"oncemill trace reads them all.", tables.MaxPrefixes))
	}
	return d
}

// Notes is the gaps, and a sentence about the database's clock if that differs.
func (d Database) Notes() []string {
	gap, side := time.Duration(d.ClockAheadSeconds*float64(time.Second)).Round(time.Millisecond), "ahead of"
	if gap == 0 {
		return d.Gaps
	} else if gap < 0 {
		side = "behind"
	}
	return append(slices.Clip(d.Gaps), fmt.Sprintf("Its clock is %s %s the first database's. The timeline makes up for that.", gap.Abs(), side))
}
