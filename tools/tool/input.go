package tool

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/redact"
)

const (
	argHost  = "host"
	argRunAs = "run_as"
)

// Input is one call's arguments, decoded and valid.
type Input struct {
	Tool *Tool
	// Raw is the arguments as they were sent. Each hop decodes them for itself.
	Raw []byte
	// Host and RunAs are the arguments that every host tool takes.
	Host, RunAs string
	// Args points to the tool's argument struct.
	Args    any
	Effect  Effect
	Targets Targets
	Timeout time.Duration
	// Query is the list arguments of a tool that embeds ListArgs, else nil.
	Query *Query

	given []argument
}

type argument struct {
	field *Field
	value jsontext.Value
}

// Decode validates a call's arguments, a JSON object or nothing.
func (t *Tool) Decode(raw []byte) (*Input, error) {
	var members map[string]jsontext.Value
	if len(raw) > 0 {
		if err := json.Unmarshal(raw, &members); err != nil {
			return nil, Invalid("invalid_arguments", "the arguments of %s must be one JSON object with no name twice", t.Name)
		}
	}
	in := &Input{Tool: t, Raw: raw}
	if !t.Fleet {
		if err := cmp.Or(takeString(members, argHost, &in.Host), takeString(members, argRunAs, &in.RunAs)); err != nil {
			return nil, err
		}
		// An empty selector is never "the default host": it is usually an unset variable.
		if in.Host == "" && hasEmptyHost(raw) {
			return nil, Invalid("invalid_host", "host is empty: name a host or a selector, or leave it out")
		}
	}

	d := t.Describe()
	for name := range members {
		if f := d.Args.Find(name); f == nil || f.Name != name {
			known := d.Args.Names()
			if !t.Fleet {
				known = append(known, argHost, argRunAs)
			}
			return nil, Invalid("unknown_argument", "%s has no argument %.80q%s", t.Name, name, Suggest(name, known))
		}
	}
	args := reflect.New(t.args)
	for i := range d.Args {
		f := &d.Args[i]
		value := members[f.Name]
		switch {
		case value != nil && value.Kind() != 'n':
			in.given = append(in.given, argument{f, value})
		case f.Required:
			return nil, Invalid("missing_argument", "%s needs the argument %s", t.Name, f.Name)
		case f.Default == "":
			continue
		default:
			value = f.defaultValue()
		}
		if err := f.decode(value, args.Elem().FieldByIndex(f.index)); err != nil {
			return nil, err
		}
	}

	in.Args = args.Interface()
	if v, ok := in.Args.(interface{ Validate() error }); ok {
		if err := v.Validate(); err != nil {
			return nil, asInvalid(err, "invalid_arguments", "")
		}
	}
	if list, ok := in.Args.(interface{ listArgs() ListArgs }); ok {
		var err error
		if in.Query, err = NewQuery(d, list.listArgs()); err != nil {
			return nil, err
		}
	}
	t.inspect(in)
	return in, nil
}

// takeString moves one of the arguments that every host tool has out of members.
func takeString(members map[string]jsontext.Value, name string, into *string) error {
	value, plain := members[name], false
	delete(members, name)
	if *into, plain = plainString(value); plain || value == nil {
		return nil
	}
	return (&Field{Name: name, Type: String}).decode(value, reflect.ValueOf(into).Elem())
}

// plainString returns a string of valid JSON that has no escapes, as most have.
func plainString(value jsontext.Value) (string, bool) {
	if len(value) < 2 || value[0] != '"' || bytes.IndexByte(value, '\\') >= 0 {
		return "", false
	}
	return string(value[1 : len(value)-1]), true
}

func hasEmptyHost(raw []byte) bool {
	var args struct {
		Host *string `json:"host"`
	}
	return bytes.Contains(raw, []byte(`""`)) && json.Unmarshal(raw, &args) == nil && args.Host != nil
}

