package patterns

import (
	"cmp"
	"math/bits"
	"slices"
)

// How many different words at one place of otherwise equal lines show that the
// place holds a value. A program has a few messages that differ in one word,
// but seldom many.
const (
	enoughHinted = 3  // where names often stand
	enoughPlain  = 5  // anywhere, among at least three constant words
	enoughLabels = 8  // of any spelling, or among two constant words
	enoughAlone  = 20 // beside a single constant word
)

// maxRounds bounds how often one finding may lead to another.
const maxRounds = 4

// generalise unites the groups that differ only in words which prove to be values.
func generalise(groups []*group) []*group {
	for range maxRounds {
		before := len(groups)
		for _, propose := range []func([]*group) proposal{hintedWords, eachWord, learnedPlaces, rareWords} {
			if widenAll(groups, propose(groups)) {
				groups = unite(groups, func(g *group) uint64 { return g.key })
			}
		}
		if len(groups) == before {
			break
		}
	}
	return groups
}

// A proposal names sets of a group's words that may be values. Groups that are
// equal but for such holes are siblings, and are the evidence for each other.
type proposal func(g *group, try func(holes positions))

func isOpen(t token) bool { return t.kind == plain || t.kind == label || t.owner }

func hintedWords([]*group) proposal {
	return func(g *group, try func(positions)) {
		try(where(g.tokens, func(t token) bool { return t.hinted }))
	}
}

func eachWord([]*group) proposal {
	return func(g *group, try func(positions)) {
		for i := range where(g.tokens, isOpen).each {
			try(1 << i)
		}
	}
}

// learnedPlaces proposes the places where groups of the same length have values.
func learnedPlaces(groups []*group) proposal {
	known := learnedByLength(groups)
	return func(g *group, try func(positions)) {
		open := where(g.tokens, isOpen)
		var all positions
		for _, holes := range known[len(g.tokens)] {
			try(holes & open)
			all |= holes
		}
		if len(known[len(g.tokens)]) > 1 {
			try(all & open)
		}
	}
}

// learnedByLength lists a few sets of learned positions for each length of line.
func learnedByLength(groups []*group) (known [maxTokens + 1][]positions) {
	const few = 8
	for _, g := range groups {
		sets := &known[len(g.tokens)]
		if at := g.learned(); at != 0 && len(*sets) < few && !slices.Contains(*sets, at) {
			*sets = append(*sets, at)
		}
	}
	return known
}

// rareWords finds lines in which several words vary at once, so that no two
// differ in only one: their constant words are in far more groups than the rest.
func rareWords(groups []*group) proposal {
	groupsWith := make(map[uint64]int32)
	for _, g := range groups {
		for i, t := range g.tokens {
			if t.word != 0 {
				groupsWith[term(t, i)]++
			}
		}
	}
	return func(g *group, try func(positions)) {
		words := where(g.tokens, func(t token) bool { return t.word != 0 })
		var counts []int32
		for i := range words.each {
			counts = append(counts, groupsWith[term(g.tokens[i], i)])
		}
		if len(counts) < 4 {
			return
		}
		// Most words must stay, so the middle one is taken to be constant.
		slices.Sort(counts)
		usual := counts[(len(counts)-1)/2]
		var holes positions
		for i := range words.each {
			if t := g.tokens[i]; t.kind == plain && groupsWith[term(t, i)]*enoughHinted <= usual {
				holes |= 1 << i
			}
		}
		try(holes)
	}
}

type sibling struct {
	key   uint64 // of the group without its holes
	holes positions
	index int
}

