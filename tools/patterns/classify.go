package patterns

import (
	"bytes"
	"slices"
)

// A kind says how sure it is that a piece of a line varies.
type kind uint8

const (
	number  kind = iota // a number, address or time: always shown as a wildcard
	name                // a path, host or id: masked, yet shown while all lines agree on it
	learned             // a word that evidence has made a value
	plain               // a word that evidence may make a value
	label               // like "STOPPING" or "stopped": a value only on strong evidence
	fixed               // a key, an outcome or grammar
)

func (k kind) isValue() bool { return k <= learned }

// A lineReader classifies the pieces of one line, from left to right.
type lineReader struct {
	line     []byte
	pieces   []piece
	words    *lexicon
	valueEnd int // pieces before this offset are inside the value of a key
}

func (r *lineReader) classify(i int) token {
	p := &r.pieces[i]
	text := r.line[p.start:p.end]
	before := new(piece)
	if i > 0 {
		before = &r.pieces[i-1]
	}
	gap := r.line[before.end:p.start]
	assigned := i > 0 && isAssignment(gap)
	prose := before.role&holdsProse != 0 || assigned && r.endsInProse(before) && r.isKey(before)
	if (assigned && !prose || isUserAgent(p, text, gap)) && p.start >= r.valueEnd {
		r.valueEnd = endOfValue(r.line, p, gap)
	}
	inValue := p.start < r.valueEnd
	owner := before.role&namesAccount != 0 && (assigned || len(bytes.Trim(gap, ` :'"`)) == 0 && byteAt(gap, 0) != '=')
	event := assigned && prose && p.has&(digit|slash|atSign) == 0 && endOfValue(r.line, p, gap) == p.end // as in event=order.paid

	if k, ok := shapeOf(p, text); ok && !event && (p.has&digit != 0 || !r.isKey(p)) {
		return token{kind: k}
	}
	switch {
	case r.isKey(p):
		return token{kind: fixed}
	case r.isInAddress(i):
		return token{kind: number}
	case p.role&unit != 0 && i > 0 && before.kind == number && len(gap) <= 1:
		return token{kind: name}
	case p.role&calendar != 0 && p.has&upper != 0 && r.nearNumber(i):
		return token{kind: number}
	case inValue && (p.has&lower != 0 || !assigned) && p.role&outcome == 0 && (!isParticiple(text) || isCompound(p, text) || isNoun(before, text)):
		return token{kind: name}
	case p.role&constant != 0, r.isVerb(i):
		return token{kind: fixed, owner: owner}
	case prose && (assigned || r.isQuoted(p) || byteAt(gap, 0) == ':'):
		return token{kind: label}
	case isParticiple(text):
		return token{kind: label, owner: owner, hinted: r.isHinted(i, gap)}
	case owner, inValue && byteAt(r.line, r.valueEnd) == '"', r.isQuoted(p) && p.has&(lower|foreign) != 0:
		return token{kind: name}
	case p.has&(lower|foreign) == 0:
		return token{kind: label}
	case assigned:
		return token{kind: name}
	}
	return token{kind: plain, hinted: r.isHinted(i, gap), sender: r.isSender(i)}
}

// shapeOf recognises the values that need no context.
func shapeOf(p *piece, text []byte) (k kind, isValue bool) {
	switch {
	case p.role&(constant|calendar) != 0:
		return 0, false
	case p.has&digit != 0:
		if classOf(text[0])&(digit|dash) != 0 {
			return number, true
		}
		return name, true
	case p.has&slash != 0:
		return name, p.has&(dot|dash) != 0 || bytes.Count(text, []byte("/")) != 1
	case p.has&atSign != 0:
		return name, true
	case p.has&dot != 0:
		// With capitals it is more often a class or a method than a host or a file.
		return name, p.has&upper == 0
	}
	return name, len(text) > 1 && p.has != lower|upper && isHex(text)
}

func isHex(text []byte) bool {
	for _, c := range text {
		if (c|0x20)-'a' >= 6 {
			return false
		}
	}
	return true
}

// isAssignment reports whether gap joins a key to its value, as in k=v, k = v
// and "k": "v". In "k= v" the value is empty.
func isAssignment(gap []byte) bool {
	if len(gap) == 1 {
		return gap[0] == '='
	}
	if rest, ok := bytes.CutPrefix(gap, []byte(`":`)); ok {
		return len(bytes.Trim(rest, ` "[`)) == 0
	}
	if rest, ok := bytes.CutPrefix(gap, []byte(" =")); ok {
		gap = bytes.TrimLeft(rest, " ")
	} else if gap, ok = bytes.CutPrefix(gap, []byte("=")); !ok {
		return false
	}
	return len(bytes.Trim(gap, `"'[(<{*`)) == 0
}

// endOfValue returns where the value of a key ends, given its first piece.
func endOfValue(line []byte, p *piece, gap []byte) int {
	if bytes.IndexByte(gap[1:], '"') >= 0 {
		return p.start + bytes.IndexByte(line[p.start:], '"')
	}
	if gap[len(gap)-1] == '[' {
		return p.start + bytes.IndexByte(line[p.start:], ']')
	}
	end := p.end
	for end < len(line) && line[end] > ' ' && line[end] != ',' && line[end] != ';' && line[end] != '=' {
		end++
	}
	return end
}

