// Package redact hides secrets in text: private keys, password hashes, tokens,
// and credentials in URLs, command lines, environments and configuration files.
//
// Each secret becomes a placeholder, [redacted:xxxxxxxxxxxx], derived from the
// secret and a key, so equal secrets compare equal wherever the key is shared.
// Redaction keeps the number of lines, leaves placeholders as they are, takes
// linear time, and allocates nothing when there is nothing to hide. It guards
// against accidents: it is no boundary against someone who can run commands.
package redact

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"unsafe"
)

const (
	// PlaceholderPrefix starts every placeholder.
	PlaceholderPrefix = "[redacted:"

	placeholderDigits = 12

	// PlaceholderLen is the length of every placeholder.
	PlaceholderLen = len(PlaceholderPrefix) + placeholderDigits + len("]")
)

// A Redactor hides secrets. It is safe for concurrent use. A nil *Redactor
// hides nothing, which is how a caller is allowed to see secrets.
type Redactor struct {
	key   []byte
	index *index
}

// New returns a Redactor whose placeholders are derived from key.
func New(key []byte) *Redactor {
	return &Redactor{key: slices.Clone(key), index: newIndex()}
}

// String returns s with its secrets hidden.
func (r *Redactor) String(s string) string {
	spans := r.find(s, 0, len(s))
	if len(spans) == 0 {
		return s
	}
	return view(r.replace(nil, s, spans, 0, len(s)))
}

// Bytes returns b with its secrets hidden. It never changes b, and returns b
// itself when there is nothing to hide.
func (r *Redactor) Bytes(b []byte) []byte {
	return r.Range(b, 0, len(b))
}

// Named hides value whole if name, such as that of an environment variable or
// a header, says that it is a secret. Otherwise it is like String.
func (r *Redactor) Named(name, value string) string {
	if r == nil || !isSecret(classify(name), value) {
		return r.String(value)
	}
	return r.whole(value, 0)
}

// Argv hides the secrets of a command line, including those known only by the
// option before them. It never changes argv.
func (r *Redactor) Argv(argv []string) []string {
	if r == nil {
		return argv
	}
	out, shared := argv, true
	var line commandLine
	for i, arg := range argv {
		var shown string
		if at, ok := line.next(arg); ok {
			shown = r.whole(arg, at)
		} else {
			shown = r.String(arg)
		}
		if shown == arg {
			continue
		}
		if shared {
			out, shared = slices.Clone(argv), false
		}
		out[i] = shown
	}
	return out
}

// Secret returns the placeholder of value.
func (r *Redactor) Secret(value string) string {
	if r == nil || (len(value) == PlaceholderLen && startsWithPlaceholder(value)) {
		return value
	}
	return view(r.appendPlaceholder(nil, value))
}

// HasPlaceholder reports whether s contains a placeholder of any key.
func HasPlaceholder(s string) bool {
	for {
		i := strings.Index(s, PlaceholderPrefix)
		if i < 0 {
			return false
		}
		if startsWithPlaceholder(s[i:]) {
			return true
		}
		s = s[i+len(PlaceholderPrefix):]
	}
}

func startsWithPlaceholder(s string) bool {
	return len(s) >= PlaceholderLen && s[PlaceholderLen-1] == ']' && strings.HasPrefix(s, PlaceholderPrefix) &&
		all(s[len(PlaceholderPrefix):PlaceholderLen-1], hexDigit)
}

// whole hides all of s from start on, a line at a time.
func (r *Redactor) whole(s string, start int) string {
	sc := scanner{text: s}
	for start < len(s) {
		line, next := sc.line(start, len(s))
		sc.hide(start, start+len(line))
		start = next
	}
	if len(sc.spans) == 0 {
		return r.String(s)
	}
	return r.String(view(r.replace(nil, s, sc.spans, 0, len(s))))
}

// replace appends text[from:to] to dst with a placeholder for each span, all
// of which must overlap that range.
func (r *Redactor) replace(dst []byte, text string, spans []Span, from, to int) []byte {
	dst = slices.Grow(dst, to-from+len(spans)*PlaceholderLen)
	for _, span := range spans {
		dst = append(dst, text[from:max(from, span.Start)]...)
		dst = r.appendPlaceholder(dst, text[span.Start:span.End])
		from = min(span.End, to)
	}
	return append(dst, text[from:to]...)
}

func (r *Redactor) appendPlaceholder(dst []byte, secret string) []byte {
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte(secret))
	dst = append(dst, PlaceholderPrefix...)
	dst = hex.AppendEncode(dst, mac.Sum(nil)[:placeholderDigits/2])
	return append(dst, ']')
}

// view reads b as a string without copying it. b must not change meanwhile.
func view(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b))
}
