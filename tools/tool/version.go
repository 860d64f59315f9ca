package tool

import (
	"cmp"
	"strings"
)

const digits = "0123456789"

// compareVersions orders [EPOCH:]VERSION[-REVISION] as deb-version(7) says, which
// suits other packagers' too: 1.9 < 1.10~rc1 < 1.10 < 1.10-2 < 1:0.1.
func compareVersions(a, b string) int {
	x, y := splitVersion(a), splitVersion(b)
	for i := range x {
		if order := comparePart(x[i], y[i]); order != 0 {
			return order
		}
	}
	return 0
}

func splitVersion(s string) [3]string {
	epoch, rest, _ := cutEpoch(s)
	if i := strings.LastIndexByte(rest, '-'); i >= 0 {
		return [3]string{epoch, rest[:i], rest[i+1:]}
	}
	return [3]string{epoch, rest}
}

func cutEpoch(s string) (epoch, rest string, found bool) {
	if rest, found = strings.CutPrefix(strings.TrimLeft(s, digits), ":"); found {
		return s[:len(s)-len(rest)-1], rest, true
	}
	return "", s, false
}

// comparePart compares text by weight and numbers by value, in turns.
func comparePart(a, b string) int {
	for a != "" || b != "" {
		for weight(a) != 0 || weight(b) != 0 {
			if order := cmp.Compare(weight(a), weight(b)); order != 0 {
				return order
			}
			a, b = a[1:], b[1:]
		}
		var m, n string
		m, a = cutNumber(a)
		n, b = cutNumber(b)
		if order := cmp.Or(cmp.Compare(len(m), len(n)), strings.Compare(m, n)); order != 0 {
			return order
		}
	}
	return 0
}

// weight ranks the first byte of s: "~", then the end of the text (0), letters, and the rest.
func weight(s string) int {
	switch {
	case s == "" || '0' <= s[0] && s[0] <= '9':
		return 0
	case s[0] == '~':
		return -1
	case 'a' <= s[0]|0x20 && s[0]|0x20 <= 'z':
		return int(s[0])
	}
	return int(s[0]) + 256
}

// compareNumbered orders text by its bytes, but for its numbers: 60 < 100, sda9 < sda10.
func compareNumbered(a, b string) int {
	for a != "" && b != "" {
		x, y := a[:1], b[:1]
		if weight(x) == 0 && weight(y) == 0 {
			x, a = cutNumber(a)
			y, b = cutNumber(b)
		} else {
			a, b = a[1:], b[1:]
		}
		if order := cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(x, y)); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(a), len(b))
}

// cutNumber splits s after its first digits, and drops their leading zeros.
func cutNumber(s string) (number, rest string) {
	rest = strings.TrimLeft(s, digits)
	return strings.TrimLeft(s[:len(s)-len(rest)], "0"), rest
}
