package merge

import (
	"cmp"
	"maps"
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

// A minedRow is a pattern of the whole fleet.
type minedRow struct {
	patterns.Pattern
	results, newOn []*result
	rarity         int
	joined         int // of the hosts' own patterns
}

// patternSection puts new patterns first, then those that few hosts have, then
// the frequent. A host that cut its list may have any pattern.
func (p *planner) patternSection(l *patternLists, q question, cut map[*result]bool) section {
	var rows []minedRow
	half, cutHosts := countHosts(l.results)/2+1, countHosts(slices.Collect(maps.Keys(cut)))
	for _, merged := range patterns.Merge(l.lists) {
		row := minedRow{Pattern: merged.Pattern, rarity: cutHosts}
		for sources := merged.Sources; len(sources) > 0; {
			list, allNew := sources[0].List, true
			for ; len(sources) > 0 && sources[0].List == list; sources = sources[1:] {
				row.joined += len(l.results[list].hosts)
				allNew = allNew && isNew(l.lists[list][sources[0].Row])
			}
			r := l.results[list]
			if row.results = append(row.results, r); !cut[r] {
				row.rarity += len(r.hosts)
			}
			if allNew && !isNew(row.Pattern) {
				row.newOn = append(row.newOn, r)
			}
		}
		row.rarity = min(row.rarity, half)
		rows = append(rows, row)
		p.weight += int64(rowBytes + len(row.Pattern.Pattern) + len(row.Example) + placeBytes*len(row.results))
	}
	slices.SortStableFunc(rows, func(a, b minedRow) int {
		return cmp.Or(trueFirst(a.Overflow, b.Overflow), trueFirst(isNew(a.Pattern), isNew(b.Pattern)), a.rarity-b.rarity)
	})
	if q.limited && q.limit > 0 && len(rows) > q.limit {
		rows, p.truncated = slices.Clone(rows[:q.limit]), true
	}
	sec := section{name: sectionPatterns, size: len(rows), perPage: q.limit, shownEmpty: true, item: func(i int) value {
		row := rows[i]
		item := value("{").with("hosts", encode(p.fold(hostsOf(row.results)))).withAll(encode(row.Pattern))
		if row.newOn != nil {
			item = item.with("new_on", encode(p.fold(hostsOf(row.newOn))))
		}
		return append(item, '}')
	}}
	if p.shape.members["returned"] != nil {
		sec.stands = func(i int) int { return rows[i].joined }
	}
	return sec
}

func isNew(p patterns.Pattern) bool { return p.New != nil && *p.New }
