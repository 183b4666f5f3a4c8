package console

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/oncemill/oncemill/internal/ops/display"
	"github.com/oncemill/oncemill/internal/ops/kept"
)

// action is a change that a person can make to messages, with its words.
type action struct {
	// name is its route, and past the name under which an address carries its result.
	name, past string
	do         kept.Action
	// onWaiting is set if it is for waiting messages, and for no others.
	onWaiting bool
	// final is set if it cannot be undone, and so is confirmed even for one message.
	final bool
	// button, question and result each take a number of messages.
	button, question, result string
	explanation              string
}

func (a *action) label(which string) string { return fmt.Sprintf(a.button, which) }

var (
	replayAction = &action{
		name: "replay", past: "replayed", do: kept.Replay,
		button: "Replay %s", question: "Replay %s?", result: "Replaying %s. Reload to follow.",
		explanation: "A dead letter goes back to its consumer, and stays listed until it has been applied. An outbox row goes back to the relay.",
	}
	discardAction = &action{
		name: "discard", past: "discarded", do: kept.Discard, final: true,
		button: "Discard %s", question: "Discard %s for good?", result: "Discarded %s.",
		explanation: "A discarded message is deleted, and cannot be replayed. Later messages of its key go on without it.",
	}
	applyAction = &action{
		name: "apply", past: "applied", do: kept.ReplayAsNew, final: true,
		button: "Apply %s as new", question: "Apply %s as new?", result: "Applying %s as new. Reload to follow.",
		explanation: "Its handler runs in addition to what was applied under the same id. It gets a key of its own, so it is applied once, however often it is sent or replayed.",
	}
	runAction = &action{
		name: "run", past: "due", do: kept.RunNow, onWaiting: true,
		button: "Run %s now", question: "Run %s now?", result: "Brought %s forward. Reload to follow.",
		explanation: "Their consumer must be running, and a try that fails uses an attempt. A message that is behind another of its key keeps its turn.",
	}
	parkAction = &action{
		name: "park", past: "parked", do: kept.ParkWaiting, onWaiting: true, final: true,
		button: "Park %s", question: "Park %s?", result: "Parked %s. See the dead letters.",
		explanation: "A parked message becomes a dead letter, and is not tried again until someone replays it. Later messages of its key go ahead of it.",
	}
	actions = []*action{replayAction, discardAction, applyAction, runAction, parkAction}
)

func parseAction(name string) (*action, error) {
	for _, a := range actions {
		if a.name == name {
			return a, nil
		}
	}
	return nil, badRequest(fmt.Errorf("%.40q is no action", name))
}

// scope returns the messages that a query asks this action for.
func (a *action) scope(query url.Values) (scope, error) {
	if a.onWaiting {
		query.Set("source", "waiting")
	}
	s, err := parseScope(query)
	if err == nil && s.isWaiting() != a.onWaiting {
		err = badRequest(fmt.Errorf("%s is not for waiting messages", a.name))
	}
	if err == nil {
		err = a.check(s.Refs)
	}
	return s, err
}

// notice words the result that a change put in the address. It takes only numbers
// from there, so a link cannot make the page say anything else.
func notice(query url.Values) string {
	var sentences []string
	add := func(name, sentence string) {
		if n, err := strconv.ParseInt(query.Get(name), 10, 64); err == nil && n > 0 && n <= pageSize {
			sentences = append(sentences, fmt.Sprintf(sentence, display.Count(n, "message")))
		}
	}
	for _, a := range actions {
		add(a.past, a.result)
	}
	add("gone", "Skipped %s no longer there.")
	add("skipped", "Passed over %s: running already, behind another, or held by a dead letter.")
	if query.Has("unticked") {
		sentences = append(sentences, "No message was ticked, so nothing was changed. Tick some, or use the buttons of a group.")
	}
	return strings.Join(sentences, " ")
}
