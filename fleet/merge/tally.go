package merge

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

const (
	maxExamples     = 3
	maxExampleBytes = 100 // longer values give one example only
)

// A tally joins values that are alike into one, taking them one at a time so
// that only one need be in memory.
type tally struct {
	shape *shape
	use   usage
	hosts int

	first value
	names []string // of the parts; an array's are its positions
	parts map[string]*tally

	sum             float64
	least, greatest extreme
	readings        []reading
	others          map[digest]bool // values that have no order
	examples        []jsontext.Value
}

// A usage is where a joined value is shown.
type usage int

const (
	inGroup    usage = iota // as each host's own, so sums are only volatile
	besideRows              // as the fleet's
	inRow                   // as the fleet's, many times over, so it is kept short
)

type extreme struct {
	value value
	rank  float64
	host  string
}

func (t *tally) add(v value, from *result) {
	t.hosts += len(from.hosts)
	switch s := t.shape; {
	case s == nil || !s.loose:
		if t.first == nil {
			t.first = slices.Clone(v)
		}
	case v.isObject() && s.field.Type != tool.Any, v.isArray() && !s.varies():
		t.addParts(v, from)
	default:
		t.addSingle(v, from)
	}
}

func (t *tally) addParts(v value, from *result) {
	if t.parts == nil {
		t.first, t.parts = value{v[0]}, map[string]*tally{}
	}
	position := 0
	for name, part := range v.parts() {
		if position++; name == nil {
			name = strconv.AppendInt(nil, int64(position), 10)
		}
		inner := t.parts[string(name)]
		if inner == nil {
			inner = &tally{shape: t.shape.part(name), use: t.use}
			t.parts[string(name)], t.names = inner, append(t.names, string(name))
		}
		inner.add(part, from)
	}
}

func (t *tally) addSingle(v value, from *result) {
	if t.shape.field.Notable != nil {
		if rank, ok := t.rank(v); ok {
			for _, host := range from.hosts {
				t.readings = append(t.readings, reading{host, rank})
			}
		}
	}
	if bytes.Equal(v, t.least.value) {
		t.sum += t.least.rank * float64(len(from.hosts))
		return
	}
	if rank, ok := t.rank(v); ok {
		t.sum += rank * float64(len(from.hosts))
		if t.least.value == nil || rank < t.least.rank {
			t.least = extreme{slices.Clone(v), rank, from.first}
		}
		if t.greatest.value == nil || rank > t.greatest.rank {
			t.greatest = extreme{slices.Clone(v), rank, from.first}
		}
		return
	}
	if t.others == nil {
		t.others = map[digest]bool{}
	}
	if id := sha256.Sum256(v); !t.others[id] {
		t.others[id] = true
		if len(t.examples) == 0 || len(t.examples) < maxExamples && len(v) <= maxExampleBytes {
			t.examples = append(t.examples, jsontext.Value(slices.Clone(v)))
		}
	}
}

// rank places a number or a time on a line.
func (t *tally) rank(v value) (float64, bool) {
	if !v.isString() {
		n, err := strconv.ParseFloat(string(v), 64)
		return n, err == nil && -1e100 < n && n < 1e100 // so that no sum overflows
	}
	if t.shape.field.Type != tool.Time {
		return 0, false
	}
	when, err := time.Parse(time.RFC3339, string(v[1:len(v)-1]))
	return float64(when.UnixMicro()), err == nil
}

// appendTo writes the joined value. It stands for hosts hosts, of which some may have had none.
func (t *tally) appendTo(dst value, hosts int) value {
	switch {
	case t.parts != nil:
		dst = append(dst, t.first[0])
		for _, name := range t.names {
			if t.first.isObject() {
				dst = dst.next([]byte(name))
			} else {
				dst = dst.next(nil)
			}
			dst = t.parts[name].appendTo(dst, hosts)
		}
		return append(dst, t.first.closer())
	case t.first != nil:
		return append(dst, t.first...)
	case t.use != inGroup && t.shape.is(tool.RoleSum) && t.others == nil && !t.least.value.isString():
		return strconv.AppendFloat(dst, t.sum, 'f', -1, 64)
	case t.hosts == hosts && t.others == nil && t.least.rank == t.greatest.rank:
		return append(dst, t.least.value...)
	case t.hosts == hosts && len(t.others) == 1 && t.least.value == nil:
		return append(dst, t.examples[0]...)
	}
	spread := Spread{
		Min: jsontext.Value(t.least.value), Max: jsontext.Value(t.greatest.value),
		Distinct: len(t.others), Examples: t.examples, Absent: hosts - t.hosts,
	}
	if t.shape.field.Unit == "percent" || t.use != inRow && !t.greatest.value.isString() {
		spread.MaxHost = t.greatest.host
	}
	if t.readings != nil {
		spread.compare(t.readings, *t.shape.field.Notable)
	}
	return append(dst, encode(spread)...)
}
