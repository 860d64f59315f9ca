// Package tomlfile reads configuration strictly: a key that nothing reads is an
// error, which gives the file, the line and the nearest valid key.
package tomlfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"fleetmcp/inventory/nearest"
)

// Load decodes the file at path into v, a pointer to a struct with toml tags.
// The error for a missing file matches fs.ErrNotExist.
func Load(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return Decode(path, data, v)
}

// Decode is Load for data that is already in memory; errors call it name.
func Decode(name string, data []byte, v any) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(v)
	if err == nil {
		return nil
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := &unknown.Errors[0]
		line, _ := first.Position()
		return fmt.Errorf("%s:%d: %s", name, line, explainUnknown(reflect.TypeOf(v), first.Key()))
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fmt.Errorf("%s: %s", name, cause)
	}
	if key := located.Key(); len(key) > 0 {
		cause = fmt.Sprintf("key %q: %s", strings.Join(key, "."), withoutGoNames(cause))
	}
	line, _ := located.Position()
	// The parser names the first byte of such a character, which nobody can see in the file.
	if lines := bytes.Split(data, []byte("\n")); line <= len(lines) && bytes.ContainsAny(lines[line-1], "\u00a0“”‘’") {
		cause += "; the line has a no-break space or curly quotes, as text that was pasted from a page does"
	}
	return fmt.Errorf("%s:%d: %s", name, line, cause)
}

// withoutGoNames rewords a type mismatch for someone who has not read our structs.
func withoutGoNames(cause string) string {
	mismatch, ok := strings.CutPrefix(cause, "cannot decode TOML ")
	if !ok {
		return cause
	}
	found, _, _ := strings.Cut(mismatch, " into ")
	want := "another kind of value"
	switch goType := mismatch[strings.LastIndexByte(mismatch, ' ')+1:]; {
	case goType == "string":
		want = "a quoted string"
	case goType == "bool":
		want = "true or false"
	case strings.HasPrefix(goType, "int"), strings.HasPrefix(goType, "uint"):
		want = "a whole number"
	case strings.HasPrefix(goType, "[]"):
		want = "a list in [ ]"
	case strings.HasPrefix(goType, "map["):
		want = "a table"
	}
	return fmt.Sprintf("found a TOML %s, want %s", found, want)
}

// explainUnknown follows key down from t to the part that no field takes.
func explainUnknown(t reflect.Type, key toml.Key) string {
	unknown := key[len(key)-1]
	nameAt := 0 // the last part that is a name of the user's choosing
	for i, part := range key {
		if t = element(t); t.Kind() == reflect.Map {
			t, nameAt = t.Elem(), i
			continue
		}
		_, fields := keysOf(t)
		field, ok := fields[strings.ToLower(part)]
		if !ok && nameAt > 0 && nameAt == i-1 && i < len(key)-1 {
			return fmt.Sprintf("unknown key %q; a name with dots needs quotes, as in [%s.%q]",
				part, strings.Join(key[:nameAt], "."), strings.Join(key[nameAt:], "."))
		}
		if !ok {
			unknown = part
			break
		}
		t = field
	}
	valid, _ := keysOf(element(t))
	if len(valid) == 0 {
		return fmt.Sprintf("unknown key %q", unknown)
	}
	return fmt.Sprintf("unknown key %q; the nearest valid key is %q", unknown, nearest.Word(unknown, valid))
}

func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

// keysOf lists the keys of a struct in the order of their declaration, and gives their types.
func keysOf(t reflect.Type) (keys []string, types map[string]reflect.Type) {
	if t.Kind() != reflect.Struct {
		return nil, nil
	}
	types = map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if !field.IsExported() || key == "-" || key == "" && field.Anonymous {
			continue
		}
		if key == "" {
			key = strings.ToLower(field.Name)
		}
		keys = append(keys, key)
		types[key] = field.Type
	}
	return keys, types
}

// Duration is a length of time written as "90s" or "1h30m". It is a struct so
// that a bare 30 is refused, and not taken for nanoseconds.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%q is not a duration; write one such as "30s", "5m" or "24h"`, text)
	}
	d.Duration = parsed
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// Strings is a list whose brackets may be left out when it has one element.
type Strings []string

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Strings) UnmarshalText(text []byte) error {
	*s = Strings{string(text)}
	return nil
}
