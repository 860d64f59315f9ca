package patterns

import (
	"bytes"
	"hash/maphash"
	"unicode/utf8"
)

// Only the start of a line decides its pattern, which bounds the work on it.
const (
	maxLine   = 2048
	maxTokens = 64 // a set of positions fits a uint64
)

// A class is a set of kinds of bytes.
type class uint16

const (
	lower class = 1 << iota
	upper
	digit
	foreign // part of a character outside ASCII
	dot
	slash
	atSign
	dash   // - and _
	symbol // any other byte that may be inside a word

	alphanumeric = lower | upper | digit | foreign
)

// classOf returns 0 for the bytes that separate words.
func classOf(c byte) class {
	switch {
	case c-'a' < 26:
		return lower
	case c-'0' < 10:
		return digit
	case c-'A' < 26:
		return upper
	case c >= utf8.RuneSelf:
		return foreign
	}
	return punctuation[c]
}

var punctuation = [utf8.RuneSelf]class{
	'.': dot, '/': slash, '\\': slash, '@': atSign, '-': dash, '_': dash,
	'$': symbol, '+': symbol, '%': symbol, '~': symbol, '*': symbol, '\'': symbol, '&': symbol, '^': symbol,
}

// A piece is a word or a value of a line. Punctuation lies between pieces and
// does not tell patterns apart.
type piece struct {
	start, end int
	has        class
	kind       kind
	role       role
	token      int // index of the token that holds it
}

// A token is a word, or a run of values: lists and dates of any length are one token.
type token struct {
	word   uint64 // hash of the word; 0 for values
	kind   kind
	joints joint // what stands between the values of a run, or between a word and the values beside it
	hinted bool  // stands where names often do
	sender bool  // stands where a line names its host or program
	owner  bool  // follows a word such as "user"
}

// A joint is a set of ways in which two parts of one value are joined.
type joint uint8

// jointOf knows the gaps in "host:80", "12 (sh)", "sshd[12]" and "a, b".
func jointOf(gap []byte) joint {
	switch string(gap) {
	case ":":
		return 1
	case "(", " (":
		return 2
	case "[", " [":
		return 4
	case ",", ", ":
		return 8
	}
	return 0
}

// A scanner splits lines into tokens. Its slices are reused for the next line.
type scanner struct {
	seed   maphash.Seed
	words  *lexicon
	pieces []piece
	tokens []token
}

func newScanner() scanner {
	return scanner{seed: maphash.MakeSeed(), words: vocabulary()}
}

func (s *scanner) scan(line []byte) []token {
	s.split(line)
	s.tokens = s.tokens[:0]
	reader := lineReader{line: line, pieces: s.pieces, words: s.words}
	for i := range s.pieces {
		p := &s.pieces[i]
		t := reader.classify(i)
		last := len(s.tokens) - 1
		if last >= 0 && (t.kind.isValue() || s.tokens[last].kind.isValue()) {
			if j := jointOf(line[s.pieces[i-1].end:p.start]); t.kind.isValue() {
				s.tokens[last].joints |= j
			} else {
				t.joints = j
			}
		}
		if !t.kind.isValue() || last < 0 || !s.tokens[last].kind.isValue() {
			if last++; last == maxTokens {
				s.pieces = s.pieces[:i]
				break
			}
			s.tokens = append(s.tokens, t)
		}
		p.kind, p.token = t.kind, last
		if !t.kind.isValue() {
			s.tokens[last].word = maphash.Bytes(s.seed, line[p.start:p.end]) | 1
		}
		if t.kind == fixed && len(s.tokens) < maxTokens && reader.lacksValue(i) {
			s.tokens = append(s.tokens, token{kind: name})
		}
	}
	return s.tokens
}

