package configfile

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

const (
	maxNodes    = 5000
	maxDepth    = 32
	maxKeyBytes = 200
)

// checkSize walks the document with its aliases written out, and stops at the
// first limit. It must come before any decoding: the library compares each key of
// a mapping with every other, and builds an error for each pair that is equal.
func (p *parser) checkSize(node *yaml.Node, depth int) error {
	p.nodes++
	switch {
	case p.nodes > maxNodes:
		return fmt.Errorf("%s: the file has more than %d keys and values, with its aliases written out", p.origin(node), maxNodes)
	case depth > maxDepth:
		return fmt.Errorf("%s: more than %d levels of nesting, or an alias that refers to itself", p.origin(node), maxDepth)
	}
	node = target(node)
	keyLines := map[string]int{}
	for i, child := range node.Content {
		if key := target(child); node.Kind == yaml.MappingNode && i%2 == 0 {
			switch first, repeated := keyLines[key.Value]; {
			case key.Kind != yaml.ScalarNode:
				return fmt.Errorf("%s: a key must be plain text; quote a value that starts with {", p.origin(child))
			case len(key.Value) > maxKeyBytes:
				return fmt.Errorf("%s: a key is over %d bytes", p.origin(child), maxKeyBytes)
			case repeated:
				return fmt.Errorf("%s: %s is set twice, first on line %d", p.origin(child), Quote(key.Value), first)
			}
			keyLines[key.Value] = child.Line
		}
		if err := p.checkSize(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
