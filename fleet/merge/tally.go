package merge

import (
	"slices"
	"strconv"

	"fleetmcp/tools/tool"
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

	spread spread
}

// A usage is where a joined value is shown.
type usage int

const (
	inGroup    usage = iota // as each host's own, so sums are only volatile
	besideRows              // as the fleet's
	inRow                   // as the fleet's, many times over, so it is kept short
)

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
		t.spread.field = s.field
		t.spread.add(v, from)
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
	case t.use != inGroup && t.shape.is(tool.RoleSum):
		if summed, ok := t.spread.appendSum(dst); ok {
			return summed
		}
	}
	return t.spread.appendTo(dst, hosts-t.hosts, t.use)
}
