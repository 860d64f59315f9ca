package merge

import (
	"bytes"
	"crypto/sha256"
	"math"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

const (
	// maxStandOut bounds the hosts that are named, since a spread is never cut.
	maxStandOut = 10

	// How far a value must be from the median to stand out, however close the others are.
	farPercent = 20
	farTime    = 10 * time.Minute
	farFactor  = 2
)

// nameFar names the hosts that are far from the median, since a range alone does
// not tell one odd host from a wide spread. The samples are in order.
//
// A field with a notable tag says itself how much is far. Otherwise a value must
// lie far outside those of the middle half of the hosts.
func (s *spread) nameFar(out *Spread) {
	hosts := 0
	for _, x := range s.ranked {
		hosts += len(x.hosts)
	}
	nth := func(n int) sample {
		return s.ranked[slices.IndexFunc(s.ranked, func(x sample) bool { n -= len(x.hosts); return n < 0 })]
	}
	median, quarter := nth((hosts-1)/2), max(1, hosts/4)
	lower, upper := nth(quarter).rank, nth(hosts-1-quarter).rank
	fence := 3 * (upper - lower) // Tukey's "far out"
	if hosts == 3 {              // the middle half is one host, so the closer two are the measure
		fence = 3 * min(median.rank-nth(0).rank, nth(2).rank-median.rank)
	}
	notable := s.field.Notable
	var low, high []string
	for _, x := range s.ranked {
		switch {
		case notable != nil:
			if x.rank-median.rank >= max(*notable, median.rank/2) {
				high = append(high, x.hosts...)
			}
		case hosts < 3 || !s.far(x.rank, median.rank):
		case x.rank < lower-fence:
			low = append(low, x.hosts...)
		case x.rank > upper+fence:
			high = append(high, x.hosts...)
		}
	}
	slices.Reverse(high)
	if out.StandsOut, out.StandsOutLow = out.name(high), out.name(low); notable != nil || len(low)+len(high) > 0 {
		out.Median = jsontext.Value(median.value)
	}
}

func (s *spread) far(a, b float64) bool {
	switch gap := math.Abs(a - b); {
	case s.field.Unit == "percent":
		return gap >= farPercent
	case s.field.Type == tool.Time:
		return gap >= float64(farTime.Microseconds())
	default: // 0.01 against 0.03 is no news
		return gap >= 1 && max(a, b) >= farFactor*min(a, b)
	}
}

// nameUnusual puts first the value that most hosts have, and names the others.
func (s *spread) nameUnusual(out *Spread) {
	common := sha256.Sum256(s.leader)
	var unusual []string
	for id, results := range s.others {
		if id != common {
			unusual = append(unusual, hostsOf(results)...)
		}
	}
	if countHosts(s.others[common]) <= len(unusual) {
		if len(s.examples) == 1 && value(s.examples[0]).isArray() {
			out.ExampleOf = s.exampleOf // such as log lines, which are of no use without their host
		}
		return
	}
	slices.SortFunc(unusual, inventory.Compare)
	out.StandsOut = out.name(unusual)
	rest := slices.DeleteFunc(slices.Clone(s.examples), func(e jsontext.Value) bool { return bytes.Equal(e, s.leader) })
	out.Examples = append([]jsontext.Value{jsontext.Value(s.leader)}, rest[:min(len(rest), maxExamples-1)]...)
}

// name folds the first of hosts, and counts the others.
func (s *Spread) name(hosts []string) string {
	named := min(len(hosts), maxStandOut)
	s.StandsOutMore += len(hosts) - named
	return inventory.Fold(hosts[:named])
}
