package files

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"unicode/utf8"

	"github.com/gabriel-vasile/mimetype"
	"golang.org/x/sys/unix"

	"fleetmcp/tools/files/confine"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

const (
	// maxContent is the most that one read returns. Of a larger file that is
	// read whole, keptEnds bytes of the start and of the end are shown.
	maxContent = 2 << 20
	keptEnds   = 64 << 10
	// maxHashed is the largest binary file that is read for its hash alone.
	maxHashed = 64 << 20
)

func read(ctx context.Context, call *tool.Call, args readArgs) (res readResult, err error) {
	defer explain(&err, call, args.Path)
	e, err := confine.NewGuard(call.Limits).Find(args.Path)
	if err != nil {
		return res, err
	}
	defer e.Close()
	file, err := openRegular(e, unix.O_RDONLY)
	if err != nil {
		return res, err
	}
	defer file.close()
	t, err := file.text(e, new([]byte))
	if err != nil {
		return res, err
	}
	start, err := t.slice(new([]byte), 0, sniffLength)
	if err != nil {
		return res, err
	}
	res = readResult{
		Path: args.Path, RealPath: realPath(e), Size: t.size, Mode: octal(file.stat.Mode),
		Owner: userName(ctx, file.stat.Uid), Group: groupName(ctx, file.stat.Gid), Modified: modified(file.stat),
		MIMEType: mimetype.Detect(start).String(), Binary: isBinary(start),
	}
	var content []byte
	switch {
	case res.Binary && t.size <= maxHashed && args.whole():
		res.SHA256, err = t.sha256()
		return res, err
	case res.Binary:
		return res, nil
	case args.whole():
		content, err = res.readWhole(t, call.Redactor)
	default:
		content, err = res.readRange(ctx, t, call.Redactor, args)
	}
	if res.Note == "" && !args.byBytes() && !utf8.Valid(content) {
		res.Note = `bytes that are not UTF-8 are shown as \xNN: change this file with edit_file, which keeps them`
	}
	res.Content = new(string(content))
	return res, err
}

func (res *readResult) readWhole(t text, r *redact.Redactor) ([]byte, error) {
	if t.size <= maxContent {
		data, err := t.slice(new([]byte), 0, t.size)
		res.SHA256 = digest(data)
		return r.Bytes(data), err
	}
	first, err := t.slice(new([]byte), 0, keptEnds)
	if err != nil {
		return nil, err
	}
	headEnd := cmp.Or(int64(bytes.LastIndexByte(first, '\n')+1), keptEnds)
	tailStart, _, err := t.lastLines(math.MaxInt64, t.size-keptEnds)
	if err != nil {
		return nil, err
	}
	head, err := t.show(r, 0, headEnd)
	if err != nil {
		return nil, err
	}
	tail, err := t.show(r, tailStart, t.size)
	res.Truncated, res.NextOffset, res.Omitted = true, headEnd, tailStart-headEnd
	res.Note = "only the start and the end are shown: read the rest by range, or use search_files"
	return fmt.Appendf(nil, "%s[... %d bytes omitted ...]\n%s", head, res.Omitted, tail), err
}

func (res *readResult) readRange(ctx context.Context, t text, r *redact.Redactor, args readArgs) ([]byte, error) {
	var from, to int64
	var err error
	switch {
	case args.Tail > 0:
		var all bool
		from, all, err = t.lastLines(args.Tail, max(0, t.size-maxContent))
		to, res.Truncated = t.size, !all
	case args.byLines():
		from, to, err = res.findLines(ctx, t, max(1, args.StartLine), cmp.Or(args.EndLine, math.MaxInt64))
	default:
		if args.Offset != nil {
			from = min(*args.Offset, t.size)
		}
		wanted := min(cmp.Or(args.Length, t.size), t.size-from)
		to, res.Truncated = from+min(wanted, maxContent), wanted > maxContent
	}
	if err != nil {
		return nil, err
	}
	if res.Offset = from; to < t.size {
		res.NextOffset = to
	}
	return t.show(r, from, to)
}

// findLines returns the bytes that lines first to last take up, or as many as fit.
func (res *readResult) findLines(ctx context.Context, t text, first, last int64) (from, to int64, err error) {
	from, before, err := t.skipLines(ctx, 0, t.size, first-1)
	if err != nil {
		return 0, 0, err
	}
	// One byte more than fits tells a range that just fits from one that does not.
	to, lines, err := t.skipLines(ctx, from, from+maxContent+1, last-first+1)
	if res.Truncated = to > from+maxContent; res.Truncated && lines > 1 && err == nil {
		to, lines, err = t.skipLines(ctx, from, to, lines-1)
	}
	if lines == 0 {
		res.Note = fmt.Sprintf("the file has only %d lines", before)
	} else {
		res.StartLine, res.EndLine = first, first+lines-1
	}
	return from, min(to, from+maxContent), err
}

func (t text) sha256() (string, error) {
	if t.disk == nil {
		return digest(t.loaded), nil
	}
	hash := sha256.New()
	_, err := io.Copy(hash, io.NewSectionReader(t.disk, 0, t.size))
	return hex.EncodeToString(hash.Sum(nil)), err
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
