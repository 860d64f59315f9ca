package redact

import "strings"

// A class is a set of ASCII bytes.
type class uint16

const (
	lower class = 1 << iota
	upper
	digit
	hexDigit
	joiner    // _ -
	dot       // .
	slash     // /
	plusEqual // + =
	blank
	lineBreak // also NUL, which separates the entries of an environment
	quote
	dollarComma

	letter    = lower | upper
	alnum     = letter | digit
	tokenByte = alnum | joiner
	nameByte  = tokenByte | dot
	base64    = alnum | slash | plusEqual
	space     = blank | lineBreak
)

func is(b byte, c class) bool { return classOf(b)&c != 0 }

func classOf(b byte) class {
	switch {
	case 'g' <= b && b <= 'z':
		return lower
	case 'a' <= b && b <= 'f':
		return lower | hexDigit
	case '0' <= b && b <= '9':
		return digit | hexDigit
	case 'A' <= b && b <= 'Z':
		return upper
	}
	return punctuation[b]
}

// punctuation is constant; Go has no constant arrays.
var punctuation = [256]class{
	'_': joiner, '-': joiner, '.': dot, '/': slash, '+': plusEqual, '=': plusEqual, ' ': blank, '\t': blank,
	'\n': lineBreak, '\r': lineBreak, 0: lineBreak, '"': quote, '\'': quote, '`': quote, '$': dollarComma, ',': dollarComma,
}

// all reports whether every byte of s is of class c.
func all(s string, c class) bool { return prefixLen(s, c) == len(s) }

func prefixLen(s string, c class) int {
	n := 0
	for n < len(s) && is(s[n], c) {
		n++
	}
	return n
}

func indentation(line string) int { return prefixLen(line, blank) }

// classesOf returns the union of the classes of the bytes of s.
func classesOf(s string) class {
	var c class
	for i := range len(s) {
		c |= classOf(s[i])
	}
	return c
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}

func hasSuffixFold(s, suffix string) bool {
	return len(s) >= len(suffix) && strings.EqualFold(s[len(s)-len(suffix):], suffix)
}

// folded writes s in lower case to buf, for use in a switch. It gives "" if s does not fit.
func folded(buf []byte, s string) []byte {
	if len(s) > len(buf) {
		return nil
	}
	for i := range len(s) {
		if buf[i] = s[i]; is(s[i], upper) {
			buf[i] += 'a' - 'A'
		}
	}
	return buf[:len(s)]
}
