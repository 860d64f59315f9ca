package inventory

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"slices"
	"strings"
)

const everyHost = "all"

const (
	maxSelector = 1 << 20
	maxAddress  = maxName + len("[]:65535")
	// maxScans bounds the terms that each cost a pass over the fleet: all but
	// the names, addresses and ranges that stand alone between commas.
	maxScans = 256
)

// A Selector picks hosts: "web-1", "web-*", "web-[01-20,31]", "role=web" or
// "all", combined by "," (union), "&" (intersection, which binds tighter) and
// "!" (exclusion, applied last). The zero Selector matches nothing.
type Selector struct {
	text    string
	clauses []clause
}

// A clause is what stands between commas: the hosts that match all its terms.
type clause struct {
	terms    []term
	excludes bool
}

type termKind int

const (
	termAll termKind = iota
	termNames
	termGlobs
	termLabel
)

type term struct {
	kind       termKind
	text       string
	negated    bool     // as b in "a&!b"
	words      []string // names and addresses, sorted; or globs
	key, value string
}

// ParseSelector checks the syntax of text. It needs no knowledge of the fleet.
func ParseSelector(text string) (Selector, error) {
	s := Selector{text: strings.TrimSpace(text)}
	if s.text == "" {
		return Selector{}, errors.New(`the selector is empty; give a host's name, a pattern such as "web-*" or "role=web", or "all"`)
	}
	if len(s.text) > maxSelector {
		return Selector{}, fmt.Errorf("the selector is longer than %d bytes; use ranges, globs or labels", maxSelector)
	}
	names, scans, includes := 0, 0, false
	for _, part := range splitOutsideBrackets(s.text, ',') {
		var c clause
		part, c.excludes = strings.CutPrefix(strings.TrimSpace(part), "!")
		for i, word := range splitOutsideBrackets(part, '&') {
			t, err := parseTerm(word, MaxExpansion-names)
			if err != nil {
				return Selector{}, err
			}
			if i == 0 && t.negated {
				return Selector{}, fmt.Errorf("%.80q is excluded twice; write one '!'", t.text)
			}
			names += len(t.words)
			if t.kind == termGlobs {
				scans += len(t.words)
			} else if i > 0 || t.kind != termNames {
				scans++
			}
			if scans > maxScans {
				return Selector{}, fmt.Errorf("the selector has more than %d globs, labels and intersections; give the hosts a label", maxScans)
			}
			c.terms = append(c.terms, t)
		}
		includes = includes || !c.excludes
		s.clauses = append(s.clauses, c)
	}
	if !includes {
		return Selector{}, fmt.Errorf("%.80q only excludes; say from what, as in %.84q", s.text, "all,"+s.text)
	}
	return s, nil
}

func parseTerm(text string, mostNames int) (t term, err error) {
	t.text, t.negated = strings.CutPrefix(strings.TrimSpace(text), "!")
	t.text = strings.TrimSpace(t.text)
	switch {
	case t.text == "":
		return t, errors.New("the selector has an empty term; remove the stray ',', '&' or '!'")
	case t.text == everyHost:
		return t, nil
	case strings.EqualFold(t.text, everyHost): // in a grant it would match nothing, and say nothing
		return t, fmt.Errorf("write %q in lower case", t.text)
	case strings.Contains(t.text, "="):
		key, value, _ := strings.Cut(t.text, "=")
		t.kind, t.key, t.value = termLabel, strings.TrimSpace(key), strings.TrimSpace(value)
		return t, validLabel(t.key, t.value)
	case isIPv6(t.text):
		t.kind, t.words = termNames, []string{t.text}
		return t, nil
	}
	if t.words, err = expandTerm(t.text, mostNames); err != nil {
		return t, err
	}
	// The words of a term differ only in digits, so one stands for all.
	if !madeOf(t.words[0], "._-:*?") {
		return t, fmt.Errorf("%.80q is not a name, an address, a glob, a range or a label; separate terms with ','", t.text)
	}
	if t.kind = termNames; strings.ContainsAny(t.text, "*?") {
		t.kind = termGlobs
	}
	slices.Sort(t.words)
	return t, nil
}

// isIPv6 tells the brackets of "[::1]:22" from those of a range.
func isIPv6(text string) bool {
	if !strings.Contains(text, ":") {
		return false
	}
	ip, err := netip.ParseAddr(hostPart(text))
	return err == nil && ip.Is6()
}

// hostPart returns address without its port.
func hostPart(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// String returns the selector as it was written.
func (s Selector) String() string { return s.text }

// IsZero reports whether s is the zero Selector, which no text gives.
func (s Selector) IsZero() bool { return s.text == "" }

// MarshalText implements encoding.TextMarshaler.
func (s Selector) MarshalText() ([]byte, error) { return []byte(s.text), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Selector) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSelector(string(text))
	return err
}

// Plain reports whether s is one name or address, written out. Such a
// selector resolves to exactly one host, or fails.
func (s Selector) Plain() bool {
	if len(s.clauses) != 1 || len(s.clauses[0].terms) != 1 {
		return false
	}
	t := &s.clauses[0].terms[0]
	return t.kind == termNames && t.words[0] == t.text
}

// Matches reports whether s covers h. It serves grants, where a term may match no host.
func (s Selector) Matches(h *Host) bool {
	included := false
	for _, c := range s.clauses {
		if (c.excludes || !included) && c.matches(h) {
			if c.excludes {
				return false
			}
			included = true
		}
	}
	return included
}

func (c clause) matches(h *Host) bool {
	for i := range c.terms {
		if t := &c.terms[i]; t.matches(h) == t.negated {
			return false
		}
	}
	return true
}

func (t *term) matches(h *Host) bool {
	switch t.kind {
	case termNames:
		return t.lists(h.Name) || h.Address != "" && (t.lists(h.Address) || t.lists(hostPart(h.Address)))
	case termGlobs:
		return slices.ContainsFunc(t.words, func(glob string) bool {
			ok, _ := path.Match(glob, h.Name) // parseTerm lets no malformed glob through
			return ok
		})
	case termLabel:
		return slices.Contains(h.Labels[t.key], t.value)
	default:
		return true
	}
}

func (t *term) lists(word string) bool {
	_, found := slices.BinarySearch(t.words, word)
	return found
}
