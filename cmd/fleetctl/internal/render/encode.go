package render

import (
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"fleetmcp/cmd/fleetctl/internal/console"
)

func (p *Printer) json(data []byte) error {
	indented := jsontext.Value(data).Clone()
	if err := indented.Indent(jsontext.WithIndent("  ")); err != nil {
		return fmt.Errorf("the answer is not JSON: %w", err)
	}
	if p.Out.Terminal {
		indented = escapeJSON(indented)
	}
	_, err := p.Out.Write(append(indented, '\n'))
	return err
}

// escapeJSON spells out the active characters that JSON leaves raw in a string.
func escapeJSON(data []byte) []byte {
	var safe []byte
	for _, r := range string(data) {
		if r >= ' ' && console.Active(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = append(safe, string(r)...)
		}
	}
	return safe
}

func (p *Printer) yaml(data []byte) error {
	v, err := parse(data)
	if err != nil {
		return err
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(yamlNode(v)); err != nil {
		return err
	}
	_, err = io.WriteString(p.Out, p.Out.Text(text.String()))
	return err
}

func yamlNode(v value) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: v.text}
	switch v.kind {
	case '"':
		node.Tag = "!!str"
		if needsQuotes(v.text) {
			node.Style = yaml.DoubleQuotedStyle
		}
	case '[':
		node.Kind = yaml.SequenceNode
	case '{':
		node.Kind = yaml.MappingNode
	default:
	}
	for i, item := range v.items {
		if v.kind == '{' {
			node.Content = append(node.Content, yamlNode(stringValue(v.names[i])))
		}
		node.Content = append(node.Content, yamlNode(item))
	}
	return node
}

// needsQuotes finds the strings that the library would write in a form which
// some reader takes differently: YAML 1.1's booleans and numbers in base 60,
// the merge key, and blocks that begin with white space.
func needsQuotes(text string) bool {
	switch strings.ToLower(text) {
	case "y", "n", "yes", "no", "on", "off", "<<", "=":
		return true
	}
	return strings.Trim(text, "0123456789:._+-") == "" || strings.TrimLeft(text, " \t\r\n") != text ||
		strings.ContainsAny(text, "\u0085\u2028\u2029")
}
