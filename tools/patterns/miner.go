package patterns

import (
	"bytes"
	"slices"
	"time"
)

// memoryBudget bounds the bytes that a Miner's groups hold: some 10,000 kinds
// of ordinary lines.
const memoryBudget = 4 << 20

// A Miner reduces a stream of lines to patterns. When the kinds of lines
// outgrow its memory it drops the rarest, and counts them in a row marked
// Overflow. It is not safe for concurrent use.
type Miner struct {
	scanner scanner
	groups  []*group
	byKey   map[uint64]*group
	learned [maxTokens + 1][]positions
	size    int
	fills   int   // times that memory has run out
	dropped group // the lines of the groups that made room
}

// NewMiner returns a Miner that has seen no lines.
func NewMiner() *Miner {
	return &Miner{scanner: newScanner(), byKey: make(map[uint64]*group)}
}

// Add counts a line, written at the given time or at the zero time if that is
// unknown. Lines may come in any order. The Miner does not keep the slice.
func (m *Miner) Add(line []byte, at time.Time) {
	m.add(line, tally{count: 1, first: at, last: at})
}

// AddEarlier notes a line of the preceding window for [Miner.Compared]. It is
// in no count and is never an example.
func (m *Miner) AddEarlier(line []byte) {
	m.add(line, tally{earlier: 1})
}

func (m *Miner) add(line []byte, seen tally) {
	line, cut := clip(line)
	text := bytes.TrimSpace(line)
	tokens := m.scanner.scan(text)
	key := keyOf(tokens)
	g := m.find(key, tokens)
	switch {
	case g == nil:
		g = &group{key: key, tokens: slices.Clone(tokens), template: templateOf(text, m.scanner.pieces, cut), example: exampleOf(line, cut)}
		m.groups, m.byKey[key] = append(m.groups, g), g
		m.size += g.size()
	case seen.count > 0:
		if g.count == 0 {
			// The earlier lines give no example, and leave only what was learned from them.
			m.size -= g.size()
			if g.example = exampleOf(line, cut); g.learned() == 0 {
				g.template = templateOf(text, m.scanner.pieces, cut)
			}
			m.size += g.size()
		}
		if g.learnJoints(tokens); cut || !g.template.fits(text, nil) {
			g.template = g.template.join(templateOf(text, m.scanner.pieces, cut))
		}
	}
	g.add(seen)
	if m.size > memoryBudget {
		m.makeRoom()
	}
}

// ellipsis ends the example of a line that was cut.
const ellipsis = "…"

func exampleOf(line []byte, cut bool) string {
	if cut {
		return string(line) + ellipsis
	}
	return string(line)
}

// find returns the group that a line belongs to, if there is one yet.
func (m *Miner) find(key uint64, tokens []token) *group {
	if g := m.byKey[key]; g != nil && len(g.tokens) == len(tokens) {
		return g
	}
	for _, holes := range m.learned[len(tokens)] {
		holes &= where(tokens, func(t token) bool { return t.kind == plain })
		g := m.byKey[keyWithout(key, tokens, holes)]
		if g != nil && len(g.tokens) == len(tokens) && holes&^g.learned() == 0 {
			return g
		}
	}
	return nil
}

func (g *group) size() int {
	const perGroup, perToken = 180, 16
	return perGroup + perToken*len(g.tokens) + 2*len(g.example) // the template is about as long
}

// makeRoom frees half of the memory: by generalising if it can, else by
// dropping the rarest groups, the oldest first.
func (m *Miner) makeRoom() {
	// Generalising costs more than reading, so it is tried ever more seldom.
	if m.fills++; m.fills&(m.fills-1) == 0 {
		m.groups = generalise(m.groups)
		m.learned = learnedByLength(m.groups)
		m.measure()
	}
	for rare := 1; m.size > memoryBudget/2; rare *= 2 {
		m.groups = slices.DeleteFunc(m.groups, func(g *group) bool {
			if m.size <= memoryBudget/2 || g.count+g.earlier > rare {
				return false
			}
			if m.dropped.count == 0 {
				m.dropped.example = g.example
			}
			m.dropped.add(g.tally)
			m.size -= g.size()
			return true
		})
	}
	m.index()
}

func (m *Miner) measure() {
	m.size = 0
	for _, g := range m.groups {
		m.size += g.size()
	}
}

func (m *Miner) index() {
	clear(m.byKey)
	for _, g := range m.groups {
		m.byKey[g.key] = g
	}
}

// Patterns returns the patterns of the lines so far, the most frequent first.
// Their counts add up to the number of lines given to Add.
func (m *Miner) Patterns() []Pattern { return m.rows(false) }

// Compared is Patterns with New set, for when AddEarlier has been given the
// whole of the preceding window, even an empty one. Where that window's lines
// overflowed, no pattern is called new.
func (m *Miner) Compared() []Pattern { return m.rows(true) }

func (m *Miner) rows(compare bool) []Pattern {
	m.groups = finish(m.groups)
	m.measure()
	m.index()
	rows := make([]Pattern, 0, len(m.groups)+1)
	for _, g := range m.groups {
		if g.count == 0 {
			continue
		}
		row := g.row()
		if compare && (g.earlier > 0 || m.dropped.earlier == 0) {
			row.New = new(g.earlier == 0)
		}
		rows = append(rows, row)
	}
	if m.dropped.count > 0 {
		// It goes first, so that a limit on rows cannot hide that counts are short.
		rows = slices.Insert(rows, 0, m.dropped.overflowRow())
	}
	return rows
}
