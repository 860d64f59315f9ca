package journal

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

// A clue is a pattern that a stored message must match if its redacted text is to match a search.
// journalctl skips an entry several times faster than it prints one, so it is given the clue,
// and the search itself then sees only what is left. The zero value says nothing.
type clue struct {
	// pattern means the same to PCRE and to Go.
	pattern string
	// length is that of the shortest text that it matches.
	length int
}

func clueOf(g tool.Grep) clue {
	if g.Regexp() == nil {
		return literalClue(g.String(), false)
	}
	re, err := syntax.Parse(g.Regexp().String(), syntax.Perl)
	if err != nil {
		return clue{}
	}
	return regexpClue(re)
}

func regexpClue(re *syntax.Regexp) (c clue) {
	switch re.Op {
	case syntax.OpLiteral:
		return literalClue(string(re.Rune), re.Flags&syntax.FoldCase != 0)
	case syntax.OpCapture, syntax.OpPlus, syntax.OpConcat:
		for _, sub := range re.Sub {
			c = c.orBetter(regexpClue(sub))
		}
	case syntax.OpAlternate:
		var patterns []string
		var lengths []int
		for _, sub := range re.Sub {
			branch := regexpClue(sub)
			if branch.length == 0 {
				return clue{}
			}
			patterns, lengths = append(patterns, branch.pattern), append(lengths, branch.length)
		}
		return clue{strings.Join(patterns, "|"), slices.Min(lengths)}
	}
	return c
}

func (c clue) orBetter(other clue) clue {
	if other.length > c.length {
		return other
	}
	return c
}

// literalClue returns the longest part of a text that cannot have come from a placeholder.
func literalClue(text string, anyCase bool) (c clue) {
	// Brackets bound a placeholder, no argument holds a NUL, and U+FFFD also stands for any invalid byte.
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '[' || r == ']' || r == 0 || r == utf8.RuneError }) {
		if fitsPlaceholder(strings.ToLower(part)) {
			continue
		}
		var pattern strings.Builder
		for _, r := range part {
			spellings := []string{regexp.QuoteMeta(string(r))}
			for other := unicode.SimpleFold(r); anyCase && other != r; other = unicode.SimpleFold(other) {
				spellings = append(spellings, string(other))
			}
			if len(spellings) == 1 {
				pattern.WriteString(spellings[0])
			} else {
				pattern.WriteString("(?:" + strings.Join(spellings, "|") + ")")
			}
		}
		c = c.orBetter(clue{pattern.String(), len(part)})
	}
	return c
}

// fitsPlaceholder reports whether a text may lie between a placeholder's brackets.
func fitsPlaceholder(text string) bool {
	word := redact.PlaceholderPrefix[1:]
	const digits = redact.PlaceholderLen - len(redact.PlaceholderPrefix) - len("]")
	rest := strings.TrimRight(text, "0123456789abcdef")
	return strings.Contains(word, text) || strings.HasSuffix(word, rest) && len(text)-len(rest) <= digits
}
