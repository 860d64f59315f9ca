package tool

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Prefix returns at most n bytes of s that do not end inside a character. A
// part is copied, so that it does not keep the whole in memory.
func Prefix(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for back := 1; back < utf8.UTFMax && n > 0 && !utf8.RuneStart(s[n]); back++ {
		n--
	}
	return strings.Clone(s[:n])
}

// Abridge is Prefix, with "…" in place of what is cut.
func Abridge(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return Prefix(s, n) + "…"
}

// escapeInvalid writes the bytes that are not UTF-8 as \xNN.
func escapeInvalid(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&b, `\x%02x`, s[0])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}
