package main

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/reconcile"
)

type reconcileResult struct {
	Topic display.Text `json:"topic"`
	From  time.Time    `json:"from,omitzero"`
	To    time.Time    `json:"to"`

	Sent      int64                `json:"sent"`
	Applied   int64                `json:"applied"`
	Missing   int64                `json:"missing"`
	Consumers []reconciledConsumer `json:"consumers"`
	// Messages is the first of the missing ones.
	Messages      []missingMessage `json:"missingMessages"`
	LogCoversSpan bool             `json:"logCoversSpan"`
	Warnings      []display.Text   `json:"warnings"`

	Resent     int64         `json:"resent"`
	NotResent  []hindrance   `json:"notResent"`
	AlsoSeenBy []topicReader `json:"alsoSeenBy,omitempty"`
}

type reconciledConsumer struct {
	Name  display.Text `json:"name"`
	Group display.Text `json:"group"`
	// Counts is nil if the consumer cannot be reconciled, so that no script reads a 0.
	*reconcile.Counts
	Unreconcilable string    `json:"unreconcilable,omitempty"`
	OldestMissing  time.Time `json:"oldestMissing,omitzero"`
}

type missingMessage struct {
	BizID       display.Text   `json:"bizId"`
	BizType     display.Text   `json:"bizType"`
	ExecuteTime int64          `json:"executeTime,omitempty"`
	MessageID   display.Text   `json:"messageId"`
	OrderingKey display.Text   `json:"key"`
	SentAt      time.Time      `json:"sentAt"`
	Consumers   []display.Text `json:"consumers"`
	Hindrance   string         `json:"cannotResend,omitempty"`
}

type hindrance struct {
	Reason   string `json:"reason"`
	Messages int64  `json:"messages"`
}

// topicReader is a consumer that gets whatever is sent again.
type topicReader struct {
	Name display.Text `json:"name"`
	// Risk is empty if the consumer skips what it has applied.
	Risk string `json:"risk,omitempty"`
}

func reconcileResultOf(report reconcile.Report, list *missingList) reconcileResult {
	result := reconcileResult{
		Topic: display.Text(report.Topic), From: report.From, To: report.To, Sent: report.Sent, Applied: report.Applied, Missing: report.Missing,
		Messages: list.first, LogCoversSpan: report.LogGap() == "", Warnings: asTexts(report.Warnings()), NotResent: hindrancesOf(report),
	}
	for _, c := range report.Consumers {
		shown := reconciledConsumer{Name: display.Text(c.Name), Group: display.Text(c.Group), Unreconcilable: c.Unreconcilable, OldestMissing: c.OldestMissing}
		if c.Unreconcilable == "" {
			shown.Counts = &c.Counts
		}
		result.Consumers = append(result.Consumers, shown)
	}
	return result
}

func asTexts(values []string) []display.Text {
	texts := make([]display.Text, len(values))
	for i, value := range values {
		texts[i] = display.Text(value)
	}
	return texts
}

func hindrancesOf(report reconcile.Report) []hindrance {
	list := []hindrance{}
	for _, why := range slices.Sorted(maps.Keys(report.Hindered)) {
		list = append(list, hindrance{string(why), report.Hindered[why]})
	}
	return list
}

func readersOf(report reconcile.Report) (readers []topicReader) {
	for _, c := range slices.Concat(report.Consumers, report.Others) {
		readers = append(readers, topicReader{display.Text(c.Name), c.ResendRisk})
	}
	return readers
}

func (r reconcileResult) writeFindings(w io.Writer) {
	fmt.Fprintf(w, "Topic %s, up to %s UTC: %s sent, %s applied, %s missing.\n\n",
		r.Topic, r.To.Format(time.DateTime), display.Number(r.Sent), display.Number(r.Applied), display.Number(r.Missing))
	columns(w, func(w io.Writer) {
		fmt.Fprintln(w, "CONSUMER\tAPPLIED\tWAITING\tDEAD\tDISCARDED\tTOO RECENT\tPAST RETENTION\tBEFORE START\tMISSING")
		for _, c := range r.Consumers {
			fmt.Fprint(w, c.Name)
			if c.Counts == nil {
				fmt.Fprintln(w, strings.Repeat("\t?", 8))
				continue
			}
			for _, n := range []int64{c.Applied, c.Waiting, c.Dead, c.Discarded, c.TooRecent, c.PastRetention, c.BeforeStart, c.Missing} {
				fmt.Fprint(w, "\t", display.Number(n))
			}
			fmt.Fprintln(w)
		}
	})
	if len(r.Messages) > 0 {
		fmt.Fprintln(w)
		columns(w, func(w io.Writer) {
			fmt.Fprintln(w, "MISSING BIZID\tTYPE\tFIRST SENT\tMISSED BY")
			for _, m := range r.Messages {
				fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", m.BizID, m.BizType, m.SentAt.Format(time.DateTime), joinTexts(m.Consumers))
			}
		})
	}
	if more := r.Missing - int64(len(r.Messages)); more > 0 {
		fmt.Fprintf(w, "and %s more, which --csv writes\n", display.Number(more))
	}
	if len(r.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(w, "Warning: %s.\n", hanging(warning, "  "))
	}
}

