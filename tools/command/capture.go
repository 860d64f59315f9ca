package command

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"fleetmcp/tools/redact"
)

// MaxOutput is how many bytes of each of a command's streams are returned.
const MaxOutput = 256 << 10

const (
	half = MaxOutput / 2
	// kept is how much is held of each end. The part past half is never shown:
	// it tells redaction about a secret that the cut goes through.
	kept = half + redact.Context
	// nearby is how far a cut moves to fall between lines.
	nearby = 1 << 10
)

// A Capture keeps the start and the end of a stream in bounded memory. The
// zero value is ready to use. It is not safe for concurrent use.
type Capture struct {
	buf []byte // the first kept bytes, then the latest
	gap int64  // how many came between those
}

// Write never fails.
func (c *Capture) Write(p []byte) (int, error) {
	n := len(p)
	for len(p) > 0 {
		if len(c.buf) == 3*kept {
			c.buf = append(c.buf[:kept], c.buf[2*kept:]...)
			c.gap += kept
		}
		room := min(len(p), 3*kept-len(c.buf))
		c.buf, p = append(c.buf, p[:room]...), p[room:]
	}
	return n, nil
}

// Text returns the stream, redacted. Past MaxOutput a line stands in for its
// middle, and dropped says how many bytes that was.
func (c *Capture) Text(r *redact.Redactor) (text string, dropped int64) {
	if len(c.buf) <= MaxOutput {
		return string(r.Bytes(c.buf)), 0
	}
	head, tail := c.buf[:kept], c.buf[len(c.buf)-kept:]
	end, start := cutBefore(head, half), cutAfter(tail, redact.Context)
	dropped = int64(len(c.buf)-end-(kept-start)) + c.gap
	shown := bytes.TrimSuffix(r.Range(head, 0, end), []byte("\n"))
	return fmt.Sprintf("%s\n%s%s", shown, droppedLine(dropped), r.Range(tail, start, kept)), dropped
}

func droppedLine(n int64) string { return fmt.Sprintf("[... %d bytes dropped ...]\n", n) }

// cutBefore returns a place to cut b at or before i: the start of a line if
// one is near, else that of a character.
func cutBefore(b []byte, i int) int {
	from := max(0, i-nearby)
	if n := bytes.LastIndexByte(b[from:i], '\n'); n >= 0 {
		return from + n + 1
	}
	for floor := max(0, i-utf8.UTFMax+1); i > floor && i < len(b) && !utf8.RuneStart(b[i]); {
		i--
	}
	return i
}

// cutAfter is cutBefore for a place at or after i, which must be positive.
func cutAfter(b []byte, i int) int {
	if n := bytes.IndexByte(b[i-1:min(len(b), i+nearby)], '\n'); n >= 0 {
		return i + n
	}
	for limit := min(len(b), i+utf8.UTFMax-1); i < limit && !utf8.RuneStart(b[i]); {
		i++
	}
	return i
}
