package patterns

import (
	"cmp"
	"slices"
	"strings"
)

// A Source is the place of a row in the input of Merge: lists[List][Row].
type Source struct{ List, Row int }

// Merged is a pattern of many lists, and the rows that went into it, in order.
type Merged struct {
	Pattern
	Sources []Source
}

// Merge unites the patterns of many hosts, the most frequent first. Where one
// host saw enough to make a word a wildcard and another did not, the wildcard
// wins. Every row goes into exactly one result. A result is new if all its rows
// are, and not new if any is not.
func Merge(lists [][]Pattern) []Merged {
	s := newScanner()
	var groups []*group
	var dropped group
	for i, list := range lists {
		for j, row := range list {
			g := restore(&s, row)
			g.tally = tally{count: row.Count, first: row.FirstUTC, last: row.LastUTC}
			g.sources = []Source{{i, j}}
			if !row.Overflow {
				groups = append(groups, g)
				continue
			}
			if dropped.sources == nil {
				dropped.example = row.Example
			}
			dropped.add(g.tally)
			dropped.sources = append(dropped.sources, g.sources...)
		}
	}
	var merged []Merged
	if dropped.sources != nil {
		merged = append(merged, Merged{dropped.overflowRow(), dropped.sources})
	}
	for _, g := range finish(unite(groups, func(g *group) uint64 { return g.key })) {
		m := Merged{g.row(), g.sources}
		m.New = newOnAll(lists, g.sources)
		slices.SortFunc(m.Sources, func(a, b Source) int { return cmp.Or(a.List-b.List, a.Row-b.Row) })
		merged = append(merged, m)
	}
	return merged
}

func newOnAll(lists [][]Pattern, sources []Source) *bool {
	verdict := new(true)
	for _, s := range sources {
		if isNew := lists[s.List][s.Row].New; isNew == nil {
			verdict = nil
		} else if !*isNew {
			return new(false)
		}
	}
	return verdict
}

// restore rebuilds a host's group from its row. The example gives the tokens,
// and the pattern tells which of them that host found to vary.
func restore(s *scanner, row Pattern) *group {
	g := &group{template: parseTemplate(row.Pattern), example: row.Example}
	line := strings.TrimSpace(row.Example)
	if !g.template.fits([]byte(line), nil) {
		// Redaction can change the two in different ways. Then the pattern must do
		// alone, with a number for each wildcard.
		line = strings.ReplaceAll(row.Pattern, Wildcard, "0")
	}
	start, _ := clip([]byte(strings.TrimSuffix(line, ellipsis)))
	g.tokens = slices.Clone(s.scan(start))
	g.key = keyOf(g.tokens)
	pieces := s.pieces
	g.template.fits([]byte(line), func(start, end int) {
		for ; len(pieces) > 0 && pieces[0].start < end; pieces = pieces[1:] {
			if p := pieces[0]; p.start >= start && p.end <= end && !p.kind.isValue() {
				g.widen(1 << p.token)
			}
		}
	})
	return g
}
