package command

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"fleetmcp/tools/redact"
)

// A job's output is kept in segments: the first, and the latest few.
const (
	segmentPrefix  = "output."
	segmentSize    = 1 << 20
	latestSegments = 4
	pageSize       = 16 << 10 // leaves room in one answer
)

func (d jobDir) segment(start int64) string {
	return d.file(segmentPrefix + strconv.FormatInt(start, 10))
}

// A jobOutput writes a job's output. After a failure it writes no more.
type jobOutput struct {
	dir  jobDir
	file *os.File
	size int64
	err  error
}

func (o *jobOutput) Write(p []byte) (int, error) {
	rest := p
	for len(rest) > 0 && o.err == nil {
		if o.size%segmentSize == 0 {
			if o.err = o.rotate(); o.err != nil {
				break
			}
		}
		var n int
		n, o.err = o.file.Write(rest[:min(len(rest), int(segmentSize-o.size%segmentSize))])
		rest, o.size = rest[n:], o.size+int64(n)
	}
	return len(p) - len(rest), o.err
}

func (o *jobOutput) rotate() (err error) {
	o.file.Close()
	if old := o.size - latestSegments*segmentSize; old > 0 {
		if err := os.Remove(o.dir.segment(old)); err != nil {
			return err
		}
	}
	o.file, err = os.OpenFile(o.dir.segment(o.size), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return err
}

// readPage sets the job's output to the page at from, or to the next one kept.
func (d jobDir) readPage(r *redact.Redactor, job *Job, from int64) error {
	start, last, err := d.kept(from)
	if err != nil {
		return err
	}
	// Redaction needs what surrounds a page, so the edges of a gap are not shown.
	first := start + min(start, redact.Context)
	at := max(from, first)
	offset := max(start, at-redact.Context)
	window, err := d.readAt(offset, int(at-offset)+pageSize+redact.Context)
	if err != nil {
		return err
	}
	if len(window) < int(at-offset) { // past the end, or rotated away just now
		if job.State == JobRunning {
			job.NextCursor = strconv.FormatInt(from, 10)
		}
		return nil
	}
	begin := int(at - offset)
	if at > from {
		begin = cutAfter(window, begin)
	}
	end := min(len(window), begin+pageSize)
	if end < len(window) {
		end = cutBefore(window, end)
	}
	if job.State == JobRunning || offset+int64(len(window)) < last {
		// Half a line may hold half a secret, which cannot be recognised yet.
		end = max(begin, min(end, max(bytes.LastIndexAny(window, "\r\n")+1, len(window)-redact.Context)))
	}

	job.Output = string(r.Range(window, begin, end))
	if job.Dropped = offset + int64(begin) - from; job.Dropped > 0 {
		job.Output = droppedLine(job.Dropped) + job.Output
	}
	if end < len(window) || job.State == JobRunning {
		job.NextCursor = strconv.FormatInt(offset+int64(end), 10)
	}
	return nil
}

// kept returns the start of the unbroken stretch of output to read for the
// page at from, and the start of the last segment.
func (d jobDir) kept(from int64) (start, last int64, err error) {
	entries, err := os.ReadDir(string(d))
	starts := []int64{0}
	for _, entry := range entries {
		if n, err := strconv.ParseInt(strings.TrimPrefix(entry.Name(), segmentPrefix), 10, 64); err == nil && n > 0 {
			starts = append(starts, n)
		}
	}
	slices.Sort(starts)
	if len(starts) > 1 && starts[1] > segmentSize && from >= segmentSize-redact.Context {
		start = starts[1]
	}
	return start, starts[len(starts)-1], err
}

// readAt returns n bytes of output at offset, or those before its end or a gap.
func (d jobDir) readAt(offset int64, n int) ([]byte, error) {
	buf := make([]byte, 0, n)
	for len(buf) < n {
		within := offset % segmentSize
		f, err := os.Open(d.segment(offset - within))
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return nil, err
		}
		got, err := f.ReadAt(buf[len(buf):min(n, len(buf)+int(segmentSize-within))], within)
		f.Close()
		buf, offset = buf[:len(buf)+got], offset+int64(got)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
	}
	return buf, nil
}
