package patterns

import (
	"cmp"
	"math/bits"
	"slices"
	"time"
)

// positions is a set of token indexes.
type positions uint64

func (p positions) each(yield func(int) bool) {
	for ; p != 0 && yield(bits.TrailingZeros64(uint64(p))); p &= p - 1 {
	}
}

// where returns the positions of the tokens that pass a test.
func where(tokens []token, test func(token) bool) (found positions) {
	for i, t := range tokens {
		if test(t) {
			found |= 1 << i
		}
	}
	return found
}

// keyOf hashes the words of a line and their places. Values add nothing, so
// subtracting a word's term gives the key of the line with a value there.
func keyOf(tokens []token) uint64 {
	key := uint64(len(tokens))
	for i, t := range tokens {
		key += term(t, i)
	}
	return key
}

func term(t token, place int) uint64 { return bits.RotateLeft64(t.word, place) }

func keyWithout(key uint64, tokens []token, holes positions) uint64 {
	for i := range holes.each {
		key -= term(tokens[i], i)
	}
	return key
}

// A group is the lines of one pattern.
type group struct {
	key      uint64
	tokens   []token // those of the example, widened to fit every line
	template template
	example  string
	tally
	sources []Source // the rows that Merge has put here
}

type tally struct {
	count, earlier int // lines of the window, and of the one before it
	first, last    time.Time
}

func (t *tally) add(other tally) {
	t.count += other.count
	t.earlier += other.earlier
	if !other.first.IsZero() && (t.first.IsZero() || other.first.Before(t.first)) {
		t.first = other.first
	}
	if other.last.After(t.last) {
		t.last = other.last
	}
}

// learnJoints notes how another line of the group joins its values.
func (g *group) learnJoints(other []token) {
	for i := range other {
		g.tokens[i].joints |= other[i].joints
	}
}

// widen makes values of the words at some positions.
func (g *group) widen(at positions) {
	g.key = keyWithout(g.key, g.tokens, at)
	for i := range at.each {
		g.tokens[i] = token{kind: learned}
	}
}

func (g *group) learned() positions {
	return where(g.tokens, func(t token) bool { return t.kind == learned })
}

// absorb adds the lines of another group.
func (g *group) absorb(other *group) {
	// The example must be a line of the window. One with words under its
	// wildcards is better, since it shows Merge what was learned.
	if other.count > 0 && (g.count == 0 || g.learned() == 0 && other.learned() != 0) {
		*g, *other = *other, *g
	}
	g.template = g.template.join(other.template)
	if len(other.tokens) == len(g.tokens) {
		g.learnJoints(other.tokens)
		for i := range other.learned().each {
			if g.tokens[i].kind.isValue() {
				g.tokens[i] = token{kind: learned}
			}
		}
	}
	g.add(other.tally)
	g.sources = append(g.sources, other.sources...)
}

// unite joins the groups that have the same key, keeping their order.
func unite(groups []*group, key func(*group) uint64) []*group {
	byKey := make(map[uint64]*group, len(groups))
	return slices.DeleteFunc(groups, func(g *group) bool {
		first, seen := byKey[key(g)]
		if seen {
			first.absorb(g)
		} else {
			byKey[key(g)] = g
		}
		return seen
	})
}

// runKey is the group's key once a learned value and the values beside it are
// one run. It takes the word at hole for a value, and says which token that joins.
func (g *group) runKey(hole int) (key uint64, run int) {
	length, inRun := 0, false
	for i, t := range g.tokens {
		isValue := t.kind.isValue() || i == hole
		if !isValue {
			key += term(t, length)
		}
		if !isValue || !inRun {
			length++
		}
		if inRun = isValue; i == hole {
			run = length - 1
		}
	}
	return key + uint64(length), run
}

// finish generalises groups and sorts them, the most frequent first.
func finish(groups []*group) []*group {
	groups = generalise(groups)
	widenJoined(groups)
	groups = unite(groups, func(g *group) uint64 {
		key, _ := g.runKey(-1)
		return key
	})
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.count, a.count) })
	return groups
}

func (g *group) row() Pattern {
	return Pattern{Pattern: g.template.String(), Count: g.count, Example: g.example, FirstUTC: g.first.UTC(), LastUTC: g.last.UTC()}
}

func (g *group) overflowRow() Pattern {
	row := g.row()
	row.Pattern, row.Overflow = overflowText, true
	return row
}