// split finds the pieces of a line.
func (s *scanner) split(line []byte) {
	s.pieces = s.pieces[:0]
	for i := 0; i < len(line); {
		if classOf(line[i]) == 0 {
			i = skipSeparator(line, i)
			continue
		}
		// The piece is filled in place: copying one that was just written stalls the processor.
		s.pieces = append(s.pieces, piece{})
		p := &s.pieces[len(s.pieces)-1]
		if i = p.read(line, i); p.end == p.start {
			s.pieces = s.pieces[:len(s.pieces)-1]
		} else if p.has&(upper|slash) == upper && isThrown(line[p.start:p.end]) {
			p.role = outcome
		} else if p.has&(dot|slash|atSign) == 0 && classOf(line[p.start]) != digit {
			p.role = s.words.roleOf(line[p.start:p.end])
		}
	}
}

// skipSeparator steps over one byte, or over a terminal's colour code.
func skipSeparator(line []byte, i int) int {
	if line[i] != 0x1b || byteAt(line, i+1) != '[' {
		return i + 1
	}
	for i += 2; i < len(line) && line[i] < '@'; i++ {
	}
	return i + 1
}

// read takes the piece at i, which may be empty, and returns where to go on.
func (p *piece) read(line []byte, i int) (next int) {
	start := i
	for ; i < len(line) && classOf(line[i])&alphanumeric == 0; i++ {
		switch classOf(line[i]) {
		case slash:
			return p.readPath(line, start+bytes.LastIndexByte(line[start:i], '\'')+1)
		case 0:
			return p.readOrnament(line, start, i)
		}
	}
	if i == len(line) {
		return p.readOrnament(line, start, i)
	}
	p.start = i
	if i > start && line[i-1] == '-' && classOf(line[i]) == digit {
		p.start--
	}
	var pending class // punctuation counts once a letter or digit follows it
	for ; i < len(line); i++ {
		c := classOf(line[i])
		if c&alphanumeric == 0 {
			if c == 0 || c == dot && byteAt(line, i+1) == '.' {
				break
			}
			pending |= c
			continue
		}
		// Some scripts put no space between a word and a number.
		if c&(digit|foreign) != 0 && pending == 0 && p.has != 0 && c|classOf(line[i-1]) == digit|foreign {
			break
		}
		p.has |= c | pending
		p.end, pending = i+1, 0
	}
	if byteAt(line, i) == ':' && (bytes.HasPrefix(line[i:], []byte("://")) || byteAt(line, i+1) == '\\') {
		return p.readPath(line, p.start)
	}
	return i
}

// readOrnament makes a word of a row of symbols that stands alone, such as "***".
func (p *piece) readOrnament(line []byte, start, end int) (next int) {
	if end-start >= 3 && byteAt(line, start-1) <= ' ' {
		*p = piece{start: start, end: start + 3, has: symbol}
	}
	return end
}

// readPath takes a path or a URL, in which most punctuation separates nothing.
func (p *piece) readPath(line []byte, start int) (next int) {
	next = start
	for open := 0; next < len(line) && line[next] > ' '; next++ {
		c := line[next]
		if classOf(c)&alphanumeric != 0 {
			continue
		}
		switch c {
		case '(', '[', '{':
			open++
		case ')', ']', '}':
			open--
		}
		if open < 0 || c == '"' || c == '\'' || c == '>' || c == '|' ||
			open == 0 && (c == ',' || c == ';') && bytes.IndexByte(line[start:next], '?') < 0 {
			break
		}
	}
	end := next
	for end > start+1 && (line[end-1] == '.' || line[end-1] == ':' || line[end-1] == ',') {
		end--
	}
	*p = piece{start: start, end: end, has: slash | dot}
	return max(next, start+1)
}

// byteAt returns 0 outside the line.
func byteAt(line []byte, i int) byte {
	if i < 0 || i >= len(line) {
		return 0
	}
	return line[i]
}

// clip cuts a long line, between words where it can, and says whether it did.
func clip(line []byte) (start []byte, cut bool) {
	line = bytes.TrimRight(line, "\r\n")
	if len(line) <= maxLine {
		return line, false
	}
	end := maxLine
	if space := bytes.LastIndexAny(line[:end], " ,"); space > maxLine/2 {
		return line[:space], true
	}
	for end > maxLine-utf8.UTFMax && !utf8.RuneStart(line[end]) {
		end--
	}
	return line[:end], true
}
