package merge

import (
	"cmp"
	"slices"
	"strings"

	"fleetmcp/inventory"
)

// maxStandOut bounds the hosts that are named, since a spread is never cut.
const maxStandOut = 10

// A reading is one host's value of a field that has a notable tag.
type reading struct {
	host  string
	value float64
}

// compare adds the median, and the hosts that are above it both by the notable
// amount and by half. A range alone does not tell one odd host from a wide spread.
func (s *Spread) compare(readings []reading, notable float64) {
	slices.SortFunc(readings, func(a, b reading) int { return cmp.Or(cmp.Compare(b.value, a.value), strings.Compare(a.host, b.host)) })
	median := readings[len(readings)/2].value // of two, the lower
	var hosts []string
	for _, r := range readings {
		if r.value-median >= max(notable, median/2) {
			hosts = append(hosts, r.host)
		}
	}
	named := min(len(hosts), maxStandOut)
	s.Median, s.StandsOut, s.StandsOutMore = &median, inventory.Fold(hosts[:named]), len(hosts)-named
}