// widenAll weighs a proposal and reports whether any group changed. All is
// decided before anything changes, so the order of the lines does not matter.
func widenAll(groups []*group, propose proposal) (changed bool) {
	all := make([]sibling, 0, 2*len(groups))
	for i, g := range groups {
		all = append(all, sibling{g.key, 0, i})
		propose(g, func(holes positions) {
			if holes != 0 {
				all = append(all, sibling{keyWithout(g.key, g.tokens, holes), holes, i})
			}
		})
	}
	if len(all) == len(groups) {
		return false
	}
	slices.SortFunc(all, func(a, b sibling) int { return cmp.Compare(a.key, b.key) })
	values := make([]positions, len(groups))
	for start, end := 0, 0; start < len(all); start = end {
		for end < len(all) && all[end].key == all[start].key {
			end++
		}
		if end-start > 1 {
			weigh(groups, all[start:end], values)
		}
	}
	for i, at := range values {
		groups[i].widen(at)
		changed = changed || at != 0
	}
	return changed
}

// weigh adds to values the holes that a family of siblings shows to be values.
func weigh(groups []*group, family []sibling, values []positions) {
	var holes positions
	length := len(groups[family[0].index].tokens)
	for _, s := range family {
		if holes |= s.holes; len(groups[s.index].tokens) != length {
			return // only hashes are equal
		}
	}
	shared := where(groups[family[0].index].tokens, func(t token) bool { return t.word != 0 }) &^ holes
	for i := range holes.each {
		e := evidence{context: bits.OnesCount64(uint64(shared))}
		for _, s := range family {
			e.see(groups[s.index].tokens[i])
		}
		for _, s := range family {
			if t := groups[s.index].tokens[i]; t.word != 0 && e.makesValue(t) {
				values[s.index] |= 1 << i
			}
		}
	}
}

// evidence is what a family of siblings has at one place.
type evidence struct {
	context        int // constant words that they share
	plain, labels  []uint64
	value, learned bool
}

func (e *evidence) see(t token) {
	note := func(words []uint64) []uint64 {
		if len(words) == enoughAlone || slices.Contains(words, t.word) {
			return words
		}
		return append(words, t.word)
	}
	switch t.kind {
	case learned:
		e.value, e.learned = true, true
	case number, name:
		e.value = true
	case plain:
		e.plain = note(e.plain)
	case label:
		e.labels = note(e.labels)
	case fixed:
	}
}

func (e *evidence) makesValue(t token) bool {
	words := len(e.plain)
	switch {
	case e.context == 0:
		return false
	case t.owner && e.value:
		return e.context > 1
	case t.kind == fixed:
		return false
	case t.kind == label:
		many := words+len(e.labels) >= enoughLabels && len(e.labels) < words
		return e.context > 1 && (many || len(e.labels) >= enoughAlone || t.hinted && e.learned)
	case e.learned:
		return true
	case e.context == 1:
		return words >= enoughAlone
	case t.hinted:
		return e.value || words >= enoughHinted
	case e.context == 2:
		return words >= enoughLabels || e.value && words >= enoughHinted
	}
	return e.value || words >= enoughPlain
}

// widenJoined makes a value of the word in "db:5432" or "12 (sh)" where another
// group has values joined in that way, as in "10.0.0.1:5432" or "12 (python3)".
// So it does of the host in "10:00 bastion cron:", given "10:00 web1 cron:".
// The two have different numbers of tokens, so they are never siblings.
func widenJoined(groups []*group) {
	byKey := make(map[uint64]*group, len(groups))
	for _, g := range groups {
		byKey[g.key] = g
	}
	values := make([]positions, len(groups))
	for n, g := range groups {
		words := bits.OnesCount64(uint64(where(g.tokens, func(t token) bool { return t.word != 0 })))
		joined := func(t token) bool { return t.kind == plain && (t.joints != 0 && words > 2 || t.sender && words > 1) }
		for i := range where(g.tokens, joined).each {
			key, run := g.runKey(i)
			t, other := g.tokens[i], byKey[key]
			if other != nil && run < len(other.tokens) && (t.sender || t.joints&^other.tokens[run].joints == 0) {
				values[n] |= 1 << i
			}
		}
	}
	for n, at := range values {
		groups[n].widen(at)
	}
}
