package files

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	permissionBits = 0o7777
	setIDBits      = 0o6000
	executeBits    = 0o111

	defaultFileMode      = 0o644
	defaultDirectoryMode = 0o755
)

// A modeChange is what chmod takes: 0640, or u+x,go-w. The zero value changes nothing.
type modeChange string

var (
	modeSyntax = sync.OnceValue(func() *regexp.Regexp {
		const clause = `[ugoa]*([-+=]([ugo]|[rwxXst]*))+`
		return regexp.MustCompile(`^(0?[0-7]{3,4}|` + clause + `(,` + clause + `)*)$`)
	})
	modeAction = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[-+=][^-+=]*`) })
)

// UnmarshalText checks the syntax.
func (m *modeChange) UnmarshalText(text []byte) error {
	if len(text) > 100 || !modeSyntax().Match(text) {
		return fmt.Errorf("%.60q is not a mode such as 0640 or u+x,go-w", text)
	}
	*m = modeChange(text)
	return nil
}

// setsID reports whether m can turn on setuid or setgid.
func (m modeChange) setsID() bool { return m.apply(0, false)&setIDBits != 0 }

// apply returns the changed mode, as GNU chmod gives it under umask 022. So a
// directory loses setuid and setgid only if they are named, or by five digits.
func (m modeChange) apply(mode uint16, isDir bool) uint16 {
	mode &= permissionBits
	var spared uint16
	if isDir {
		spared = setIDBits
	}
	if bits, err := strconv.ParseUint(string(m), 8, 12); err == nil {
		if len(m) == 5 {
			spared = 0
		}
		return uint16(bits) | mode&spared
	}
	for clause := range strings.SplitSeq(string(m), ",") {
		var who uint16
		actions := strings.TrimLeft(clause, "ugoa")
		for _, c := range clause[:len(clause)-len(actions)] {
			who |= map[rune]uint16{'u': 0o4700, 'g': 0o2070, 'o': 0o1007, 'a': permissionBits}[c]
		}
		settable := who
		if who == 0 {
			who, settable = permissionBits, permissionBits&^0o022
		}
		for _, action := range modeAction().FindAllString(actions, -1) {
			switch bits := namedBits(action[1:], mode, isDir) & settable; action[0] {
			case '+':
				mode |= bits
			case '-':
				mode &^= bits
			default:
				mode = mode&^(who&^spared) | bits
			}
		}
	}
	return mode
}

// namedBits returns what letters such as "rX" or "u" stand for, in every class.
func namedBits(letters string, mode uint16, isDir bool) (bits uint16) {
	for _, c := range letters {
		if class := strings.IndexRune("ogu", c); class >= 0 {
			bits |= (mode >> (3 * class) & 7) * 0o111
		} else if c != 'X' || isDir || mode&executeBits != 0 {
			bits |= map[rune]uint16{'r': 0o444, 'w': 0o222, 'x': executeBits, 'X': executeBits, 's': setIDBits, 't': 0o1000}[c]
		}
	}
	return bits
}
