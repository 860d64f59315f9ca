package console

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"plain\ttext\nüber 世界":   "plain\ttext\nüber 世界",
		"\x1b]0;title\a":         `\x1b]0;title\a`,
		"good\rbad\r\n":          `good\rbad` + "\n",
		"\u009b2J \u202egnp.exe": `\u009b2J \u202egnp.exe`,
		"\x9b2J":                 "\ufffd2J",
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestWideCharactersTakeTwoColumns(t *testing.T) {
	if got := Shorten("世界世界", 6); got != "世界…" || Width("e\u0301世") != 3 {
		t.Errorf("Shorten = %q, Width = %d", got, Width("e\u0301世"))
	}
}

func FuzzLinesAreSafeAndFit(f *testing.F) {
	f.Add("a long line\x1b[2J with 世界\nand\xffmore", uint8(7))
	f.Add("   世世世   ", uint8(0))
	f.Fuzz(func(t *testing.T, text string, room uint8) {
		line, columns := Line(text), int(room)+2
		if strings.ContainsFunc(line, Active) || !utf8.ValidString(line) {
			t.Fatalf("%q is not safe", line)
		}
		wrapped := Wrap(line, columns)
		for _, part := range append(wrapped, Shorten(line, columns), ShortenPath(line, columns)) {
			if Width(part) > columns {
				t.Errorf("%q is wider than %d", part, columns)
			}
		}
		if got, want := strings.ReplaceAll(strings.Join(wrapped, ""), " ", ""), strings.ReplaceAll(line, " ", ""); got != want {
			t.Errorf("wrapping made %q of %q", got, want)
		}
	})
}
