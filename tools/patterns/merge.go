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
				dropped.text = row.Example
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
		m := Merged{g.row(g.render(&s)), g.sources}
		// The first source is the one whose line the pattern is drawn from.
		m.Example = lists[g.sources[0].List][g.sources[0].Row].Example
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
	pattern, cut := strings.CutSuffix(row.Pattern, " "+ellipsis)
	example := row.Example
	if cut {
		example = strings.TrimSuffix(example, ellipsis)
	}
	if g, fits := align(s, example, pattern); fits {
		g.cut = g.cut || cut
		return g
	}
	// Redaction can change the two in different ways. Then the pattern must do
	// alone, with a number for each wildcard.
	g, _ := align(s, strings.ReplaceAll(pattern, Wildcard, "0"), pattern)
	g.cut = g.cut || cut
	return g
}

// align makes a group of line, widened wherever pattern lacks its text, and
// reports whether that accounts for all of pattern.
func align(s *scanner, line, pattern string) (g *group, fits bool) {
	start, cut := clip([]byte(line))
	g = &group{tokens: slices.Clone(s.scan(start)), text: string(start), cut: cut}
	g.key = keyOf(g.tokens)
	for _, p := range s.pieces {
		if p.kind == number {
			continue
		}
		if rest, found := cutPiece(pattern, g.text[p.start:p.end]); found {
			pattern = rest
		} else if p.kind == name {
			g.tokens[p.token].names = 0
		} else {
			g.widen(1 << p.token)
		}
	}
	return g, !strings.ContainsFunc(pattern, isAlphanumeric)
}

// cutPiece removes text from the start of pattern, where only punctuation and
// wildcards may precede it.
func cutPiece(pattern, text string) (rest string, found bool) {
	for i := 0; i < len(pattern); i = skipSeparator([]byte(pattern), i) {
		if rest, found = strings.CutPrefix(pattern[i:], text); found && !continues(text, rest) {
			return rest, true
		}
		if classOf(pattern[i])&alphanumeric != 0 {
			break
		}
	}
	return pattern, false
}

// continues reports whether rest goes on with the word that text starts.
func continues(text, rest string) bool {
	const ascii = lower | upper | digit
	return rest != "" && classOf(text[len(text)-1])&ascii != 0 && classOf(rest[0])&ascii != 0
}
