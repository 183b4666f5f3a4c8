package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxSettings = 1000

// parser flattens one section. It works on nodes so that each value stays the
// text that was typed: a password of 0123 or "no" is not a number or a boolean.
type parser struct {
	path     string
	settings []Setting
	// nodes counts what checkSize has visited.
	nodes int
}

func parse(path string, data []byte, section Section) ([]Setting, error) {
	p := &parser{path: path}
	node, err := p.section(data, section)
	if err != nil || node == nil {
		return nil, err
	}
	if err := p.flatten(node, string(section), ""); err != nil {
		return nil, err
	}
	return p.settings, nil
}

// section checks the whole file, and returns one section of it, or nil if that is empty.
func (p *parser) section(data []byte, section Section) (*yaml.Node, error) {
	root, err := p.document(data)
	if err != nil {
		return nil, err
	}
	// A failed export leaves such a file, and the defaults keep nothing.
	if root == nil {
		return nil, fmt.Errorf("%s holds no settings", p.path)
	}
	if err := p.checkSize(root, 0); err != nil {
		return nil, err
	}
	sections, err := p.mapping(root, "the file")
	if err != nil {
		return nil, err
	}
	known := []string{string(Broker), string(Brokers), string(Routes), string(Database), string(SentLog), string(App)}
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		// As in Compose files, x- keys are a place for anchors.
		if !slices.Contains(known, name) && !strings.HasPrefix(name, "x-") {
			value := sections[name]
			return nil, fmt.Errorf("%s: unknown section %s: the sections are %s%s",
				p.originOfKey(root, name, &value), Quote(name), strings.Join(known, ", "), Suggest(name, known))
		}
	}
	node, found := sections[string(section)]
	if !found || isNull(&node) {
		return nil, nil
	}
	return &node, nil
}

// document returns the one document that is not empty, or nil.
func (p *parser) document(data []byte) (root *yaml.Node, _ error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return root, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w%s", p.syntaxError(err), likelyCause(data))
		}
		switch {
		case len(doc.Content) == 0 || isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s: a second YAML document starts here; want one", p.origin(&doc))
		default:
			root = doc.Content[0]
		}
	}
}

// mapping leaves merge keys to the library.
func (p *parser) mapping(node *yaml.Node, what string) (map[string]yaml.Node, error) {
	if target(node).Kind != yaml.MappingNode {
		return nil, fmt.Errorf("%s: %s must hold lines of the form \"name: value\"", p.origin(node), what)
	}
	var entries map[string]yaml.Node
	if err := node.Decode(&entries); err != nil {
		return nil, p.syntaxError(err)
	}
	return entries, nil
}

// flatten goes one level down at most.
func (p *parser) flatten(node *yaml.Node, what, prefix string) error {
	entries, err := p.mapping(node, what)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[key]
		if prefix == "" && target(&entry).Kind == yaml.MappingNode {
			err = p.flatten(&entry, Quote(key), key+"_")
		} else {
			err = p.add(prefix+key, &entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) add(name string, node *yaml.Node) error {
	value, origin := target(node), p.origin(node)
	switch {
	case value.Kind != yaml.ScalarNode:
		return fmt.Errorf("%s: %s must be a single value; quote one that starts with [ or {", origin, Quote(name))
	case value.Style&yaml.TaggedStyle != 0 && value.Tag != "!!str", value.Anchor != "" && value.Value == "":
		return fmt.Errorf("%s: %s starts with ! or &, which YAML does not take as text; quote it", origin, Quote(name))
	case slices.ContainsFunc(p.settings, func(s Setting) bool { return s.Name == name }):
		return fmt.Errorf("%s: %s is set twice", origin, Quote(name))
	case len(p.settings) == maxSettings:
		return fmt.Errorf("%s: more than %d settings", origin, maxSettings)
	case isNull(value):
		p.settings = append(p.settings, Setting{Name: name, Origin: origin})
	default:
		p.settings = append(p.settings, Setting{Name: name, Value: value.Value, Origin: origin})
	}
	return nil
}

func (p *parser) origin(node *yaml.Node) string { return fmt.Sprintf("%s:%d", p.path, node.Line) }

var (
	anchorError = regexp.MustCompile(`anchor '.*'`)
	quotedValue = regexp.MustCompile("(?s)`.*`")
)

// syntaxError is the library's error without the values that it quotes.
func (p *parser) syntaxError(err error) error {
	text := strings.TrimPrefix(strings.TrimPrefix(err.Error(), "yaml: "), "unmarshal errors:\n  ")
	text, _, _ = strings.Cut(text, "\n")
	if anchorError.MatchString(text) {
		text = "an alias has no anchor, or refers to itself; quote a value that starts with *"
	}
	text = quotedValue.ReplaceAllString(text, "value")
	return fmt.Errorf("%s: %s", p.path, text)
}

// pasteMistakes are what editors and web pages leave in a file. The library's
// errors for them point at another line, or say nothing of the cause.
var pasteMistakes = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile(`^ *\t\s*\S`), "is indented with a tab: use spaces"},
	{regexp.MustCompile(`(^ *|:)\x{a0}`), "has a no-break space: use a plain one"},
	{regexp.MustCompile(`^[^#]*(^|[\s{,])\* *:`), `has a bare *: write "*" in quotes`},
}

func likelyCause(data []byte) string {
	for i, line := range bytes.Split(data, []byte("\n")) {
		for _, mistake := range pasteMistakes {
			if mistake.pattern.Match(line) {
				return fmt.Sprintf(" (line %d %s)", i+1, mistake.advice)
			}
		}
	}
	return ""
}

func target(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return target(node).ShortTag() == "!!null" }
