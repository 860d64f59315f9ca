package files

import (
	"bytes"
	"context"
	"errors"
	"unicode/utf8"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

const (
	// maxLine is the most of one line that a search shows.
	maxLine = 1000
	// overlap is shared by the pieces of a line that is longer than a block. It
	// is the longest search, so no literal falls between two pieces.
	overlap = 4096
)

var errBinary = errors.New("a binary file")

// A scanner finds matching lines. What it finds depends on the redacted text
// alone, so no search can probe a secret. It is not safe for concurrent use.
type scanner struct {
	finder
	grep     tool.Grep
	redactor *redact.Redactor

	block, window []byte
}

// A hit is a matching line. Its text is redacted, and valid only during the visit.
type hit struct {
	number int64
	offset int64 // of the line, or of the piece of a very long one
	text   []byte
}

func (s *scanner) scan(ctx context.Context, t text, visit func(hit) error) error {
	var reported int64
	for at, number := int64(0), int64(1); at < t.size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		block, err := t.slice(&s.block, at, at+scanBlock)
		if err != nil || len(block) == 0 {
			return err
		}
		if at == 0 && isBinary(block) {
			return errBinary
		}
		advance := len(block)
		if len(block) == scanBlock && at+scanBlock < t.size {
			if at == 0 {
				s.tune(block)
			}
			if advance = bytes.LastIndexByte(block, '\n') + 1; advance > 0 {
				block = block[:advance]
			} else {
				advance = len(block) - overlap
			}
		}
		err = s.scanBlock(t, block, hit{number: number, offset: at}, func(h hit) error {
			if h.number == reported {
				return nil
			}
			reported = h.number
			return visit(h)
		})
		if err != nil {
			return err
		}
		at, number = at+int64(advance), number+int64(bytes.Count(block, []byte{'\n'}))
	}
	return nil
}

// scanBlock redacts only the stretch that has needles, and matches its lines.
func (s *scanner) scanBlock(t text, block []byte, h hit, visit func(hit) error) error {
	from, to := s.stretch(block)
	if from == to {
		return nil
	}
	h.number += int64(bytes.Count(block[:from], []byte{'\n'}))
	h.offset += int64(from)
	shown, err := t.showIn(&s.window, s.redactor, h.offset, h.offset+int64(to-from))
	if err != nil {
		return err
	}
	for raw := range bytes.Lines(block[from:to]) {
		end := endOfLine(shown, 0)
		h.text, shown = shown[:end], shown[end:]
		hides := !bytes.Equal(h.text, raw)
		if h.text = trimLine(h.text); s.matches(h.text, hides) {
			if err := visit(h); err != nil {
				return err
			}
		}
		h.number, h.offset = h.number+1, h.offset+int64(len(raw))
	}
	return nil
}

func (s *scanner) matches(line []byte, hides bool) bool {
	visible := line
	if hides {
		// A needle that only a placeholder holds does not count. If it did, whether
		// the line was reached at all would tell whether the secret holds it too.
		visible = withoutPlaceholders(line)
	}
	switch re := s.grep.Regexp(); {
	case !s.in(visible):
		return false
	case re != nil:
		return re.Match(line)
	}
	return s.words != nil || bytes.Contains(line, []byte(s.grep.String()))
}

func withoutPlaceholders(line []byte) (visible []byte) {
	for len(line) > 0 {
		if line[0] == '[' && redact.HasPlaceholder(string(line[:min(len(line), redact.PlaceholderLen)])) {
			visible, line = append(visible, '\n'), line[redact.PlaceholderLen:]
		} else {
			visible, line = append(visible, line[0]), line[1:]
		}
	}
	return visible
}

// trimLine drops what an editor would not show, so that ^ and $ hold in files from Windows too.
func trimLine(line []byte) []byte {
	line = bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'})
	return bytes.TrimPrefix(line, []byte(byteOrderMark))
}

// excerpt returns a line, or of a very long one the part around its first match.
func (s *scanner) excerpt(line []byte) string {
	if len(line) <= maxLine {
		return string(line)
	}
	at := bytes.Index(line, []byte(s.grep.String()))
	if re := s.grep.Regexp(); re != nil {
		at = append(re.FindIndex(line), 0)[0]
	}
	from := max(0, min(at-maxLine/4, len(line)-maxLine))
	to, before, after := from+maxLine, "", ""
	if from > 0 {
		from, before = runeStart(line, from), "…"
	}
	if to < len(line) {
		to, after = runeStart(line, to), "…"
	}
	return before + string(line[from:to]) + after
}

func runeStart(text []byte, at int) int {
	for back := 1; back < utf8.UTFMax && at > 0 && !utf8.RuneStart(text[at]); back++ {
		at--
	}
	return at
}

// around returns up to n lines on each side of a hit, as far as they are near it.
func (s *scanner) around(ctx context.Context, t text, h hit, n int64) (before, after []string, err error) {
	const near = 32 << 10
	earlier := t
	earlier.size = h.offset
	from, _, err := earlier.lastLines(n, max(0, h.offset-near))
	if err != nil {
		return nil, nil, err
	}
	to, _, err := t.skipLines(ctx, h.offset, h.offset+near, n+1)
	if err != nil {
		return nil, nil, err
	}
	_, count, err := t.skipLines(ctx, from, h.offset, n)
	if err != nil {
		return nil, nil, err
	}
	shown, err := t.show(s.redactor, from, to)
	for line := range bytes.Lines(shown) {
		if count > 0 {
			before = append(before, s.excerpt(trimLine(line)))
		} else if count < 0 {
			after = append(after, s.excerpt(trimLine(line)))
		}
		count--
	}
	return before, after, err
}
