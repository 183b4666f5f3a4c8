package configfile

// This file reads the sections whose keys are the user's own: the names of brokers, and the topics of routes.

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/oncemill/oncemill/internal/wire"
)

// DefaultBroker is the name of the broker that the broker section describes.
const DefaultBroker = "default"

// routesVariable holds pairs such as orders=kafka, between commas. A variable for each topic could not spell every topic.
const routesVariable = "ONCEMILL_ROUTES"

// isBrokerName leaves the error to its caller, because that of wire quotes the name, which may be a misplaced URL.
func isBrokerName(name string) bool { return wire.CheckBrokerName(name) == nil }

// NamedBroker is one broker's settings, in rising precedence.
type NamedBroker struct {
	Name string
	// Origin is where the name first appears.
	Origin   string
	Settings []Setting
}

// BrokerVariable returns the variable of a named broker's setting.
func BrokerVariable(name, setting string) string {
	return strings.ToUpper("ONCEMILL_BROKERS_" + inVariable(name) + "_" + setting)
}

func inVariable(name string) string { return strings.ReplaceAll(name, "-", "_") }

// LoadBrokers returns the brokers of the brokers section and its variables, and [DefaultBroker]
// if the broker section or its variables have any setting.
//
// If the file names brokers, the variables may name no other, so that a misspelt
// one is an error. Otherwise each ONCEMILL_BROKERS_NAME_URL makes a broker.
func LoadBrokers(path string) (brokers []*NamedBroker, err error) {
	var plain []Setting
	if path != "" {
		data, err := readFile(path)
		if err != nil {
			return nil, err
		}
		if plain, err = parse(path, data, Broker); err != nil {
			return nil, err
		}
		if brokers, err = parseBrokers(path, data); err != nil {
			return nil, err
		}
	}
	variables := fromEnvironment(Brokers)
	if len(brokers) == 0 {
		if brokers, err = brokersWithAURL(variables); err != nil {
			return nil, err
		}
	} else if b := named(brokers, DefaultBroker); b != nil && len(plain) > 0 {
		return nil, fmt.Errorf("%s: the broker section is the broker named %s, so keep only one of the two", b.Origin, DefaultBroker)
	}
	if plain = append(plain, fromEnvironment(Broker)...); len(plain) > 0 {
		if named(brokers, DefaultBroker) == nil {
			brokers = append(brokers, &NamedBroker{Name: DefaultBroker, Origin: plain[0].Origin})
		}
		b := named(brokers, DefaultBroker)
		b.Settings = append(b.Settings, plain...)
	}
	for _, s := range variables {
		if err := addVariable(brokers, s); err != nil {
			return nil, err
		}
	}
	return brokers, nil
}

func named(brokers []*NamedBroker, name string) *NamedBroker {
	for _, b := range brokers {
		if inVariable(b.Name) == inVariable(name) {
			return b
		}
	}
	return nil
}

func parseBrokers(path string, data []byte) (brokers []*NamedBroker, _ error) {
	p := &parser{path: path}
	node, entries, err := p.entries(data, Brokers)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry, own := entries[name], &parser{path: path}
		b := &NamedBroker{Name: name, Origin: p.originOfKey(node, name, &entry)}
		if err := b.checkName(); err != nil {
			return nil, err
		}
		if other := named(brokers, name); other != nil {
			return nil, fmt.Errorf("%s: the brokers %q and %q would have the same variables; rename one", b.Origin, other.Name, name)
		}
		switch kind := target(&entry).Kind; {
		case isNull(&entry): // its settings may all be variables
		case kind != yaml.MappingNode:
			return nil, fmt.Errorf("%s: each key of brokers is a broker's name, and %q must have settings under it, such as url", b.Origin, name)
		default:
			if err := own.flatten(&entry, Quote(name), ""); err != nil {
				return nil, err
			}
		}
		b.Settings, brokers = own.settings, append(brokers, b)
	}
	return brokers, nil
}

func (b *NamedBroker) checkName() error {
	if isBrokerName(b.Name) {
		return nil
	}
	var hint string
	if lower := strings.ToLower(b.Name); isBrokerName(lower) {
		hint = "; did you mean " + lower + "?"
	}
	return fmt.Errorf("%s: a broker's name is 1 to 64 lower-case letters, digits, - and _, and %s is not%s", b.Origin, Quote(b.Name), hint)
}

func brokersWithAURL(variables []Setting) (brokers []*NamedBroker, _ error) {
	for _, s := range variables {
		if name, isURL := strings.CutSuffix(s.Name, "_url"); isURL && !strings.Contains(name, "_options_") {
			b := &NamedBroker{Name: name, Origin: s.Origin}
			if err := b.checkName(); err != nil {
				return nil, err
			}
			brokers = append(brokers, b)
		}
	}
	return brokers, nil
}

