package console

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/doctor"
)

// verdict is doctor's findings, arranged for a person who has just been woken.
type verdict struct {
	// Tone is "good", "unsure", "warn" or "fail".
	Tone     string
	Headline string
	Problems []problem
	// Unchecked is what could not be looked at, apart from the checks that failed to run, which are problems.
	Unchecked []problem
	// Rest is the checks that passed, and the warnings about the server's setup, which are no news at night.
	Rest []doctor.Finding
}

type problem struct {
	doctor.Finding
	Headline string
	Age      time.Duration
	// Link leads to where a person can act, and LinkText says what is there.
	Link, LinkText string
	// Resume is set if the page can resume the consumer.
	Resume bool
}

// wording is the headline of each kind of finding, and the page that it leads to.
var wording = map[doctor.Kind]struct {
	headline string
	leadsTo  func(doctor.Finding) (link, text string)
}{
	doctor.DatabaseDown:    {"The database cannot be read", nil},
	doctor.NoRelay:         {"No relay is sending {topic}", toTopic},
	doctor.BrokerFailing:   {"Publishing to {topic} fails", toTopic},
	doctor.BrokerUnserved:  {"No relay serves the broker of {topic}", toTopic},
	doctor.RelayBehind:     {"The relay is behind on {topic}", toTopic},
	doctor.Switching:       {"A switch of brokers holds up {topic}", toTopic},
	doctor.BehindParked:    {"Parked rows hold up {topic}", func(doctor.Finding) (string, string) { return parkedLink(""), "Open the parked rows" }},
	doctor.ParkedRows:      {"The outbox has parked rows of {topic}", func(f doctor.Finding) (string, string) { return parkedLink(f.Topic), "Open the parked rows" }},
	doctor.DeadLetters:     {"{consumer} has dead letters", toLetters},
	doctor.HeldKeys:        {"Dead letters hold up keys of {consumer}", toLetters},
	doctor.Missing:         {"{consumer} is missing messages of {topic}", toTopic},
	doctor.Stuck:           {"{consumer} is stuck", toConsumer},
	doctor.MaybeStuck:      {"{consumer} may be stuck", toConsumer},
	doctor.Behind:          {"{consumer} is behind", toConsumer},
	doctor.NotSeen:         {"{consumer} is not running", toConsumer},
	doctor.Paused:          {"{consumer} is paused", toConsumer},
	doctor.Slowed:          {"{consumer} fails on every message", toWaiting},
	doctor.HalfMerged:      {"The merge of {consumer} is unfinished", toConsumer},
	doctor.Overdue:         {"{consumer} is not taking its waiting messages", toWaiting},
	doctor.LongWait:        {"Messages keep waiting for {consumer}", toWaiting},
	doctor.CrashLoop:       {"A service keeps crashing", nil},
	doctor.AbandonedLeases: {"{consumer} left an outside effect unfinished", toConsumer},
}

func toTopic(f doctor.Finding) (link, text string) {
	if f.Topic == "" {
		return "#topics", "Show the topics"
	}
	return "#" + rowID("topic", f.Database, f.Topic), "Show the topic"
}

func toConsumer(f doctor.Finding) (link, text string) {
	return "#" + rowID("consumer", f.Database, f.Consumer), "Show the consumer"
}

func toLetters(f doctor.Finding) (link, text string) {
	return consumerLink("dead", f.Consumer), "Open its dead letters"
}

func toWaiting(f doctor.Finding) (link, text string) {
	return consumerLink("waiting", f.Consumer), "Open its waiting messages"
}

func consumerLink(page string, consumer display.Text) string {
	return link(page, url.Values{"consumer": {shown(string(consumer))}})
}

func parkedLink(topic display.Text) string {
	query := url.Values{"source": {"outbox"}}
	if topic != "" {
		query.Set("topic", topic.String())
	}
	return link("dead", query)
}

// rowID makes any name fit for an id and a fragment.
func rowID(table string, database, name display.Text) string {
	return fmt.Sprintf("%s-%x-%x", table, string(database), string(name))
}

func (c *Console) problemOf(f doctor.Finding, all []*doctor.Vitals) problem {
	p := problem{Finding: f, Headline: "The " + f.Check + " check found a fault"}
	if i := slices.IndexFunc(all, func(v *doctor.Vitals) bool { return v.Label == string(f.Database) }); i >= 0 {
		p.Age = all[i].Age(f.Since)
	}
	words, known := wording[f.Kind]
	if !known {
		if f.Unchecked {
			p.Headline = "The " + f.Check + " check could not run"
		}
		return p
	}
	topic := "messages"
	if f.Topic != "" {
		topic = f.Topic.String()
	}
	p.Headline = strings.NewReplacer("{consumer}", f.Consumer.String(), "{topic}", topic).Replace(words.headline)
	if words.leadsTo != nil {
		p.Link, p.LinkText = words.leadsTo(f)
	}
	// A trace covers every database, but the lists and the buttons reach only the console's own.
	switch own := f.Database == ""; {
	case f.BizID != "":
		p.Link, p.LinkText = traceLink(f.BizID), "Trace "+f.BizID.Summary(40)
	case own:
		p.Resume = f.Kind == doctor.Paused && c.cfg.AllowChanges
	case f.Topic != "" && p.Link != "":
		p.Link, p.LinkText = toTopic(f)
	case p.Link != "" && p.Link[0] != '#':
		p.Link, p.LinkText = toConsumer(f)
	}
	return p
}

func (c *Console) verdictOf(report doctor.Report, all []*doctor.Vitals) (v verdict) {
	for _, f := range report.Findings {
		switch {
		case f.Level == doctor.Fail || f.Kind != doctor.Other:
			v.Problems = append(v.Problems, c.problemOf(f, all))
		case f.Unchecked:
			v.Unchecked = append(v.Unchecked, c.problemOf(f, all))
		default:
			v.Rest = append(v.Rest, f)
		}
	}
	// Faults come before warnings. Within each, doctor's order follows a message, so a cause tends to precede its effects.
	// Dead letters come last, because old ones would hide what is going wrong now.
	rank := func(p problem) int {
		if p.Kind == doctor.DeadLetters {
			return 2
		}
		return map[doctor.Level]int{doctor.Fail: 0, doctor.Warn: 1}[p.Level]
	}
	slices.SortStableFunc(v.Problems, func(a, b problem) int { return cmp.Compare(rank(a), rank(b)) })
	switch {
	case len(v.Problems) > 0:
		first := v.Problems[0]
		v.Tone, v.Headline = string(first.Level), first.Headline
		if first.Database != "" {
			v.Headline += " (" + first.Database.String() + ")"
		}
		if more := int64(len(v.Problems) - 1); more > 0 {
			v.Headline += ", and " + display.Count(more, "more problem")
		}
	case len(v.Unchecked) > 0:
		v.Tone, v.Headline = "unsure", "No problem found, but not everything could be checked"
	default:
		v.Tone, v.Headline = "good", "All is well"
	}
	return v
}