func (f *Field) decode(value jsontext.Value, into reflect.Value) error {
	if f.decodePlain(value, into) {
		return f.matchEnum(into)
	}
	code := "invalid_" + f.Name
	err := json.Unmarshal(f.coerce(value), into.Addr().Interface(), json.RejectUnknownMembers(true))
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok && errors.Is(err, json.ErrUnknownName) {
		return Invalid(code, "%s has no member %.40q", f.Name, semantic.JSONPointer.LastToken())
	} else if ok && semantic.Err != nil && f.Type != Integer && f.Type != Number {
		return asInvalid(semantic.Err, code, f.Name+": ")
	}
	if err != nil {
		return Invalid(code, "%s must be %s, not %.60s", f.Name, f.wanted(), value)
	}
	into = reflect.Indirect(into)
	if n, ok := number(into); ok && (f.Min != nil && n < *f.Min || f.Max != nil && n > *f.Max) {
		return Invalid(code, "%s must be %s, not %.60s", f.Name, f.wanted(), value)
	}
	return f.matchEnum(into)
}

// decodePlain is the short way for the commonest argument, a sound string. Every hop takes it.
func (f *Field) decodePlain(value jsontext.Value, into reflect.Value) bool {
	text, plain := plainString(value)
	if !plain || f.Type != String || into.Kind() != reflect.String {
		return false
	}
	if self, ok := into.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return self.UnmarshalText([]byte(text)) == nil
	}
	into.SetString(text)
	return true
}

// matchEnum gives v, or each of its elements, the declared spelling.
func (f *Field) matchEnum(v reflect.Value) error {
	if f.Enum == nil {
		return nil
	}
	if v.Kind() == reflect.Slice {
		for i := range v.Len() {
			if err := f.matchEnum(v.Index(i)); err != nil {
				return err
			}
		}
	}
	if v.Kind() != reflect.String {
		return nil
	}
	i := slices.IndexFunc(f.Enum, func(allowed string) bool { return strings.EqualFold(allowed, v.String()) })
	if i < 0 {
		return Invalid("invalid_"+f.Name, "%s must be one of %s, not %.60q", f.Name, strings.Join(f.Enum, ", "), v.String())
	}
	v.SetString(f.Enum[i])
	return nil
}

// coerce mends what clients commonly send: "50" or 50.0 for 50, 3 for "3", a list
// or an object inside a string, and "a,b" for a list of names.
func (f *Field) coerce(value jsontext.Value) jsontext.Value {
	textual := f.Type == String || f.Type == Time
	var s string
	switch {
	case textual && value.Kind() == '0':
		return quote(string(value))
	case f.Type == Integer && value.Kind() == '0':
		return bytes.TrimSuffix(value, []byte(".0"))
	case textual, value.Kind() != '"', json.Unmarshal(value, &s) != nil:
		return value
	case f.Type == Array && !strings.HasPrefix(strings.TrimSpace(s), "["):
		if f.Name == "argv" || f.Name == "validate" {
			return value // a command line is never split by guessing
		}
		list, _ := json.Marshal(strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' }))
		return list
	case strings.TrimSpace(s) == "null":
		return value
	}
	return jsontext.Value(s)
}

func (f *Field) wanted() string {
	text := map[Type]string{
		String: "a string", Integer: "a whole number", Number: "a number", Boolean: "true or false",
		Time: "an RFC 3339 time", Array: "a list of " + string(f.Elem) + "s", Object: "an object", Map: "an object", Any: "JSON",
	}[f.Type]
	if f.Min != nil {
		text += fmt.Sprintf(" from %.0f", *f.Min)
	}
	if f.Max != nil {
		text += fmt.Sprintf(" up to %.0f", *f.Max)
	}
	return text
}

func number(v reflect.Value) (float64, bool) {
	switch {
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	case v.CanFloat():
		return v.Float(), true
	}
	return 0, false
}

// Audit returns the given arguments as a JSON object that is safe to log:
// contents are reduced to size, lines and hash, and secrets are hidden.
func (in *Input) Audit(r *redact.Redactor) jsontext.Value {
	out := []byte{'{'}
	for i, arg := range in.given {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(out, quote(arg.field.Name)...), ':')
		out = append(out, arg.audit(r)...)
	}
	return append(out, '}')
}

func (a argument) audit(r *redact.Redactor) jsontext.Value {
	value := a.field.coerce(a.value)
	if !a.field.digest {
		return redactJSON(r, value)
	}
	var text string
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	lines := strings.Count(text, "\n")
	if text != "" && !strings.HasSuffix(text, "\n") {
		lines++
	}
	return fmt.Appendf(nil, `{"bytes":%d,"lines":%d,"sha256":"%x"}`, len(text), lines, sha256.Sum256([]byte(text)))
}
