package policyfile

import (
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/sshauth"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newEntry() string {
	_, entry := sshauth.NewToken(time.Time{})
	return entry
}

// eachSpelling runs a test on policies in which ann has the tokens A and B, if they appear, and bob is an admin.
func eachSpelling(t *testing.T, test func(t *testing.T, text []byte, entries []string)) {
	for _, spelling := range []string{
		"[users.ann]\n[users.bob]\nadmin = true",
		"# kept\n[users.bob] # kept\nadmin = true\n\n# kept\n[users.ann]",
		"[users.bob]\nadmin = true\n[ Users . 'ann' ]\nlist = 'all' # hers",
		"[users.ann]\ntokens = []\n\n# kept\n[users.bob]\nadmin = true\n",
		"[users.ann]\ntokens = 'A' # hers\n[users.bob]\nadmin = true\n",
		"[users.ann]\nTOKENS=['A',\"B\"]\n[users.bob]\nadmin = true\n",
		"[users.ann]\ntokens = [\n  'A', # hers, ]\n  # hers\n  '''B''' # hers, too\n]\n[users.bob]\nadmin = true\n",
		"[users.ann]\ntokens = [ 'A' # hers\n , 'B', ]\n[users.bob]\nadmin = true\n",
		"[users]\nann = {}\nbob = { admin = true } # kept\n",
		"[users]\nann = { list = 'all' }\nbob.admin = true\n",
		"[users]\nann = { tokens = ['A'], list = 'all' }\nbob.admin = true\n",
		"[users]\nann.list = 'all'\nbob.admin = true\nann.keys = []\n",
		"users.ann.tokens = ['A']\nusers.bob.admin = true\n",
		"[users.\"ann.b\"]\nkeys = []\n[users.Ann]\n[users.ann]\n[users.bob]\nadmin = true\n",
	} {
		var entries []string
		for _, letter := range []string{"A", "B"} {
			for _, quote := range []string{`'`, `"`} {
				if strings.Contains(spelling, quote+letter+quote) {
					entries = append(entries, newEntry())
					spelling = strings.Replace(spelling, quote+letter+quote, quote+entries[len(entries)-1]+quote, 1)
				}
			}
		}
		t.Run("", func(t *testing.T) { test(t, []byte(spelling), entries) })
		t.Run("windows", func(t *testing.T) { test(t, []byte(bom+strings.ReplaceAll(spelling, "\n", "\r\n")), entries) })
	}
}

// load checks what every edit must leave alone.
func load(t *testing.T, before, after []byte, comments ...string) *sshauth.Policy {
	t.Helper()
	p, err := File{}.Parse(after)
	if err != nil || !p.Users["bob"].Admin {
		t.Fatalf("%v in:\n%s", err, after)
	}
	for _, mark := range append(comments, "# kept", bom) {
		if strings.Count(string(before), mark) != strings.Count(string(after), mark) {
			t.Errorf("%q was lost:\n%s", mark, after)
		}
	}
	if crlf := strings.Count(string(after), "\r\n"); crlf != 0 && crlf != strings.Count(string(after), "\n") {
		t.Errorf("line ends are mixed in %q", after)
	}
	return p
}

func TestTokensComeAndGo(t *testing.T) {
	eachSpelling(t, func(t *testing.T, before []byte, want []string) {
		text, want := before, slices.Clone(want)
		check := func() {
			t.Helper()
			if p := load(t, before, text, "# hers"); !slices.Equal(p.Users["ann"].Tokens, want) || len(p.Tokens()) != len(want) {
				t.Fatalf("want ann's tokens to be %q in:\n%s", want, text)
			}
		}
		for _, step := range "++<>+<<<<+" {
			if step == '+' {
				want = append(want, newEntry()+" name=ci")
				text = must(AddToken(text, "ann", want[len(want)-1]))
			} else if len(want) > 0 {
				i := map[rune]int{'<': 0, '>': len(want) - 1}[step]
				text = must(RemoveToken(text, sshauth.Token{User: "ann", Entry: want[i]}))
				want = slices.Delete(want, i, i+1)
			}
			check()
		}
	})
}

func TestUsersComeAndGo(t *testing.T) {
	eachSpelling(t, func(t *testing.T, before []byte, _ []string) {
		users := len(load(t, before, before).Users)
		text := must(AddUser(before, &sshauth.User{Name: "c.d@example.com", Admin: true}))
		text = must(AddUser(text, &sshauth.User{Name: "empty"}))
		if p := load(t, before, text, "# hers"); !p.Users["c.d@example.com"].Admin || p.Users["empty"] == nil {
			t.Fatalf("not added:\n%s", text)
		}
		text = must(RemoveUser(text, "ann"))
		if p := load(t, before, text); p.Users["ann"] != nil || len(p.Users) != users+1 || len(p.Tokens()) > 0 {
			t.Fatalf("not removed:\n%s", text)
		}
	})
}

func TestRemovingUndoesAdding(t *testing.T) {
	const before = "# Who may do what.\n\n[users.bob]\nadmin = true # for now\n"
	text := must(AddToken(must(AddUser([]byte(before), &sshauth.User{Name: "ann", List: "granted"})), "ann", newEntry()))
	if after := string(must(RemoveUser(text, "ann"))); after != before {
		t.Errorf("got %q", after)
	}
	if _, err := RemoveUser([]byte("users = { ann = {} }"), "ann"); err == nil {
		t.Error("a user that was not removed must be an error")
	}
}
