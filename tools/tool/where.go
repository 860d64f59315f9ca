package tool

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxConditions = 64
	maxWhere      = 16 << 10
)

// Condition is one comparison of a where argument.
type Condition struct {
	Field *Field
	// Op is =, !=, <, <=, >, >=, ~ (contains, in any letter case) or !~.
	Op string
	// values are alternatives: state=failed|inactive.
	values []Scalar
}

// ParseWhere reads comparisons joined by commas, all of which must hold:
// used_percent>90,type!=tmpfs. With = and != text may be a glob, and "|"
// separates alternatives. A size takes a suffix (10M), a time is RFC 3339, a
// date, or a time ago (-2h), and quotes protect commas and spaces. With < and >,
// the numbers in a text count by their value, and a version is ordered as one.
func ParseWhere(where string, fields Fields) ([]Condition, error) {
	if len(where) > maxWhere {
		return nil, Invalid("invalid_where", "where has more than %d bytes", maxWhere)
	}
	terms, closed := splitUnquoted(where, ',')
	if !closed {
		return nil, Invalid("invalid_where", "where has a quote that is not closed")
	}
	if len(terms) > maxConditions {
		return nil, Invalid("invalid_where", "where has more than %d comparisons", maxConditions)
	}
	var conditions []Condition
	for _, term := range terms {
		if term == "" {
			continue
		}
		c, err := parseCondition(term, fields)
		if err != nil {
			return nil, Invalid("invalid_where", "where %.80q: %v", term, err)
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

func parseCondition(term string, fields Fields) (Condition, error) {
	operators := []string{"==", "!=", "<=", ">=", "!~", "=", "<", ">", "~"}
	at := max(0, strings.IndexAny(term, "=!<>~"))
	op := slices.IndexFunc(operators, func(op string) bool { return strings.HasPrefix(term[at:], op) })
	if at == 0 || op < 0 {
		return Condition{}, fmt.Errorf("write FIELD, one of %s, and a value", strings.Join(operators[1:], " "))
	}
	name := strings.ToLower(strings.TrimSpace(term[:at]))
	c := Condition{Field: fields.Find(name), Op: strings.Replace(operators[op], "==", "=", 1)}
	if c.Field == nil {
		return c, fmt.Errorf("there is no field %q%s", name, Suggest(name, fields.Names()))
	}
	kind := c.Field.valueType()
	if c.Field.Type == Map || kind == Object || kind == Any || kind == Array {
		return c, fmt.Errorf("%s cannot be compared", name)
	}
	if strings.HasSuffix(c.Op, "~") && kind != String {
		return c, fmt.Errorf("%s is not text, so %s does not apply", name, c.Op)
	}
	alternatives, _ := splitUnquoted(term[at+len(operators[op]):], '|')
	for i, text := range alternatives {
		switch {
		case len(text) >= 2 && strings.ContainsAny(text[:1], `"'`) && text[0] == text[len(text)-1]:
			text = text[1 : len(text)-1]
		case strings.ContainsAny(text[:min(1, len(text))], "=<>~"):
			return c, fmt.Errorf("the value starts with %q: check the operator, or quote the value", text[:1])
		case hidesComparison(text, i > 0, fields):
			return c, errors.New(`join comparisons with a comma and alternatives with "|" (a=1|2,b=3), or quote the value`)
		}
		text, err := c.spell(text)
		if err != nil {
			return c, err
		}
		value, err := parseScalar(text, c.Field)
		if err != nil {
			return c, err
		}
		c.values = append(c.values, value)
		if suffix := c.Field.suffix; suffix != "" && (c.Op == "=" || c.Op == "!=") {
			c.values = append(c.values, c.Field.textScalar(text+suffix))
		}
	}
	return c, nil
}

var joinedComparison = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(\s(?:and|or)\s|[&;|\s])\s*(\w+)\s*!?[=<>~]`)
})

// hidesComparison notices "a=1 and b=2" or "a=1|b=2". Read as one value, they
// would match nothing, and the empty list would pass for an answer.
func hidesComparison(value string, alternative bool, fields Fields) bool {
	if alternative {
		value = "|" + value
	}
	return slices.ContainsFunc(joinedComparison().FindAllStringSubmatch(value, -1), func(match []string) bool {
		return fields.Find(strings.ToLower(match[2])) != nil
	})
}

// spell gives a value of a field with an enum its declared spelling.
func (c Condition) spell(value string) (string, error) {
	if c.Field.Enum == nil || c.Op != "=" && c.Op != "!=" || value == "" || strings.ContainsAny(value, "*?[") {
		return value, nil
	}
	err := c.Field.matchEnum(reflect.ValueOf(&value).Elem())
	return value, err
}

// splitUnquoted splits at sep outside quotes. A quote opens only where a value starts.
func splitUnquoted(s string, sep byte) (parts []string, closed bool) {
	var open, previous byte = 0, '='
	start := 0
	for i := range len(s) {
		switch b := s[i]; {
		case b == open:
			open = 0
		case open != 0, b == ' ':
			continue
		case (b == '"' || b == '\'') && strings.IndexByte("=<>~|", previous) >= 0:
			open = b
		case b == sep:
			parts, start = append(parts, strings.TrimSpace(s[start:i])), i+1
		}
		previous = s[i]
	}
	return append(parts, strings.TrimSpace(s[start:])), open == 0
}

// MatchJSON reports whether the field's value, in JSON, meets the condition.
// An absent value is nil.
func (c Condition) MatchJSON(value jsontext.Value) bool {
	elements := []jsontext.Value{value}
	if value.Kind() == '[' && json.Unmarshal(value, &elements) != nil {
		return false
	}
	values := make([]Scalar, len(elements))
	for i, element := range elements {
		values[i] = c.Field.Scalar(element)
	}
	return c.holds(values...)
}

func (c Condition) match(row reflect.Value) bool {
	v, err := row.FieldByIndexErr(c.Field.index)
	if err != nil {
		return c.holds(Scalar{})
	}
	if v = reflect.Indirect(v); c.Field.Type != Array || !v.IsValid() {
		return c.holds(c.Field.scalarOf(v))
	}
	values := make([]Scalar, v.Len())
	for i := range values {
		values[i] = c.Field.scalarOf(v.Index(i))
	}
	return c.holds(values...)
}

// holds needs one of a list's values to match, or none for != and !~. An
// unknown value meets only those two.
func (c Condition) holds(values ...Scalar) bool {
	op, negated := strings.CutPrefix(c.Op, "!")
	for _, have := range values {
		for _, want := range c.values {
			if have.known && compares(have, op, want) {
				return !negated
			}
		}
	}
	return negated
}

func compares(have Scalar, op string, want Scalar) bool {
	switch op {
	case "=":
		return have == want || strings.ContainsAny(want.text, "*?[") && Glob(want.text, have.text)
	case "~":
		return strings.Contains(strings.ToLower(have.text), strings.ToLower(want.text))
	}
	order := cmp.Or(cmp.Compare(have.number, want.number), compareNumbered(have.text, want.text))
	if want.version {
		if have.text == "" {
			return false // not the lowest version, but none
		}
		if _, _, hasEpoch := cutEpoch(want.text); !hasEpoch {
			_, have.text, _ = cutEpoch(have.text) // whoever asks for version<9.8 means OpenSSH's 1:9.2 too
		}
		order = compareVersions(have.text, want.text)
	}
	return order < 0 && op[0] == '<' || order > 0 && op[0] == '>' || order == 0 && len(op) == 2
}
