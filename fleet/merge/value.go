package merge

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A value is JSON that is known to be valid and compact, so it can be walked
// and spliced without being decoded. Its parts are slices of the same array.
type value []byte

func (v value) isObject() bool { return len(v) > 0 && v[0] == '{' }
func (v value) isArray() bool  { return len(v) > 0 && v[0] == '[' }
func (v value) isString() bool { return len(v) > 0 && v[0] == '"' }

// parts yields an object's members, each with its name as it is written between
// the quotes, or an array's elements, with no name.
func (v value) parts() iter.Seq2[[]byte, value] {
	return func(yield func([]byte, value) bool) {
		if !v.isObject() && !v.isArray() {
			return
		}
		for at := 1; at < len(v)-1; at++ {
			var name []byte
			if v.isObject() {
				end := stringEnd(v, at)
				name, at = v[at+1:end-1], end+1
			}
			end, _ := valueEnd(v, at)
			if !yield(name, v[at:end]) {
				return
			}
			at = end
		}
	}
}

// member returns the named member of an object, or nil.
func (v value) member(name string) value {
	for n, part := range v.parts() {
		if string(n) == name {
			return part
		}
	}
	return nil
}

// offset says where in v one of its parts begins.
func (v value) offset(part value) int { return cap(v) - cap(part) }

// text decodes a string. Any other value gives its JSON.
func (v value) text() string {
	if text, err := jsontext.AppendUnquote(nil, v); err == nil {
		return string(text)
	}
	return string(v)
}

// valueEnd finds the end of the value that starts at v[at], and how deeply it nests.
func valueEnd(v value, at int) (end, deepest int) {
	for depth := 0; ; at++ {
		switch v[at] {
		case '"':
			if at = stringEnd(v, at) - 1; depth == 0 {
				return at + 1, 0
			}
		case '{', '[':
			depth++
			deepest = max(deepest, depth)
		case '}', ']':
			if depth == 0 {
				return at, 0
			}
			if depth--; depth == 0 {
				return at + 1, deepest
			}
		case ',':
			if depth == 0 {
				return at, 0
			}
		}
	}
}

func stringEnd(v value, at int) int {
	for {
		at += 1 + bytes.IndexByte(v[at+1:], '"')
		escapes := 0
		for v[at-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return at + 1
		}
	}
}

// An object or array under construction is a value that lacks its closing bracket.

// next makes room for another part in an open array, or in an open object under name.
func (v value) next(name []byte) value {
	if last := v[len(v)-1]; last != '{' && last != '[' {
		v = append(v, ',')
	}
	if name == nil {
		return v
	}
	return append(append(append(v, '"'), name...), '"', ':')
}

// with adds a member to an open object.
func (v value) with(name string, part value) value {
	return append(v.next([]byte(name)), part...)
}

// withAll adds the members of object to an open object.
func (v value) withAll(object value) value {
	if len(object) <= len("{}") {
		return v
	}
	return append(v.next(nil), object[1:len(object)-1]...)
}

// closer returns the bracket that ends an object or an array.
func (v value) closer() byte { return v[0] + ('}' - '{') }

// encode is for this package's own types, which always have a JSON form.
func encode(v any) value {
	data, _ := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return data
}
