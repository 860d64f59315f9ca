package files

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// A document is a file under edit. The caller knows it only as a read shows it,
// so places are found in shown and then carried over to stored.
type document struct {
	stored, shown []byte
	secrets       []redact.Span // in stored
	redactor      *redact.Redactor
}

// applyEdit returns the file's bytes after the edit.
func applyEdit(ctx context.Context, r *redact.Redactor, stored []byte, args editArgs) ([]byte, error) {
	if isBinary(stored) {
		return nil, tool.Failed("binary_file", "%q is binary or in UTF-16, so it has no lines to edit", args.Path)
	}
	d := document{stored, r.Bytes(stored), r.Spans(stored), r}
	replacement := unescapeBytes(stored, args.New)
	var from, to int
	var err error
	if args.Old != nil {
		from, to, err = d.findText(unescapeBytes(stored, *args.Old))
	} else {
		from, to, err = d.findLines(ctx, args.StartLine, cmp.Or(args.EndLine, args.StartLine))
	}
	if err != nil {
		return nil, err
	}
	if from == 0 && bytes.HasPrefix(d.shown, []byte(byteOrderMark)) && args.Old == nil {
		from, replacement = len(byteOrderMark), strings.TrimPrefix(replacement, byteOrderMark)
	}
	if args.Old == nil && replacement != "" && d.shown[to-1] == '\n' && !strings.HasSuffix(replacement, "\n") {
		replacement += "\n"
	}
	if d.usesCRLF(from, to) {
		replacement = withCRLF(replacement)
		if from > 0 && d.shown[from-1] == '\r' && d.shown[from] == '\n' { // old began with a line's end
			from--
		}
	}
	return d.splice(from, to, replacement)
}

// findText finds the one place where old stands. In a file from Windows its lines may end in a bare \n.
func (d document) findText(old string) (from, to int, err error) {
	if !bytes.Contains(d.shown, []byte(old)) {
		old = withCRLF(old)
	}
	const named = 5
	var lines []string
	for at := 0; len(lines) < named; at = from + 1 {
		ahead := bytes.Index(d.shown[at:], []byte(old))
		if ahead < 0 {
			break
		}
		from = at + ahead
		lines = append(lines, strconv.Itoa(lineNumber(d.shown, from)))
	}
	switch len(lines) {
	case 0:
		return 0, 0, tool.Failed("no_match", "old is not in the file: it must be exactly what read_file shows, with its spaces, tabs and placeholders")
	case 1:
		return from, from + len(old), nil
	}
	return 0, 0, tool.Failed("ambiguous_match", "old matches more than once, such as at lines %s: include more of the text around it", strings.Join(lines, ", "))
}

func (d document) findLines(ctx context.Context, first, last int64) (from, to int, err error) {
	t := text{loaded: d.shown, size: int64(len(d.shown))}
	start, before, err := t.skipLines(ctx, 0, t.size, first-1)
	if err != nil {
		return 0, 0, err
	}
	end, within, err := t.skipLines(ctx, start, t.size, last-first+1)
	if err == nil && before+within < last {
		err = tool.Failed("line_not_found", "there is no line %d: the file has %d", last, before+within)
	}
	return int(start), int(end), err
}

// usesCRLF reports whether every line that [from, to) touches ends as on Windows.
// A last line without an end goes by the one before it.
func (d document) usesCRLF(from, to int) bool {
	lines := d.shown[startOfLine(d.shown, from):endOfLine(d.shown, max(from, to-1))]
	if !bytes.Contains(lines, []byte{'\n'}) {
		return bytes.HasSuffix(d.shown[:startOfLine(d.shown, from)], []byte("\r\n"))
	}
	return bytes.Count(lines, []byte{'\n'}) == bytes.Count(lines, []byte("\r\n"))
}

func withCRLF(s string) string {
	return strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n").Replace(s)
}

// splice replaces shown[from:to]. A placeholder of that stretch that the
// replacement repeats stands for its secret, whose bytes are kept.
func (d document) splice(from, to int, replacement string) ([]byte, error) {
	var before, after []redact.Span
	within := map[string][]byte{}
	storedFrom, storedTo, shift := from, to, 0
	for _, secret := range d.secrets {
		start := secret.Start - shift
		end := start + redact.PlaceholderLen
		shift = secret.End - end
		switch {
		case end <= from:
			before, storedFrom, storedTo = append(before, secret), from+shift, to+shift
		case start >= to:
			after = append(after, secret)
		case start < from || end > to:
			return nil, tool.Failed("splits_secret", "old covers part of a placeholder: include all of it, or none")
		default:
			within[string(d.shown[start:end])], storedTo = d.stored[secret.Start:secret.End], to+shift
		}
	}

	out := append(make([]byte, 0, len(d.stored)+len(replacement)), d.stored[:storedFrom]...)
	kept := before
	for i, piece := range strings.Split(replacement, redact.PlaceholderPrefix) {
		if i > 0 {
			piece = redact.PlaceholderPrefix + piece
		}
		token := piece[:min(len(piece), redact.PlaceholderLen)]
		if secret, ok := within[token]; ok {
			kept = append(kept, redact.Span{Start: len(out), End: len(out) + len(secret)})
			out, piece = append(out, secret...), piece[len(token):]
		} else if redact.HasPlaceholder(token) && !bytes.Contains(d.stored[storedFrom:storedTo], []byte(token)) {
			return nil, tool.Failed("holds_placeholder", "new holds the placeholder %s, which would be stored in place of a secret: only those of the replaced text can be kept", token)
		}
		out = append(out, piece...)
	}
	moved := len(out) - storedTo
	for _, secret := range after {
		kept = append(kept, redact.Span{Start: secret.Start + moved, End: secret.End + moved})
	}
	out = append(out, d.stored[storedTo:]...)
	return out, checkStillHidden(d.redactor, out, kept)
}

// checkStillHidden refuses a text in which one of the given secrets could be
// read, as after an edit of the name that marked it as a secret.
func checkStillHidden(r *redact.Redactor, text []byte, secrets []redact.Span) error {
	if len(secrets) == 0 {
		return nil
	}
	hidden := r.Spans(text)
	for _, secret := range secrets {
		i, _ := slices.BinarySearchFunc(hidden, secret.End, func(s redact.Span, end int) int { return s.End - end })
		if i == len(hidden) || hidden[i].Start > secret.Start {
			return tool.Failed("would_reveal_secret", "after this change a secret would no longer be hidden: keep the name or marker before it, or replace the secret too")
		}
	}
	return nil
}

// unescapeBytes turns the \xNN that a read shows for a file's bytes that are not
// UTF-8 back into those bytes. An escape that the file really spells out stays.
func unescapeBytes(stored []byte, s string) string {
	if !strings.Contains(s, `\x`) || utf8.Valid(stored) {
		return s
	}
	var pairs []string
	for b := utf8.RuneSelf; b <= 0xff; b++ {
		if escape := `\x` + strconv.FormatInt(int64(b), 16); strings.Contains(s, escape) && !bytes.Contains(stored, []byte(escape)) {
			pairs = append(pairs, escape, string([]byte{byte(b)}))
		}
	}
	return strings.NewReplacer(pairs...).Replace(s)
}
