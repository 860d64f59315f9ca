package tool

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Duration is an argument such as "90s", "15m", "2h" or "7d". A bare number is seconds.
type Duration time.Duration

// MarshalText writes the duration as UnmarshalText reads it.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText reads a duration that is not negative.
func (d *Duration) UnmarshalText(text []byte) error {
	const day, century = 24 * time.Hour, 100 * 365 * 24 * time.Hour
	s := strings.ToLower(strings.TrimSpace(string(text)))
	parsed, err := time.ParseDuration(s)
	for suffix, unit := range map[string]time.Duration{"": time.Second, "d": day, "w": 7 * day} {
		count, ok := strings.CutSuffix(s, suffix)
		if n, notNumber := strconv.ParseFloat(count, 64); ok && notNumber == nil && n >= 0 && n <= float64(century/unit) {
			parsed, err = time.Duration(n*float64(unit)), nil
		}
	}
	if err != nil || parsed < 0 {
		return fmt.Errorf("%.60q is not a duration such as 30s, 15m, 2h or 7d", s)
	}
	*d = Duration(parsed)
	return nil
}

// Grep is a search argument: literal text, or a regular expression as /regex/,
// or as /regex/i to ignore letter case. The zero value matches everything.
type Grep struct {
	text string
	re   *regexp.Regexp
}

// MarshalText returns the search as it was written.
func (g Grep) MarshalText() ([]byte, error) { return []byte(g.text), nil }

// UnmarshalText compiles the search.
func (g *Grep) UnmarshalText(text []byte) error {
	*g = Grep{text: string(text)}
	if len(text) > 4096 {
		return errors.New("a search has at most 4096 bytes")
	}
	inner, opened := strings.CutPrefix(g.text, "/")
	if folded, ok := strings.CutSuffix(inner, "/i"); ok && folded != "" {
		inner = "(?i)" + folded + "/"
	}
	expression, closed := strings.CutSuffix(inner, "/")
	if !opened || !closed || expression == "" {
		return nil
	}
	var err error
	g.re, err = regexp.Compile(expression)
	return err
}

// IsZero reports whether there is nothing to search for.
func (g Grep) IsZero() bool { return g.text == "" }

// String returns the search as it was written, which is the literal text when Regexp is nil.
func (g Grep) String() string { return g.text }

// Regexp returns the regular expression, or nil for a literal search.
func (g Grep) Regexp() *regexp.Regexp { return g.re }

// Match reports whether the line matches.
func (g Grep) Match(line string) bool {
	if g.re != nil {
		return g.re.MatchString(line)
	}
	return strings.Contains(line, g.text)
}

// Checksum is an argument such as if_match: a SHA-256, in lower-case hexadecimal.
type Checksum string

// UnmarshalText refuses an empty one too, which is usually an unset variable.
func (c *Checksum) UnmarshalText(text []byte) error {
	sum := strings.ToLower(strings.TrimSpace(string(text)))
	if len(sum) != 64 || strings.Trim(sum, "0123456789abcdef") != "" {
		return errors.New("give the 64 hexadecimal digits of the sha256 that an earlier read returned")
	}
	*c = Checksum(sum)
	return nil
}

// Wildcard is an argument that gives a name, or a [Glob] of names. The zero value matches all.
type Wildcard string

// UnmarshalText refuses a malformed glob, which would silently match nothing.
func (w *Wildcard) UnmarshalText(text []byte) error {
	if _, err := path.Match(string(text), ""); err != nil {
		return fmt.Errorf(`%.80q is not a valid glob: write \[ for a bracket`, text)
	}
	*w = Wildcard(text)
	return nil
}

// Matches reports whether the name is the one given, or fits the glob.
func (w Wildcard) Matches(name string) bool {
	return w == "" || string(w) == name || Glob(string(w), name)
}
