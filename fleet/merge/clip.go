package merge

import (
	"slices"
	"unicode/utf8"
)

const (
	// maxCutNames is how many shortened fields are named.
	maxCutNames = 6
	// leastShare is the smallest piece of a field that is worth showing.
	leastShare = 160
)

// A position says how far each part of something has been shown: for an object
// the offset into each member, and for a plan the next item of each section.
// Nil is the start.
type position []int

// clip returns as much of an object as fits in room, going on from a position.
// Short members are whole, and long ones share what is left. Cut has the bytes
// that remain of each, and is nil at the end. Joining the pieces' strings and
// arrays gives the object back.
func clip(object value, from position, room int) (piece value, next position, cut map[string]int) {
	type member struct {
		name         []byte
		value, piece value
	}
	var members []member
	for name, v := range object.parts() {
		members = append(members, member{name: name, value: v})
	}
	next = make(position, len(members))
	copy(next, from)
	left := func(i int) int { return len(members[i].value) - next[i] }
	var open []int
	for i := range members {
		if left(i) > 0 {
			open = append(open, i)
		}
	}
	slices.SortStableFunc(open, func(a, b int) int { return left(a) - left(b) })

	room -= len("{}")
	for n, i := range open {
		m := &members[i]
		label := len(m.name) + len(`"":,`)
		share := min(room, max(room/(len(open)-n), leastShare))
		// The first piece is taken even if it is too large, so that paging ends.
		if part, end := window(m.value, next[i], share-label); label+len(part) <= room || n == 0 {
			m.piece, next[i], room = part, end, room-label-len(part)
		}
	}

	piece = value("{")
	for _, m := range members {
		if m.piece != nil {
			piece = append(piece.next(m.name), m.piece...)
		}
	}
	for _, i := range slices.Backward(open) {
		if left(i) > 0 && len(cut) < maxCutNames {
			if cut == nil {
				cut = map[string]int{}
			}
			cut[string(members[i].name)] = left(i)
		}
	}
	return append(piece, '}'), next, cut
}

// clipWithin is clip for a caller that must also fit what it says about the cut.
func clipWithin(object value, from position, room int, finish func(piece value, next position, cut map[string]int) value) value {
	for inner := room; ; {
		out := finish(clip(object, from, inner))
		if len(out) <= room || inner <= 0 {
			return out
		}
		inner -= len(out) - room + 16 // a margin, as the cut's numbers grow
	}
}

// window returns the part of v from an offset that fits in room, as a value of
// the same kind, and the offset after it. It always takes something.
func window(v value, from, room int) (piece value, next int) {
	switch {
	case from == 0 && len(v) <= max(room, len("[]")):
		return v, len(v)
	case v.isString():
		return textWindow(v, max(from, 1), room-len(`""`))
	case !v.isObject() && !v.isArray():
		return v, len(v)
	}
	piece = value{v[0]}
	for name, part := range v.parts() {
		start := v.offset(part)
		if start+len(part) <= from {
			continue
		}
		longer, begun := piece.next(name), len(piece) > 1
		space := room - len(longer) - 1
		if begun && v.isArray() && len(part) > space { // a row is split only if no page could hold it
			return append(piece, v.closer()), start
		}
		inner, end := window(part, max(from-start, 0), space)
		if begun && len(inner) > space {
			return append(piece, v.closer()), start
		}
		if piece = append(longer, inner...); end < len(part) { //nolint:gocritic // longer is piece with a label
			return append(piece, v.closer()), start + end
		}
	}
	return append(piece, v.closer()), len(v)
}

// textWindow cuts between characters, and after a line if one ends in the second half.
func textWindow(v value, from, room int) (piece value, next int) {
	closing := len(v) - 1
	end, lineEnd := from, 0
	for end < closing {
		_, size := utf8.DecodeRune(v[end:])
		if v[end] == '\\' {
			if size = len(`\n`); v[end+1] == 'u' {
				size = len(`\u0000`)
			}
		}
		if end > from && end+size-from > room {
			if lineEnd-from > room/2 && lineEnd > from {
				end = lineEnd
			}
			break
		}
		if end += size; string(v[end-size:end]) == `\n` {
			lineEnd = end
		}
	}
	if next = end; end == closing {
		next = len(v)
	}
	return slices.Concat(value(`"`), v[from:end], value(`"`)), next
}