func joinTexts(texts []display.Text) string {
	shown := make([]string, len(texts))
	for i, text := range texts {
		shown[i] = text.String()
	}
	return strings.Join(shown, ", ")
}

func (r reconcileResult) writeAudience(w io.Writer) {
	fmt.Fprintf(w, "\nA message that is sent again reaches every group of %s:\n", r.Topic)
	for _, reader := range r.AlsoSeenBy {
		if reader.Risk == "" {
			fmt.Fprintf(w, "  %s skips those that it has applied.\n", reader.Name)
		} else {
			fmt.Fprintf(w, "  %s: %s.\n", reader.Name, reader.Risk)
		}
	}
	fmt.Fprintln(w, "  A reader with no guard, or in a database that was not given, is not listed. One with no guard acts on it again.")
}

func (r reconcileResult) writeResending(w io.Writer) {
	if r.Resent > 0 {
		fmt.Fprintf(w, "Put %s back into the outbox.\n", display.Count(r.Resent, "message"))
	}
	for _, h := range r.NotResent {
		fmt.Fprintf(w, "Cannot send %s again: %s.\n", display.Count(h.Messages, "message"), h.Reason)
	}
}

// maxListed bounds the missing messages that are kept in memory, and printed.
const maxListed = 10_000

// missingList keeps the first missing messages, and writes all of them to a CSV file if there is one.
type missingList struct {
	first []missingMessage
	file  *os.File
	csv   *csv.Writer
}

func newMissingList(path string) (_ *missingList, err error) {
	l := &missingList{first: []missingMessage{}}
	if path == "" {
		return l, nil
	}
	if l.file, err = os.Create(path); err != nil {
		return nil, fmt.Errorf("--csv: %w", err)
	}
	l.csv = csv.NewWriter(l.file)
	return l, l.csv.Write([]string{"bizId", "bizType", "executeTime", "messageId", "key", "sentAt", "consumers", "cannotResend"})
}

func (l *missingList) add(found reconcile.Message) error {
	m := missingMessage{
		BizID: display.Text(found.Key.BizID), BizType: display.Text(found.Key.BizType), ExecuteTime: found.Key.ExecuteTime,
		MessageID: display.Text(found.MessageID), OrderingKey: display.Text(found.OrderingKey), SentAt: found.SentAt,
		Consumers: asTexts(found.Consumers), Hindrance: string(found.Hindrance),
	}
	if len(l.first) < maxListed {
		l.first = append(l.first, m)
	}
	if l.csv == nil {
		return nil
	}
	return l.csv.Write([]string{
		spreadsheetCell(m.BizID), spreadsheetCell(m.BizType), strconv.FormatInt(m.ExecuteTime, 10), spreadsheetCell(m.MessageID),
		spreadsheetCell(m.OrderingKey), m.SentAt.Format(time.RFC3339Nano), spreadsheetCell(display.Text(joinTexts(m.Consumers))), m.Hindrance,
	})
}

func (l *missingList) close() error {
	if l.csv == nil {
		return nil
	}
	l.csv.Flush()
	if err := errors.Join(l.csv.Error(), l.file.Close()); err != nil {
		return fmt.Errorf("--csv: %w", err)
	}
	return nil
}

// formulaStart finds where a spreadsheet could begin a formula. In many countries it starts a cell at each semicolon.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[-+=@－＋＝＠])`)

// spreadsheetCell escapes text as for a terminal, which leaves no tab or line break, and puts an apostrophe before any formula.
func spreadsheetCell(text display.Text) string {
	if text == "" {
		return ""
	}
	return formulaStart.ReplaceAllString(text.String(), "$1'$2")
}
