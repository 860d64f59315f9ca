package redact

import (
	"cmp"
	"slices"
	"strings"
)

// A cue is a short text, of three bytes or more, near which a secret may be.
// The scan looks only for cues, so ordinary text costs one table lookup a byte.
type cue struct {
	text string
	rule rule
	next uint8 // 1 + the position of the next cue with the same hash
}

type rule uint8

const (
	ruleName rule = iota
	ruleToken
	ruleHash
	ruleURL
	ruleScheme
	ruleProgram
	rulePgpass
	ruleSQL
	rulePrivateKey
	rulePlaceholder
)

const indexBits = 14

// An index finds cues by the hash of their first three bytes.
type index struct {
	first [1 << indexBits]uint8 // 1 + a position in cues, or 0
	cues  []cue
}

func newIndex() *index {
	x := new(index)
	add := func(r rule, texts ...string) {
		for _, text := range texts {
			slot := &x.first[hash(text[0], text[1], text[2])]
			x.cues = append(x.cues, cue{text, r, *slot})
			*slot = uint8(len(x.cues))
		}
	}
	add(ruleName, "pass", "pwd", "secret", "token", "key", "psk", "auth", "cookie", "credential", "rootpw", "bindpw")
	add(ruleToken, strings.Fields(tokenPrefixes)...)
	add(ruleHash, strings.Fields(hashPrefixes)...)
	add(ruleURL, "://")
	add(ruleScheme, "bearer ", "basic ")
	add(ruleProgram, strings.Fields(programs)...)
	add(rulePgpass, ":*:", ":5432:", ":5433:", ":6432:")
	add(ruleSQL, "identified by ")
	add(rulePrivateKey, "PRIVATE KEY", "Private-Lines: ")
	add(rulePlaceholder, PlaceholderPrefix)
	return x
}

// hash ignores letter case.
func hash(a, b, c byte) uint32 {
	return (uint32(a) | uint32(b)<<8 | uint32(c)<<16 | 0x202020) * 0x9E3779B1 >> (32 - indexBits)
}

// skip returns the first position in [i, stop) at which a cue may start, or stop.
func (x *index) skip(text string, i, stop int) int {
	for ; i+8 <= len(text) && i+4 <= stop; i += 4 {
		t := text[i : i+8]
		if x.first[hash(t[0], t[1], t[2])]|x.first[hash(t[1], t[2], t[3])]|
			x.first[hash(t[2], t[3], t[4])]|x.first[hash(t[3], t[4], t[5])] != 0 {
			break
		}
	}
	for ; i < stop && i+3 <= len(text); i++ {
		if x.first[hash(text[i], text[i+1], text[i+2])] != 0 {
			return i
		}
	}
	return stop
}

// A scanner collects the secrets of one text.
type scanner struct {
	text  string
	spans []Span

	// Each of these is the end of what a rule has already examined. Cues before
	// it are passed over, which keeps the scan linear.
	hiddenTo, nameTo, tokenTo, commandTo, blockTo int
}

// find returns, in order, the secrets that overlap text[from:to].
func (r *Redactor) find(text string, from, to int) []Span {
	if r == nil || from >= to {
		return nil
	}
	s, x := scanner{text: text}, r.index
	for i := x.skip(text, restart(text, from), to); i < to; i = x.skip(text, max(i+1, s.hiddenTo), to) {
		for n := x.first[hash(text[i], text[i+1], text[i+2])]; n != 0; n = x.cues[n-1].next {
			if c := &x.cues[n-1]; hasPrefixFold(text[i:], c.text) {
				s.apply(c, i)
			}
		}
	}
	return slices.DeleteFunc(joined(s.spans), func(span Span) bool { return span.End <= from || span.Start >= to })
}

func (s *scanner) apply(c *cue, i int) {
	end := i + len(c.text)
	exact := s.text[i:end] == c.text
	switch {
	case c.rule == ruleName:
		s.named(i)
	case c.rule == ruleScheme:
		s.scheme(i, end)
	case c.rule == ruleSQL:
		s.quotedAt(end, certain)
	case !exact: // the other cues have one spelling
	case c.rule == ruleToken:
		s.token(i, end)
	case c.rule == ruleHash:
		s.passwordHash(i, end)
	case c.rule == ruleURL:
		s.url(end)
	case c.rule == ruleProgram:
		s.command(i)
	case c.rule == rulePgpass:
		s.pgpass(i)
	case c.rule == rulePrivateKey:
		s.privateKey(i, end)
	case c.rule == rulePlaceholder && startsWithPlaceholder(s.text[i:]):
		s.hiddenTo = i + PlaceholderLen
	}
}

// hide records text[start:end] as a secret, unless it was redacted before.
func (s *scanner) hide(start, end int) {
	if start < end && !HasPlaceholder(s.text[start:end]) {
		s.spans = append(s.spans, Span{start, end})
	}
}

// take is hide for a secret that follows its cue directly, so that the scan
// can go on after it.
func (s *scanner) take(start, end int) {
	if start >= end || HasPlaceholder(s.text[start:end]) {
		return
	}
	s.spans = append(s.spans, Span{start, end})
	s.nameTo = max(s.nameTo, end)
	// A key that opens inside the secret goes on over the next lines.
	if !strings.Contains(s.text[start:min(end+len(" PRIVATE KEY"), len(s.text))], "PRIVATE KEY") {
		s.hiddenTo = max(s.hiddenTo, end)
	}
}

// joined sorts spans and unites those that overlap.
func joined(spans []Span) []Span {
	if len(spans) < 2 {
		return spans
	}
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	out := spans[:1]
	for _, span := range spans[1:] {
		if last := &out[len(out)-1]; span.Start < last.End {
			last.End = max(last.End, span.End)
		} else {
			out = append(out, span)
		}
	}
	return out
}

// at returns text[i], and a line break beyond either end of the text.
func (s *scanner) at(i int) byte {
	if i < 0 || i >= len(s.text) {
		return '\n'
	}
	return s.text[i]
}

// over returns the end of the run of class c at i, at most n bytes on.
func (s *scanner) over(i int, c class, n int) int {
	for end := min(i+n, len(s.text)); i < end && is(s.text[i], c); {
		i++
	}
	return i
}

// until returns the next position of class c from i, at most n bytes on.
func (s *scanner) until(i int, c class, n int) int {
	for end := min(i+n, len(s.text)); i < end && !is(s.text[i], c); {
		i++
	}
	return i
}

// back returns the start of the run of class c that ends at i, at most n bytes back.
func (s *scanner) back(i int, c class, n int) int {
	for start := max(i-n, 0); i > start && is(s.text[i-1], c); {
		i--
	}
	return i
}

// line returns the rest of the line at i, without its ending and cut at limit,
// and where the next one starts.
func (s *scanner) line(i, limit int) (line string, next int) {
	line, _, _ = strings.Cut(s.text[i:limit], "\n")
	return strings.TrimSuffix(line, "\r"), min(i+len(line)+1, limit)
}
