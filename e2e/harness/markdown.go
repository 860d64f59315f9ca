//go:build linux

package harness

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// A Block is a fenced example of the manual.
type Block struct {
	Heading, Language, Text string
}

// Blocks returns the examples of a Markdown file, each with the heading that it stands under.
func Blocks(t testing.TB, path string) (blocks []Block) {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	var heading string
	for _, m := range regexp.MustCompile("(?ms)^#+ ([^\n]*)|^( *)```(\\w*)\n(.*?)^ *```$").FindAllStringSubmatch(string(text), -1) {
		if m[1] != "" {
			heading = m[1]
			continue
		}
		blocks = append(blocks, Block{heading, m[3], strings.ReplaceAll("\n"+m[4], "\n"+m[2], "\n")[1:]})
	}
	return blocks
}

// Examples returns the text of the blocks in one language under one heading. There must be some.
func Examples(t testing.TB, path, heading, language string) (texts []string) {
	t.Helper()
	for _, b := range Blocks(t, path) {
		if b.Heading == heading && b.Language == language {
			texts = append(texts, b.Text)
		}
	}
	if texts == nil {
		t.Fatalf("%s has no %s example under %q", path, language, heading)
	}
	return texts
}
