package redact

import (
	"io"
	"strings"
)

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

// Reader returns a reader of src with its secrets hidden, in bounded memory.
// It reads ahead by at least Context bytes, so it suits files, not live streams.
func (r *Redactor) Reader(src io.Reader) io.Reader {
	if r == nil {
		return src
	}
	return &reader{redactor: r, src: src, raw: make([]byte, 0, 8*Context)}
}

type reader struct {
	redactor *Redactor
	src      io.Reader
	raw      []byte // context, then the bytes that are not yet redacted
	done     int    // where those start
	ready    []byte // redacted and not yet read
	err      error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.fill()
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

func (r *reader) fill() {
	if old := r.done - Context; old > 0 {
		r.raw, r.done = r.raw[:copy(r.raw, r.raw[old:])], Context
	}
	for len(r.raw) < cap(r.raw) && r.err == nil {
		var n int
		n, r.err = r.src.Read(r.raw[len(r.raw):cap(r.raw)])
		r.raw = r.raw[:len(r.raw)+n]
	}
	from, to := r.done, len(r.raw)
	if r.err == nil {
		to -= Context
	}
	if spans := r.redactor.find(view(r.raw), from, to); len(spans) > 0 {
		to = max(to, spans[len(spans)-1].End) // so that no secret is shown as two
		r.ready = r.redactor.replace(nil, view(r.raw), spans, from, to)
	} else {
		r.ready = r.raw[from:to]
	}
	r.done = to
}
