package files

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"fleetmcp/tools/redact"
)

const (
	// sniffLength is how much of a file's start decides whether it is text.
	sniffLength   = 8 << 10
	byteOrderMark = "\ufeff"
	scanBlock     = 128 << 10
)

func isBinary(start []byte) bool {
	return bytes.IndexByte(start[:min(len(start), sniffLength)], 0) >= 0
}

// A text is a file's bytes, in memory or on disk. Its size is fixed when it is
// opened, so a growing log cannot keep a read going.
type text struct {
	loaded []byte
	disk   io.ReaderAt // nil if loaded is all of it
	size   int64
}

// slice returns bytes [from, to), or fewer if the file ends or has shrunk. If it
// must read, it does so into *buf, which it grows as needed.
func (t text) slice(buf *[]byte, from, to int64) ([]byte, error) {
	from, to = min(from, t.size), min(to, t.size)
	if t.disk == nil {
		return t.loaded[from:to], nil
	}
	*buf = slices.Grow((*buf)[:0], int(to-from))
	n, err := t.disk.ReadAt((*buf)[:to-from], from)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return (*buf)[:n], err
}

// show returns bytes [from, to) with all hidden that a whole read would hide.
func (t text) show(r *redact.Redactor, from, to int64) ([]byte, error) {
	return t.showIn(new([]byte), r, from, to)
}

func (t text) showIn(buf *[]byte, r *redact.Redactor, from, to int64) ([]byte, error) {
	start := max(0, from-redact.Context)
	window, err := t.slice(buf, start, to+redact.Context)
	return r.Range(window, min(int(from-start), len(window)), min(int(to-start), len(window))), err
}

// skipLines passes over at most n lines of [from, to). It returns where it
// stopped and how many lines it met, an unfinished last one included.
func (t text) skipLines(ctx context.Context, from, to, n int64) (at, lines int64, err error) {
	var buf, block []byte
	unfinished := false
	for at = from; lines < n; at += int64(len(block)) {
		if block, err = t.slice(&buf, at, min(to, at+scanBlock)); err != nil || len(block) == 0 {
			break
		}
		if count := int64(bytes.Count(block, []byte{'\n'})); lines+count < n {
			lines, unfinished = lines+count, block[len(block)-1] != '\n'
			if err = ctx.Err(); err != nil {
				break
			}
			continue
		}
		for ; lines < n; lines++ {
			end := bytes.IndexByte(block, '\n') + 1
			at, block = at+int64(end), block[end:]
		}
		return at, lines, nil
	}
	if unfinished {
		lines++
	}
	return at, lines, err
}

// lastLines returns where the last n lines start, looking back no further than
// floor. If they start before it, it gives the first line that starts after it,
// or floor itself where there is none.
func (t text) lastLines(n, floor int64) (start int64, all bool, err error) {
	const step = 16 << 10
	var buf, block []byte
	start = floor
	// The line break that ends the file does not start a line.
	for end := t.size - 1; end > floor; end -= step {
		from := max(floor, end-step)
		if block, err = t.slice(&buf, from, end); err != nil {
			return 0, false, err
		}
		for i := bytes.LastIndexByte(block, '\n'); i >= 0; i = bytes.LastIndexByte(block[:i], '\n') {
			if start, n = from+int64(i)+1, n-1; n == 0 {
				return start, true, nil
			}
		}
	}
	if floor == 0 {
		return 0, true, nil
	}
	return start, false, nil
}