// addVariable gives a variable to the broker with the longest name that begins it, so
// KAFKA_NEW_URL belongs to kafka-new and not to kafka.
func addVariable(brokers []*NamedBroker, s Setting) error {
	var owner *NamedBroker
	var names []string
	for _, b := range brokers {
		names = append(names, b.Name)
		if strings.HasPrefix(s.Name, inVariable(b.Name)+"_") && (owner == nil || len(b.Name) > len(owner.Name)) {
			owner = b
		}
	}
	if owner == nil {
		first, _, _ := strings.Cut(s.Name, "_")
		return fmt.Errorf("%s: it names no broker of the file's brokers section, or without that section none that has a variable %s%s",
			s.Origin, BrokerVariable("name", "url"), Suggest(first, names))
	}
	s.Name = s.Name[len(owner.Name)+1:]
	owner.Settings = append(owner.Settings, s)
	return nil
}

// LoadRoutes returns the routes, in rising precedence. Each Name is a topic as it was typed, or *,
// and each Value a broker's name.
func LoadRoutes(path string) (routes []Setting, _ error) {
	if path != "" {
		data, err := readFile(path)
		if err != nil {
			return nil, err
		}
		if routes, err = parseRoutes(path, data); err != nil {
			return nil, err
		}
	}
	seen := map[string]bool{}
	for pair := range strings.SplitSeq(os.Getenv(routesVariable), ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		topic, broker, found := strings.Cut(pair, "=")
		route := Setting{Name: strings.TrimSpace(topic), Value: strings.TrimSpace(broker), Origin: routesVariable}
		switch {
		case !found:
			return nil, fmt.Errorf("%s: want TOPIC=BROKER pairs between commas, such as orders=kafka,*=default", routesVariable)
		case seen[route.Name]:
			return nil, fmt.Errorf("%s: %s is set twice", routesVariable, Quote(route.Name))
		}
		if err := checkRoute(route); err != nil {
			return nil, err
		}
		seen[route.Name], routes = true, append(routes, route)
	}
	return routes, nil
}

func parseRoutes(path string, data []byte) ([]Setting, error) {
	p := &parser{path: path}
	_, entries, err := p.entries(data, Routes)
	if err != nil {
		return nil, err
	}
	for _, topic := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[topic]
		if err := p.add(topic, &entry); err != nil {
			return nil, err
		}
		if err := checkRoute(p.settings[len(p.settings)-1]); err != nil {
			return nil, err
		}
	}
	return p.settings, nil
}

// checkRoute refuses a route that would match no topic, and so send its messages to another broker in silence.
func checkRoute(route Setting) error {
	var problem string
	switch topic := route.Name; {
	case topic == "":
		problem = "has no topic"
	case topic != "*" && strings.Contains(topic, "*"):
		problem = `is a pattern; name each topic in full, or write "*" in plain quotes for all the others`
	case strings.TrimSpace(topic) != topic || strings.ContainsFunc(topic, func(r rune) bool { return !unicode.IsPrint(r) }):
		problem = "has a space at one end, or an invisible character"
	case strings.ContainsAny(topic, "“”‘’"):
		problem = "has curly quotes; use plain ones"
	case strings.Contains(topic, ", "):
		problem = "lists several topics; give each a line of its own"
	case route.Value == "":
		problem = "names no broker"
	case !isBrokerName(strings.ToLower(route.Value)):
		problem = "must give one broker's name, such as kafka"
	default:
		return nil
	}
	return fmt.Errorf("%s: the route %s %s", route.Origin, Quote(route.Name), problem)
}

// entries returns a section and its keys, or nothing if it is empty.
func (p *parser) entries(data []byte, section Section) (*yaml.Node, map[string]yaml.Node, error) {
	node, err := p.section(data, section)
	if err != nil || node == nil {
		return nil, nil, err
	}
	entries, err := p.mapping(node, string(section))
	if err != nil {
		return nil, nil, err
	}
	for i, child := range target(node).Content {
		if i%2 == 0 && isNull(child) { // the library has dropped it
			return nil, nil, fmt.Errorf("%s: YAML takes this key for no value; quote it", p.origin(child))
		}
	}
	return node, entries, nil
}

// originOfKey falls back on the value's line for a key that was merged in.
func (p *parser) originOfKey(mapping *yaml.Node, key string, value *yaml.Node) string {
	for i, child := range target(mapping).Content {
		if i%2 == 0 && child.Value == key {
			return p.origin(child)
		}
	}
	return p.origin(value)
}
