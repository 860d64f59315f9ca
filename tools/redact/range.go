package redact

import "strings"

// Context is how many bytes before and after a piece of text decide what is
// hidden in it. With that much on each side, or the text's real start and end,
// Range hides all that redacting the whole text would.
const Context = 32 << 10

// reach is how far a secret may extend past the word that announces it. The
// rest of Context is for the rules that look at what precedes that word.
const reach = Context - 2<<10

// A Span is the raw bytes [Start, End) of one secret. It never contains a line
// break: a secret of several lines has a span for each.
type Span struct{ Start, End int }

// Spans returns the secrets of b in order. Bytes(b) is b with each of them
// replaced by PlaceholderLen bytes.
func (r *Redactor) Spans(b []byte) []Span {
	return r.find(view(b), 0, len(b))
}

// Range returns b[from:to] with its secrets hidden, using the rest of b as
// context. A secret that is partly in the range gives its whole placeholder.
// The cost follows the size of the range and of its lines, not that of b.
func (r *Redactor) Range(b []byte, from, to int) []byte {
	spans := r.find(view(b), from, to)
	if len(spans) == 0 {
		return b[from:to]
	}
	return r.replace(nil, view(b), spans, from, to)
}

// restart returns where a scan must begin so as to know all about text[from:]:
// the nearest earlier line that cannot be the continuation of a secret.
func restart(text string, from int) int {
	floor := max(0, from-Context)
	lineStart := func(i int) int { return floor + strings.LastIndexByte(text[floor:i], '\n') + 1 }
	start := lineStart(from)
	for start > floor {
		end := start - 1
		start = lineStart(end)
		if line := text[start:end]; indentation(line) == 0 && !continuesKey(line) {
			break
		}
	}
	return start
}
