package tool

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Scalar is a field's value in the form that compares: text, or a number for
// all other types. The zero value is an unknown one.
type Scalar struct {
	known   bool
	version bool // text is ordered as a version
	number  float64
	text    string
}

// Known reports whether there is a value.
func (s Scalar) Known() bool { return s.known }

// Compare orders two values of one field for sorting. Unknown ones come last in both directions.
func (s Scalar) Compare(other Scalar, desc bool) int {
	order := cmp.Or(cmp.Compare(s.number, other.number), strings.Compare(s.text, other.text))
	if s.version && other.version {
		order = compareVersions(s.text, other.text)
	}
	switch {
	case s.known && !other.known:
		return -1
	case !s.known && other.known:
		return 1
	case desc:
		return -order
	}
	return order
}

func (f *Field) valueType() Type {
	if f.Type == Array {
		return f.Elem
	}
	return f.Type
}

func (f *Field) textScalar(text string) Scalar {
	return Scalar{known: true, text: text, version: f.Unit == "version"}
}

func timeScalar(t time.Time) Scalar {
	return Scalar{known: !t.IsZero(), number: float64(t.UnixMicro())}
}

func boolScalar(b bool) Scalar {
	if b {
		return Scalar{known: true, number: 1}
	}
	return Scalar{known: true}
}

func parseScalar(text string, f *Field) (Scalar, error) {
	switch f.valueType() {
	case Boolean:
		b, err := strconv.ParseBool(strings.ToLower(text))
		if err != nil {
			return Scalar{}, fmt.Errorf("%s is true or false", f.Name)
		}
		return boolScalar(b), nil
	case Time:
		var ago Duration
		if back, ok := strings.CutPrefix(text, "-"); ok && ago.UnmarshalText([]byte(back)) == nil {
			return timeScalar(time.Now().Add(-time.Duration(ago))), nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if t, err := time.Parse(layout, text); err == nil {
				return timeScalar(t), nil
			}
		}
		return Scalar{}, fmt.Errorf("%s is a time: write 2030-01-31T12:00:00Z, 2030-01-31, or -2h for two hours ago", f.Name)
	case Integer, Number:
		n, ok := parseQuantity(text, f.Unit)
		if !ok {
			return Scalar{}, fmt.Errorf("%s is a number, and %q is not", f.Name, text)
		}
		return Scalar{known: true, number: n}, nil
	default:
		return f.textScalar(text), nil
	}
}

// parseQuantity reads a number with the suffixes of its unit: 1.5G, 90%, 2h.
func parseQuantity(text, unit string) (float64, bool) {
	scale := 1.0
	switch unit {
	case "bytes":
		text = strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(text), "B"), "I")
		if digits := strings.TrimRight(text, "KMGTP"); len(text)-len(digits) == 1 {
			text, scale = digits, math.Pow(1024, float64(1+strings.Index("KMGTP", text[len(digits):])))
		}
	case "percent":
		text = strings.TrimSuffix(text, "%")
	case "seconds":
		var d Duration
		if d.UnmarshalText([]byte(text)) == nil {
			return time.Duration(d).Seconds(), true
		}
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return n * scale, err == nil && !math.IsNaN(n)
}

// scalarOf reads the field's value from a row in Go, or an element's for a list.
func (f *Field) scalarOf(v reflect.Value) Scalar {
	if v = reflect.Indirect(v); !v.IsValid() {
		return Scalar{}
	}
	switch kind := f.valueType(); {
	case kind == Time:
		t, _ := reflect.TypeAssert[time.Time](v)
		return timeScalar(t)
	case kind == Boolean:
		return boolScalar(v.Bool())
	case kind == String && v.Kind() == reflect.String:
		return f.textScalar(v.String())
	case kind == String:
		encoded, _ := json.Marshal(v.Interface()) // a type that encodes itself as text
		return f.Scalar(encoded)
	}
	n, ok := number(v)
	return Scalar{known: ok, number: n}
}

// Scalar reads the field's value from JSON, or an element's for a list.
func (f *Field) Scalar(value jsontext.Value) Scalar {
	var (
		t time.Time
		s = Scalar{known: true}
	)
	switch kind := value.Kind(); {
	case value == nil && f.blankWhenAbsent:
		return f.textScalar("")
	case kind == 't', kind == 'f':
		return boolScalar(kind == 't')
	case kind == '0' && json.Unmarshal(value, &s.number) == nil:
		return s
	case kind == '"' && f.valueType() == Time && json.Unmarshal(value, &t) == nil:
		return timeScalar(t)
	case kind == '"' && json.Unmarshal(value, &s.text) == nil:
		return f.textScalar(s.text)
	}
	return Scalar{}
}
