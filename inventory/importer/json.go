package importer

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"
)

// readJSON reads what ansible-inventory --list prints, which has the form of a
// YAML inventory but for its lists and its _meta.
func (a *ansible) readJSON(data []byte) error {
	if err := json.Unmarshal(data, new(jsontext.Value)); err != nil {
		return jsonError(data, err)
	}
	tree := jsonTree{decoder: jsontext.NewDecoder(bytes.NewBuffer(data)), data: data, line: 1}
	return a.readGroups(tree.node())
}

// A jsonTree reads valid JSON as YAML's nodes. YAML's own parser lacks some of JSON's escapes.
type jsonTree struct {
	decoder *jsontext.Decoder
	data    []byte
	offset  int64
	line    int // at offset
}

func (t *jsonTree) node() *yaml.Node {
	token, _ := t.decoder.ReadToken()
	end := t.decoder.InputOffset()
	t.line, t.offset = t.line+bytes.Count(t.data[t.offset:end], []byte("\n")), end
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: t.line}
	switch token.Kind() {
	case '{':
		n.Kind = yaml.MappingNode
	case '[':
		n.Kind = yaml.SequenceNode
	case 'n':
		n.Tag = "!!null"
		return n
	default:
		n.Value = token.String()
		return n
	}
	for next := t.decoder.PeekKind(); next != '}' && next != ']'; next = t.decoder.PeekKind() {
		n.Content = append(n.Content, t.node())
	}
	_, _ = t.decoder.ReadToken()
	return n
}

func jsonError(data []byte, err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		before := data[:min(int(syntax.ByteOffset), len(data))]
		return errorAt(1+bytes.Count(before, []byte("\n")), "it is not valid JSON: %w", syntax.Err)
	}
	return fmt.Errorf("it is not valid JSON: %w", err)
}
