package files

import (
	"bytes"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"

	"fleetmcp/tools/tool"
)

const maxNeedles = 32

// Needles are literals of which every matching line holds at least one. Looking
// for them is many times faster than redacting a line or running a regexp on it.
type needles struct {
	words [][]byte // nil if any line may match
	fold  bool     // the words are lower case, and so must the haystack be
}

func needlesOf(grep tool.Grep) (n needles) {
	words := []string{grep.String()}
	if re := grep.Regexp(); re != nil {
		parsed, err := syntax.Parse(re.String(), syntax.Perl)
		if err != nil {
			return needles{}
		}
		words = n.required(parsed)
	}
	// The Kelvin sign and the long s are cases of k and s, and lowerASCII leaves them.
	for letter, variant := range map[string]string{"k": "\u212a", "s": "\u017f"} {
		if n.fold && strings.Contains(strings.ToLower(strings.Join(words, "")), letter) {
			words = append(words, variant)
		}
	}
	for _, word := range words {
		if strings.Contains(strings.ToLower(word), "redacted") {
			return needles{} // a search for placeholders, which no file holds
		}
		if n.words = append(n.words, []byte(word)); n.fold {
			n.words[len(n.words)-1] = lowerASCII(nil, []byte(word))
		}
	}
	return n
}

// required returns literals of which any match of re holds one, or nil.
func (n *needles) required(re *syntax.Regexp) (words []string) {
	switch re.Op {
	case syntax.OpLiteral:
		word := string(re.Rune)
		folds := re.Flags&syntax.FoldCase != 0
		// Other scripts do not fold as ASCII does, and U+FFFD matches any bad byte.
		if strings.ContainsFunc(word, func(r rune) bool { return folds && r >= utf8.RuneSelf || r == utf8.RuneError || r == '\n' }) {
			return nil
		}
		n.fold = n.fold || folds
		return []string{word}
	case syntax.OpCapture, syntax.OpPlus:
		return n.required(re.Sub[0])
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			if other := n.required(sub); shortest(other) > shortest(words) {
				words = other
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			other := n.required(sub)
			if words = append(words, other...); other == nil || len(words) > maxNeedles {
				return nil
			}
		}
	}
	return words
}

func shortest(words []string) int {
	if words == nil {
		return 0
	}
	return len(slices.MinFunc(words, func(a, b string) int { return len(a) - len(b) }))
}

func lowerASCII(buf, text []byte) []byte {
	buf = slices.Grow(buf[:0], len(text))[:len(text)]
	for i, c := range text {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		buf[i] = c
	}
	return buf
}

// A finder looks for needles. It is not safe for concurrent use.
type finder struct {
	needles
	lowered []byte
	// pivots has the place in each word of the byte that is rarest in the text.
	pivots []int
}

// tune learns from a sample which bytes are rare. Stopping only at those lets
// the search run at the speed of memory.
func (f *finder) tune(sample []byte) {
	var count [256]int
	for _, c := range f.haystack(sample) {
		count[c]++
	}
	f.pivots = f.pivots[:0]
	for _, word := range f.words {
		pivot := 0
		for i, c := range word {
			if count[c] < count[word[pivot]] {
				pivot = i
			}
		}
		f.pivots = append(f.pivots, pivot)
	}
}

func (f *finder) haystack(text []byte) []byte {
	if f.fold {
		f.lowered = lowerASCII(f.lowered, text)
		return f.lowered
	}
	return text
}

// index returns where word i first occurs in a haystack, or -1.
func (f *finder) index(haystack []byte, i int) int {
	const worthwhileStride, grace = 24, 8
	word, at := f.words[i], 0
	for misses := 0; i < len(f.pivots) && at+len(word) <= len(haystack) && misses < at/worthwhileStride+grace; misses++ {
		ahead := bytes.IndexByte(haystack[at+f.pivots[i]:], word[f.pivots[i]])
		if ahead < 0 {
			return -1
		}
		if at += ahead; bytes.HasPrefix(haystack[at:], word) {
			return at
		}
		at++
	}
	if ahead := bytes.Index(haystack[at:], word); ahead >= 0 {
		return at + ahead
	}
	return -1
}

// in reports whether a line holds a needle.
func (f *finder) in(line []byte) bool {
	haystack := f.haystack(line)
	return f.words == nil || slices.ContainsFunc(f.words, func(word []byte) bool { return bytes.Contains(haystack, word) })
}

// stretch returns the shortest run of whole lines that has every needle of block.
func (f *finder) stretch(block []byte) (from, to int) {
	if f.words == nil {
		return 0, len(block)
	}
	haystack := f.haystack(block)
	from = len(block)
	for i := range f.words {
		for at := 0; at < len(haystack); {
			ahead := f.index(haystack[at:], i)
			if ahead < 0 {
				break
			}
			from = min(from, at+ahead)
			at = endOfLine(block, max(at+ahead, to-1))
			to = at
		}
	}
	if to == 0 {
		return 0, 0
	}
	return bytes.LastIndexByte(block[:from], '\n') + 1, to
}

// endOfLine returns where the line after the one that holds text[at] starts.
func endOfLine(text []byte, at int) int {
	if ahead := bytes.IndexByte(text[at:], '\n'); ahead >= 0 {
		return at + ahead + 1
	}
	return len(text)
}
