package render

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A value is JSON of a shape known only at run time, with its members in the
// server's order. The zero value is an absent one.
type value struct {
	kind  jsontext.Kind
	text  string   // of a string, number or boolean
	names []string // of an object's items
	items []value  // of an object or an array
}

func parse(data []byte) (value, error) {
	v, err := decode(jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
	if err != nil {
		return v, fmt.Errorf("the answer is not JSON: %w", err)
	}
	return v, nil
}

// valueOf parses a part of an answer that has been checked as a whole.
func valueOf(data []byte) value {
	v, _ := parse(data)
	return v
}

func decode(dec *jsontext.Decoder) (value, error) {
	token, err := dec.ReadToken()
	if err != nil {
		return value{}, err
	}
	v := value{kind: token.Kind()}
	if !v.nested() {
		v.text = token.String()
		return v, nil
	}
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		if v.kind == '{' {
			if token, err = dec.ReadToken(); err != nil {
				return v, err
			}
			v.names = append(v.names, token.String())
		}
		item, err := decode(dec)
		if err != nil {
			return v, err
		}
		v.items = append(v.items, item)
	}
	_, err = dec.ReadToken()
	return v, err
}

func stringValue(text string) value { return value{kind: '"', text: text} }

func (v value) nested() bool { return v.kind == '{' || v.kind == '[' }

func (v value) present() bool { return v.kind != 0 && v.kind != 'n' }

func (v value) empty() bool { return !v.present() || v.text == "" && len(v.items) == 0 }

// blank reports whether the value holds nothing but empty ones.
func (v value) blank() bool {
	return v.empty() || v.nested() && !slices.ContainsFunc(v.items, func(item value) bool { return !item.blank() })
}

func (v value) isTrue() bool { return v.kind == 't' }

func (v value) get(name string) value {
	if i := slices.Index(v.names, name); i >= 0 {
		return v.items[i]
	}
	return value{}
}

// without returns an object less some of its members.
func (v value) without(names ...string) value {
	rest := value{kind: '{'}
	for i, name := range v.names {
		if !slices.Contains(names, name) {
			rest = rest.with(name, v.items[i])
		}
	}
	return rest
}

// with returns an object with one more member.
func (v value) with(name string, item value) value {
	return value{kind: '{', names: append(slices.Clip(v.names), name), items: append(slices.Clip(v.items), item)}
}

// isSpread reports whether the value stands for those of several hosts: see merge.Spread.
func (v value) isSpread() bool {
	return v.get("min").present() && v.get("max").present() || v.get("distinct").present() && v.get("examples").present()
}

// isRows reports whether the value is a list of objects.
func (v value) isRows() bool { return v.kind == '[' && len(v.items) > 0 && v.items[0].kind == '{' }
