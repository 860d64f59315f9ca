package journal

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

func grepFor(t *testing.T, text string) (g tool.Grep) {
	t.Helper()
	if err := g.UnmarshalText([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return g
}

func TestClues(t *testing.T) {
	for search, want := range map[string]string{
		"disk (sda)":              `disk \(sda\)`,
		"/^took \\d+ seconds$/":   " seconds",
		"/oom|kill(ed)?/":         "oom|kill",
		"/oom|.*/":                "",
		"/ok/i":                   "(?:O|o)(?:K|k|\u212a)",
		"sshd[12]":                "sshd",
		"key=[redacted:0123abcd":  "key=",
		"dead":                    "",
		"0123456789abc":           "0123456789abc",
		"[redacted:0123456789ab]": "",
		"":                        "",
	} {
		if got := clueOf(grepFor(t, search)).pattern; got != want {
			t.Errorf("the clue of %q is %q, want %q", search, got, want)
		}
	}
}

func TestAClueLosesNoMatch(t *testing.T) {
	random, redactor := rand.New(rand.NewPCG(1, 2)), redact.New([]byte("key"))
	words := []string{"password=hunter2hunter2", "[", "]", "red", "dead", "\u212a", "é", "\xff", "\x00", "a.b", " ", " ", "\n"}
	narrowed := 0
	for range 5000 {
		random.Shuffle(len(words), func(i, j int) { words[i], words[j] = words[j], words[i] })
		stored := strings.Join(words[:6], "")
		shown := []rune(hide(redactor, stored))
		piece := func() string {
			from := random.IntN(len(shown))
			return string(shown[from : from+1+random.IntN(min(15, len(shown)-from))])
		}
		a, b := regexp.QuoteMeta(piece()), regexp.QuoteMeta(piece())
		for _, search := range []string{piece(), "/" + strings.ToUpper(a) + "/i", "/(" + a + ")+|never/", "/(?s)" + a + ".*(" + b + ")?/"} {
			g := grepFor(t, search)
			if c := clueOf(g); c.length > 0 && g.Match(hide(redactor, stored)) {
				if narrowed++; !regexp.MustCompile(c.pattern).MatchString(stored) {
					t.Fatalf("%q matches %q, but its clue %q does not match %q", search, string(shown), c.pattern, stored)
				}
			}
		}
	}
	if narrowed < 5000 {
		t.Errorf("only %d searches had a clue", narrowed)
	}
}
