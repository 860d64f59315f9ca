package docker

import (
	"bytes"
	"regexp"
	"slices"
	"time"

	"fleetmcp/tools/redact"
)

const (
	// maxLogLine is how much of one line is kept.
	maxLogLine = 64 << 10
	// entrySize is the length at which the engine cuts a line into several entries.
	entrySize = 16 << 10
	// batchSize is how much text is redacted at once.
	batchSize = 8 * redact.Context
)

// An entry is what is known of a log line besides its text.
type entry struct {
	stream string
	at     time.Time
	end    int // of its text in the batch
}

// A logReader turns the engine's stamped output into redacted lines. It works
// in batches, since a line inside a private key is a secret only by its neighbours.
type logReader struct {
	redactor *redact.Redactor
	emit     func(entry, []byte)
	terminal bool // the output comes without frames
	podman   bool // an entry of any size may be continued by the next

	entries int // as the engine counts them for a tail
	oldest  time.Time

	text    []byte // context that was emitted before, then the waiting lines
	start   int    // of the waiting lines
	waiting []entry
}

// add takes one line of a stream, which had size bytes before it was cut.
func (r *logReader) add(stream string, line []byte, size int) {
	e := entry{stream: stream}
	if stamp, rest, _ := bytes.Cut(line, []byte(" ")); e.at.UnmarshalText(stamp) == nil {
		e.at, line = e.at.UTC(), rest
		if r.terminal {
			line = joinEntries(line)
		}
		size -= len(stamp) + 1
	}
	if r.entries == 0 {
		r.oldest = e.at
	}
	r.entries += 1 + size/entrySize
	r.text = append(r.text, bytes.TrimSuffix(line, []byte("\r"))...)
	r.text = append(r.text, '\n')
	e.end = len(r.text)
	r.waiting = append(r.waiting, e)
	if len(r.text) > batchSize {
		r.flush(false)
	}
}

var stampPattern = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z `)

// joinEntries removes the stamps of a long line's later entries where no frames
// show them. One that stayed could cut a secret in two.
func joinEntries(line []byte) []byte {
	for from := entrySize; from < len(line); {
		at := stampPattern.FindIndex(line[from:])
		if at == nil {
			break
		}
		line = slices.Delete(line, from+at[0], from+at[1])
		from += at[0] + entrySize
	}
	return line
}

// flush emits the lines that have enough text after them, or at the end all.
func (r *logReader) flush(atEnd bool) {
	ready := len(r.waiting)
	for !atEnd && ready > 0 && r.waiting[ready-1].end > len(r.text)-redact.Context {
		ready--
	}
	if ready == 0 {
		return
	}
	end := r.waiting[ready-1].end
	rest := r.redactor.Range(r.text, r.start, end)
	for _, e := range r.waiting[:ready] {
		var line []byte
		line, rest, _ = bytes.Cut(rest, []byte("\n"))
		r.emit(e, line)
	}
	spent := max(0, end-redact.Context)
	r.text, r.start = append(r.text[:0], r.text[spent:]...), end-spent
	r.waiting = append(r.waiting[:0], r.waiting[ready:]...)
	for i := range r.waiting {
		r.waiting[i].end -= spent
	}
}

func (r *logReader) stream(name string) *lineWriter { return &lineWriter{reader: r, stream: name} }

// A lineWriter gathers the lines of one stream, however its writes are split.
type lineWriter struct {
	reader  *logReader
	stream  string
	line    []byte
	size    int
	inStamp bool // of an entry that continues the line
}

func (w *lineWriter) Write(p []byte) (int, error) {
	text := p
	if w.inStamp {
		var ended bool
		_, text, ended = bytes.Cut(p, []byte(" "))
		w.inStamp = !ended
	}
	for part := range bytes.Lines(text) {
		part, complete := bytes.CutSuffix(part, []byte("\n"))
		w.line = append(w.line, part[:min(len(part), maxLogLine-len(w.line))]...)
		w.size += len(part)
		if complete {
			w.endLine()
		}
	}
	return len(p), nil
}

// EndFrame ends a line whose break is missing: the last words of a container
// that was then restarted, or the end of a long line from the driver "local".
// With Docker, only an entry of full size is continued by the next.
func (w *lineWriter) EndFrame(size int) {
	if size < entrySize && !w.reader.podman {
		w.finish()
	}
	w.inStamp = w.size > 0
}

func (w *lineWriter) endLine() {
	if w.size > len(w.line) {
		w.line = append(w.line, " [... rest of the line dropped]"...)
	}
	w.reader.add(w.stream, w.line, w.size)
	w.line, w.size = w.line[:0], 0
}

// finish ends a last line that has no line break.
func (w *lineWriter) finish() {
	if w.size > 0 {
		w.endLine()
	}
}
