package merge

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

const (
	maxExamples     = 3
	maxExampleBytes = 100 // longer values give one example only
)

// A spread gathers the values of one volatile field.
type spread struct {
	field *tool.Field
	// ranked are the numbers and times, and others the values that have no order.
	ranked []sample
	others map[digest][]*result

	examples  []jsontext.Value
	exampleOf string
	// leader is the value of most hosts, if there is one, by Boyer and Moore's vote.
	leader value
	lead   int
}

type sample struct {
	rank  float64
	value value
	*result
}

func (s *spread) add(v value, from *result) {
	if n := len(s.ranked); n > 0 && bytes.Equal(v, s.ranked[n-1].value) {
		s.ranked = append(s.ranked, sample{s.ranked[n-1].rank, s.ranked[n-1].value, from})
		return
	}
	if rank, ok := s.rank(v); ok {
		s.ranked = append(s.ranked, sample{rank, slices.Clone(v), from})
		return
	}
	if s.others == nil {
		s.others, s.exampleOf = map[digest][]*result{}, from.first
	}
	id := sha256.Sum256(v)
	if s.others[id] == nil && (len(s.examples) == 0 || len(s.examples) < maxExamples && len(v) <= maxExampleBytes) {
		s.examples = append(s.examples, jsontext.Value(slices.Clone(v)))
	}
	s.others[id] = append(s.others[id], from)
	if bytes.Equal(v, s.leader) {
		s.lead += len(from.hosts)
	} else if s.lead -= len(from.hosts); s.lead < 0 {
		s.leader, s.lead = append(s.leader[:0], v...), -s.lead
	}
}

// rank places a number or a time on a line.
func (s *spread) rank(v value) (float64, bool) {
	if len(v) > maxExampleBytes {
		return 0, false
	}
	if !v.isString() {
		n, err := strconv.ParseFloat(string(v), 64)
		return n, err == nil && -1e100 < n && n < 1e100 // so that no sum overflows
	}
	if s.field.Type != tool.Time {
		return 0, false
	}
	when, err := time.Parse(time.RFC3339, string(v[1:len(v)-1]))
	return float64(when.UnixMicro()), err == nil
}

// appendSum writes the total, if all values are numbers.
func (s *spread) appendSum(dst value) (_ value, ok bool) {
	sum := 0.0
	for _, x := range s.ranked {
		sum += x.rank * float64(len(x.hosts))
	}
	if s.others != nil || s.field.Type == tool.Time {
		return dst, false
	}
	return strconv.AppendFloat(dst, sum, 'f', -1, 64), true
}

// appendTo writes the one value that all hosts have, or else a Spread.
func (s *spread) appendTo(dst value, absent int, use usage) value {
	out := Spread{Distinct: len(s.others), Examples: s.examples, Absent: absent}
	if len(s.ranked) == 0 {
		if absent == 0 && len(s.others) == 1 {
			return append(dst, s.examples[0]...)
		}
		s.nameUnusual(&out)
		return append(dst, encode(out)...)
	}
	// Among equals the first host comes last, to be the one that is named.
	slices.Reverse(s.ranked)
	slices.SortStableFunc(s.ranked, func(a, b sample) int { return cmp.Compare(a.rank, b.rank) })
	least, greatest := s.ranked[0], s.ranked[len(s.ranked)-1]
	switch name := s.field.Name; {
	case name == "first_utc", least.rank == greatest.rank && absent == 0 && s.others == nil:
		return append(dst, least.value...)
	case name == "last_utc":
		return append(dst, greatest.value...)
	}
	out.Min, out.Max = jsontext.Value(least.value), jsontext.Value(greatest.value)
	if s.measures() && least.rank < greatest.rank {
		if s.field.Unit == "percent" || use != inRow && s.field.Type != tool.Time {
			out.MaxHost = greatest.first
		}
		s.nameFar(&out)
	}
	return append(dst, encode(out)...)
}

// measures reports whether a greater value means more of something.
func (s *spread) measures() bool {
	name := s.field.Name
	return !strings.HasSuffix(name, "pid") && !strings.HasSuffix(name, "port") && name != "line"
}
