//go:build linux

package main

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/oncemill/oncemill"
)

// A stream is one of the three transactions that submit a block. Its name
// starts the UUID of its messages.
type stream string

const (
	originals stream = "o"
	twins     stream = "t"
	retries   stream = "r"
)

var streams = []stream{originals, twins, retries}

const (
	allowancePoll = 20 * time.Millisecond
	retryPause    = 100 * time.Millisecond
	// producerTimeout bounds a producer's transaction. It is the application's own, so the library cannot rescue it from a silent server.
	producerTimeout = 10 * time.Second
)

// produce goes on from where the last producer in this slot was killed.
func (w *worker) produce(ctx context.Context) error {
	var first int
	query := fmt.Sprintf("SELECT next_block FROM %s WHERE producer = %d AND stream = '%s'", w.Names.progress(), w.Slot, retries)
	if err := w.db.QueryRowContext(ctx, query).Scan(&first); err != nil {
		return err
	}
	w.ready()
	p := w.Plan
	for block := first; block < p.blocks(); block++ {
		if p.producer(block) != w.Slot {
			continue
		}
		for int64(block*p.Block) >= w.board.allowance.Load() {
			time.Sleep(allowancePoll)
		}
		w.retry(ctx, func(ctx context.Context) error { return w.rollBack(ctx, p.rolledBack(block)) })
		submit := func(s stream, keep func(int) bool) {
			w.retry(ctx, func(ctx context.Context) error { return w.submit(ctx, s, block, p.ids(block, keep)) })
		}
		var twin sync.WaitGroup
		twin.Go(func() { submit(twins, p.twinned) })
		submit(originals, func(int) bool { return true })
		twin.Wait()
		submit(retries, func(id int) bool { return p.repeated(id) && !p.twinned(id) })
	}
	// It stays, so that a kill always finds someone.
	for {
		time.Sleep(time.Hour)
	}
}

func (w *worker) retry(ctx context.Context, step func(context.Context) error) {
	for {
		ctx, cancel := context.WithTimeout(ctx, producerTimeout)
		err := step(ctx)
		cancel()
		if err == nil {
			return
		}
		w.log.Warn("producer's transaction failed, and will be tried again", "error", err)
		time.Sleep(retryPause)
	}
}

// submit commits once however often it is called, with no help from the library:
// the progress row's lock waits out a commit whose answer was lost. Even a repeat
// writes, so that it waits for a standby which may lack that commit.
func (w *worker) submit(ctx context.Context, s stream, block int, ids []int) error {
	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	update := func(set, and string) (sql.Result, error) {
		return tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET %s WHERE producer = %d AND stream = '%s' %s", w.Names.progress(), set, w.Slot, s, and))
	}
	result, err := update(fmt.Sprintf("next_block = %d, submitted = submitted + %d", block+1, len(ids)), fmt.Sprintf("AND next_block <= %d", block))
	if err != nil {
		return err
	}
	fresh, err := result.RowsAffected()
	switch {
	case err != nil:
	case fresh == 0:
		_, err = update("repeats = repeats + 1", "")
	default:
		err = w.write(ctx, tx, s, ids)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

func (w *worker) rollBack(ctx context.Context, ids []int) error {
	if len(ids) == 0 {
		return nil
	}
	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := w.write(ctx, tx, originals, ids); err != nil {
		return err
	}
	w.board.rolledBack.Add(int64(len(ids)))
	return nil
}

func (w *worker) write(ctx context.Context, tx *sql.Tx, s stream, ids []int) error {
	if s == originals {
		if _, err := tx.ExecContext(ctx, w.Names.insertOrders(w.Plan, ids)); err != nil {
			return err
		}
	}
	msgs := make([]*message.Message, len(ids))
	for i, id := range ids {
		text := strconv.Itoa(id)
		msgs[i] = message.NewMessage(string(s)+text, []byte(text))
		msgs[i].SetContext(ctx)
		msgs[i].Metadata.Set(oncemill.MetadataBizID, text)
		if s != twins {
			msgs[i].Metadata.Set(oncemill.MetadataKey, w.accountKey(id))
		}
	}
	return w.box.Publisher(tx).Publish(w.Names.topic(payments), msgs...)
}

func (w *worker) accountKey(id int) string { return "a" + strconv.Itoa(w.Plan.account(id)) }
