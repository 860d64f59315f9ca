package patterns

import (
	"bytes"
	"slices"
	"strings"
)

// A template is the text that all lines of a group fit. Tokens decide which
// lines belong together; the template only describes them, punctuation included.
type template []byte

// blank is a template's wildcard. As one byte it is quick to find, and no
// literal text can match a part of it.
const (
	blank     = 0
	blankText = "\x00"
)

func parseTemplate(pattern string) template {
	return template(strings.ReplaceAll(pattern, Wildcard, blankText))
}

func (t template) String() string {
	return strings.ReplaceAll(string(t), blankText, Wildcard)
}

// templateOf hides the numbers among a line's pieces, and the rest of a cut line.
func templateOf(line []byte, pieces []piece, cut bool) template {
	t, done := make(template, 0, len(line)+1), 0
	for i := range pieces {
		if p := &pieces[i]; p.kind == number {
			t, done = append(t, line[done:p.start]...).withBlank(), p.end
		}
	}
	if t = append(t, line[done:]...); cut {
		t = t.withBlank()
	}
	return t
}

// withBlank appends a wildcard, or extends the last one over what joins the
// parts of a date, an address or a list.
func (t template) withBlank() template {
	if head := bytes.TrimRight(t, " \t:,;#|./-+%"); len(head) > 0 && head[len(head)-1] == blank {
		return head
	}
	return append(t, blank)
}

// fits reports whether t matches all of line, which may be another template.
// It tells hidden, unless that is nil, what each wildcard stands for.
func (t template) fits(line []byte, hidden func(start, end int)) bool {
	for at, first := 0, true; ; first = false {
		end := bytes.IndexByte(t, blank)
		var skip int
		switch {
		case first && end < 0:
			return bytes.Equal(t, line)
		case end >= 0:
			skip = bytes.Index(line[at:], t[:end])
		case bytes.HasSuffix(line[at:], t):
			skip = len(line) - at - len(t)
		default:
			return false
		}
		if skip < 0 || first && skip > 0 {
			return false
		}
		if hidden != nil && skip > 0 {
			hidden(at, at+skip)
		}
		if end < 0 {
			return true
		}
		at, t = at+skip+end, t[end+1:]
	}
}

// join returns a template for the lines of both: the words that they share,
// and between those as much as they agree on.
func (t template) join(other template) template {
	if t.fits(other, nil) {
		return t
	}
	var out template
	for a, b := atoms(t), atoms(other); len(a)+len(b) > 0; {
		i, j := nextSharedWord(a, b)
		out = out.withCommon(a[:i], b[:j])
		a, b = a[i:], b[j:]
	}
	return out
}

// nextSharedWord returns the ends of the nearest word that a and b share, or
// their lengths if there is none within reach.
func nextSharedWord(a, b []string) (endA, endB int) {
	const reach = 256
	for distance := range min(len(a)+len(b), reach) {
		for i := max(0, distance-len(b)+1); i <= distance && i < len(a); i++ {
			if inWord(a[i][0]) && a[i] == b[distance-i] {
				return i + 1, distance - i + 1
			}
		}
	}
	return len(a), len(b)
}

// withCommon appends what a and b agree on: atom by atom if they are equally
// long, else at their two ends.
func (t template) withCommon(a, b []string) template {
	if len(a) > len(b) {
		a, b = b, a
	}
	if more := len(b) - len(a); more > 0 {
		head, tail := 0, len(a)
		for head < len(a) && a[head] == b[head] {
			head++
		}
		for tail > 0 && a[tail-1] == b[more+tail-1] {
			tail--
		}
		if tail < head {
			// What b has more may go anywhere between the two, and best into a wildcard.
			tail += max(0, slices.Index(a[tail:min(head+1, len(a))], blankText))
			head = tail
		}
		a = slices.Concat(a[:head], []string{blankText}, a[tail:])
		b = a
	}
	for i, atom := range a {
		if atom == b[i] && atom != blankText {
			t = append(t, atom...)
		} else {
			t = t.withBlank()
		}
	}
	return t
}

// atoms splits a template into words and single other bytes. A host name or a
// path is one word, so that a wildcard never stands for a part of it.
func atoms(t template) []string {
	text, list := string(t), make([]string, 0, len(t)/2)
	for start, end := 0, 1; start < len(t); start, end = end, end+1 {
		for inWord(t[start]) && end < len(t) {
			c, next := t[end], byteAt(t, end+1)
			if !inWord(c) && (classOf(c) == 0 || !inWord(next)) && (c != ':' || next != '/') {
				break
			}
			end++
		}
		list = append(list, text[start:end])
	}
	return list
}

func inWord(c byte) bool { return classOf(c)&(alphanumeric|slash) != 0 }
