package tool

import (
	"reflect"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/redact"
)

// textField is a struct field that can hold text.
type textField struct {
	index int
	how   string // its redact tag
}

// textFields caches a []textField for each struct type.
var textFields sync.Map

func textFieldsOf(t reflect.Type) []textField {
	if cached, ok := textFields.Load(t); ok {
		return cached.([]textField)
	}
	var fields []textField
	for i := range t.NumField() {
		sf := t.Field(i)
		kind := typeOf(deref(sf.Type))
		if (sf.IsExported() || sf.Anonymous) && sf.Tag.Get("json") != "-" && kind != Integer && kind != Number && kind != Boolean && kind != Time {
			fields = append(fields, textField{i, sf.Tag.Get("redact")})
		}
	}
	textFields.Store(t, fields)
	return fields
}

// redactValue hides the secrets in every string under v, and spells out bytes
// that JSON cannot carry. It writes only where something changes.
func redactValue(r *redact.Redactor, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		redactValue(r, v.Elem())
	case reflect.String:
		s := r.String(v.String())
		if v.Type() != reflect.TypeFor[Path]() {
			s = clean(nil, s)
		}
		if s != v.String() {
			v.SetString(s)
		}
	case reflect.Struct:
		for _, f := range textFieldsOf(v.Type()) {
			switch field := v.Field(f.index); f.how {
			case "done":
				redactValue(nil, field)
			case "argv":
				field.Set(reflect.ValueOf(r.Argv(field.Interface().([]string))))
				redactValue(nil, field)
			default:
				redactValue(r, field)
			}
		}
	case reflect.Slice, reflect.Array:
		if v.Type() == reflect.TypeFor[jsontext.Value]() && r != nil && v.Len() > 0 {
			v.SetBytes(redactJSON(r, v.Bytes()))
		}
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for i := range v.Len() {
				redactValue(r, v.Index(i))
			}
		}
	case reflect.Map:
		redactMap(r, v)
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(redacted(r, v.Elem()))
		}
	default:
	}
}

// redactMap also treats a key as its value's name, as in an environment.
func redactMap(r *redact.Redactor, m reflect.Value) {
	if m.Len() == 0 {
		return
	}
	out := reflect.MakeMapWithSize(m.Type(), m.Len())
	for key, value := range m.Seq2() {
		value = redacted(r, value)
		if key.Kind() == reflect.String {
			redactNamed(r, key.String(), value)
		}
		out.SetMapIndex(redacted(r, key), value)
	}
	m.Set(out)
}

// redactNamed hides a text, or each of a list, if its name says that it is a secret.
func redactNamed(r *redact.Redactor, name string, v reflect.Value) {
	switch {
	case v.Kind() == reflect.String:
		if hidden := r.Named(name, v.String()); hidden != v.String() {
			v.SetString(hidden)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.String:
		for i := range v.Len() {
			redactNamed(r, name, v.Index(i))
		}
	}
}

// redacted returns a redacted copy of a value that cannot be set.
func redacted(r *redact.Redactor, v reflect.Value) reflect.Value {
	out := reflect.New(v.Type()).Elem()
	out.Set(v)
	redactValue(r, out)
	return out
}

// redactJSON redacts JSON of unknown shape. A member's name speaks for its
// value, and a list of strings is read as a command line.
func redactJSON(r *redact.Redactor, value jsontext.Value) jsontext.Value {
	return redactMember(r, "", value)
}

func redactMember(r *redact.Redactor, name string, value jsontext.Value) jsontext.Value {
	if text, plain := plainString(value); plain {
		return quote(r.Named(name, text))
	}
	var (
		text    string
		words   []string
		list    []jsontext.Value
		members map[string]jsontext.Value
		out     any
	)
	switch kind := value.Kind(); {
	case kind == '"' && json.Unmarshal(value, &text) == nil:
		return quote(r.Named(name, text))
	case kind == '[' && json.Unmarshal(value, &words) == nil:
		out = r.Argv(words)
		redactNamed(r, name, reflect.ValueOf(out))
	case kind == '[' && json.Unmarshal(value, &list) == nil:
		for i := range list {
			list[i] = redactMember(r, name, list[i])
		}
		out = list
	case kind == '{' && json.Unmarshal(value, &members) == nil:
		for key, member := range members {
			members[key] = redactMember(r, key, member)
		}
		out = members
	case kind == '"', kind == '[', kind == '{':
		return quote(clean(r, string(value))) // not valid JSON, so only text
	default:
		return value
	}
	data, _ := json.Marshal(out, json.Deterministic(true)) // it was decoded from valid JSON
	return data
}

// clean redacts s and writes its invalid UTF-8 as \xNN.
func clean(r *redact.Redactor, s string) string {
	if s = r.String(s); utf8.ValidString(s) {
		return s
	}
	return escapeInvalid(s)
}
