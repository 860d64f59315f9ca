package console

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// Active reports whether a terminal would act on the rune rather than show it:
// a control character, or one that reorders or breaks the text around it.
func Active(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Escape spells out active characters, such as \x1b, but keeps tabs and line ends.
func Escape(text string) string {
	return escape(strings.ReplaceAll(text, "\r\n", "\n"), func(r rune) bool { return r != '\n' && r != '\t' && Active(r) })
}

// Line is Escape for text that must stay on one line and in its column.
func Line(text string) string { return escape(text, Active) }

func escape(text string, unsafe func(rune) bool) string {
	if !strings.ContainsFunc(text, unsafe) && utf8.ValidString(text) {
		return text
	}
	var out strings.Builder
	for _, r := range text { // a byte that is not UTF-8 becomes U+FFFD
		if unsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Width is the number of columns that a safe line takes.
func Width(line string) int {
	columns := 0
	for _, r := range line {
		columns += runeWidth(r)
	}
	return columns
}

func runeWidth(r rune) int {
	if r < utf8.RuneSelf {
		return 1
	}
	if unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// prefix returns the longest start of line that fits.
func prefix(line string, columns int) string {
	for i, r := range line {
		if columns -= runeWidth(r); columns < 0 {
			return line[:i]
		}
	}
	return line
}

// Shorten cuts a line to a width, and marks the cut.
func Shorten(line string, columns int) string {
	if prefix(line, columns) == line {
		return line
	}
	return prefix(line, columns-1) + "…"
}

// ShortenPath is Shorten for a line whose end says more than its middle.
func ShortenPath(line string, columns int) string {
	if Width(line) <= columns {
		return line
	}
	head, tail := prefix(line, (columns-1)/3), len(line)
	for room := columns - 1 - Width(head); ; {
		r, size := utf8.DecodeLastRuneInString(line[:tail])
		if room -= runeWidth(r); room < 0 {
			return head + "…" + line[tail:]
		}
		tail -= size
	}
}

// Wrap breaks a line at spaces, or inside a word that is too long. A width too
// small for any character leaves it whole.
func Wrap(line string, columns int) []string {
	var lines []string
	for columns > 1 {
		head := prefix(line, columns)
		if len(head) == len(line) {
			break
		}
		if space := strings.LastIndexByte(line[:len(head)+1], ' '); space > 0 {
			head = line[:space]
		}
		lines, line = append(lines, head), strings.TrimLeft(line[len(head):], " ")
	}
	return append(lines, line)
}

// Pad fills a line with spaces up to a width.
func Pad(line string, columns int) string {
	return line + strings.Repeat(" ", max(0, columns-Width(line)))
}