// endsInProse reports whether a key ends in a word such as "error", as last_error and lastError do.
func (r *lineReader) endsInProse(key *piece) bool {
	start := key.end - 1
	for start > key.start && classOf(r.line[start]) == lower && classOf(r.line[start-1])&(lower|upper) != 0 {
		start--
	}
	return start > key.start && r.words.roleOf(r.line[start:key.end])&holdsProse != 0
}

// isUserAgent reports whether a piece such as Mozilla/5.0 opens a quoted field that follows another.
func isUserAgent(p *piece, text, gap []byte) bool {
	return p.has&(slash|digit) == slash|digit && classOf(text[0]) != digit && bytes.HasSuffix(gap, []byte(`" "`))
}

// isNoun tells database=billing from phase=starting.
func isNoun(key *piece, text []byte) bool {
	return key.role&pointsAtName != 0 && text[len(text)-1] == 'g'
}

// isSender reports whether a word follows a line's time as a program or a host does.
func (r *lineReader) isSender(i int) bool {
	if i == 0 || i+1 == len(r.pieces) || r.pieces[i-1].token != 0 || r.pieces[0].kind != number {
		return false
	}
	p, after := &r.pieces[i], byteAt(r.line, r.pieces[i+1].end)
	return p.has&dot != 0 || byteAt(r.line, p.end+1) == '[' || after == ':' || after == '[' || after == '('
}

// isCompound reports whether a word is made of several, as in UnitRemoved.
func isCompound(p *piece, text []byte) bool {
	return p.has&(dot|dash) != 0 || slices.ContainsFunc(text[1:], func(c byte) bool { return classOf(c) == upper })
}

// isInAddress reports whether a word such as "be" or "dead" is a group of a MAC or IPv6 address.
func (r *lineReader) isInAddress(i int) bool {
	p := &r.pieces[i]
	if byteAt(r.line, p.start-1) != ':' && byteAt(r.line, p.end) != ':' || p.end-p.start > 4 || !isHex(r.line[p.start:p.end]) {
		return false
	}
	start, end := p.start, p.end
	for isAddressByte(byteAt(r.line, start-1)) {
		start--
	}
	for isAddressByte(byteAt(r.line, end)) {
		end++
	}
	return bytes.Count(r.line[start:end], []byte(":")) > 2
}

func isAddressByte(c byte) bool { return c == ':' || classOf(c) == digit || (c|0x20)-'a' < 6 }

func (r *lineReader) isKey(p *piece) bool {
	c, next := byteAt(r.line, p.end), byteAt(r.line, p.end+1)
	return c == '=' || c == ' ' && next == '=' || c == '"' && next == ':' && r.isQuoted(p) && r.opensMember(p.start-2)
}

// lacksValue reports whether piece i is a key whose value has no piece, as in k="" and k=[].
func (r *lineReader) lacksValue(i int) bool {
	if !r.isKey(&r.pieces[i]) {
		return false
	}
	return i+1 == len(r.pieces) || r.isKey(&r.pieces[i+1]) && byteAt(r.line, r.pieces[i+1].start-2) != '{'
}

// opensMember reports whether a member of a JSON object may start after offset i.
func (r *lineReader) opensMember(i int) bool {
	for byteAt(r.line, i) == ' ' {
		i--
	}
	c := byteAt(r.line, i)
	return c == '{' || c == ',' || c == 0
}

func (r *lineReader) isQuoted(p *piece) bool {
	open, end := byteAt(r.line, p.start-1), byteAt(r.line, p.end)
	return (open == '"' || open == '\'' || open == '`') && (end == open || end == '\'')
}

func (r *lineReader) nearNumber(i int) bool {
	if i > 0 && r.pieces[i-1].kind == number {
		return true
	}
	return i+1 < len(r.pieces) && (r.pieces[i+1].has&digit != 0 || r.pieces[i+1].role&calendar != 0)
}

// isVerb reports whether piece i follows words such as "cannot" or "failed to".
func (r *lineReader) isVerb(i int) bool {
	if i == 0 {
		return false
	}
	before := &r.pieces[i-1]
	if i > 1 && string(r.line[before.start:before.end]) == "to" {
		return r.pieces[i-2].role&precedesVerb != 0
	}
	return before.role&(precedesVerb|outcome|action) == precedesVerb && r.pieces[i].start == before.end+1
}

// isHinted reports whether a word is spelt or placed like a name: alone in
// brackets, or ending a phrase that starts like "for", "host" or "key:".
func (r *lineReader) isHinted(i int, gap []byte) bool {
	p := &r.pieces[i]
	after := byteAt(r.line, p.end)
	if open := byteAt(r.line, p.start-1); open == '(' && after == ')' || open == '[' && after == ']' || open == '<' && after == '>' {
		return true
	}
	if i == 0 {
		return false
	}
	if p.has&(dot|dash|slash) != 0 {
		return true
	}
	if r.pieces[i-1].role&pointsAtName == 0 && bytes.IndexByte(gap, ':') < 0 {
		return false
	}
	if after != ' ' || i+1 == len(r.pieces) {
		return true
	}
	next := &r.pieces[i+1]
	return next.start > p.end+1 || next.role&constant != 0 || next.has&digit != 0 ||
		r.isKey(next) || isParticiple(r.line[next.start:next.end])
}
