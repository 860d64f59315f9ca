package merge

import (
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"

	"fleetmcp/tools/patterns"
)

// maxPatternBytes bounds the patterns that one call decodes. Each result has an
// equal share, which its first, most frequent patterns fill.
const maxPatternBytes = 32 << 20

// A patternLists gathers the log patterns of many hosts.
type patternLists struct {
	share   int
	results []*result
	lists   [][]patterns.Pattern
}

// add reports whether it took the whole list.
func (l *patternLists) add(list value, from *result) (complete bool) {
	var rows []patterns.Pattern
	complete = true
	for _, v := range list.parts() {
		var row patterns.Pattern
		if list.offset(v)+len(v) > l.share || json.Unmarshal(v, &row) != nil {
			complete = false
			break
		}
		row.Count *= len(from.hosts)
		rows = append(rows, row)
	}
	l.results, l.lists = append(l.results, from), append(l.lists, rows)
	return complete
}

// patternSection puts new patterns first, then those that few hosts have, then the frequent.
func (p *planner) patternSection(l *patternLists, q question) section {
	type entry struct {
		pattern patterns.Pattern
		results []*result
		rarity  int
	}
	var entries []entry
	half := countHosts(l.results)/2 + 1
	for _, merged := range patterns.Merge(l.lists) {
		e := entry{pattern: merged.Pattern}
		for _, source := range merged.Sources {
			e.results = append(e.results, l.results[source.List])
		}
		e.results = slices.Compact(e.results)
		e.rarity = min(countHosts(e.results), half)
		entries = append(entries, e)
		p.weight += int64(rowBytes + len(merged.Pattern.Pattern) + len(merged.Example) + placeBytes*len(e.results))
	}
	isNew := func(e entry) bool { return e.pattern.New != nil && *e.pattern.New }
	slices.SortStableFunc(entries, func(a, b entry) int {
		return cmp.Or(trueFirst(a.pattern.Overflow, b.pattern.Overflow), trueFirst(isNew(a), isNew(b)), a.rarity-b.rarity)
	})
	return section{name: sectionPatterns, size: len(entries), perPage: q.limit, shownEmpty: true, item: func(i int) value {
		e := entries[i]
		return append(value("{").with("hosts", encode(p.fold(hostsOf(e.results)))).withAll(encode(e.pattern)), '}')
	}}
}
