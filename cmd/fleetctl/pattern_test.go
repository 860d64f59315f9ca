package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"fleetmcp/tools/tool"
)

func TestWordsFillArguments(t *testing.T) {
	for _, c := range []struct{ pattern, line, flagged, want string }{
		{"get services [NAME]", "", "", "map[] []"},
		{"get services [NAME]", "nginx extra", "", "map[name:[nginx]] [extra]"},
		{"copy [FROM] TO", "b", "", "map[to:[b]] []"},
		{"copy [FROM] TO", "a b", "", "map[from:[a] to:[b]] []"},
		{"set sysctl KEY VALUE", "1", "key", "map[value:[1]] []"},
		{"set sysctl KEY VALUE", "a -- -1", "", "map[key:[a] value:[-1]] []"},
		{"exec ARGV...", "uptime now", "", "map[argv:[uptime now]] []"},
		{"exec ARGV...", "-- ls -- -l", "", "map[argv:[ls -- -l]] []"},
		{"exec ARGV...", "web-1 -- uptime", "", "map[argv:[uptime]] [web-1]"},
		{"exec ARGV...", "--", "", "map[] []"},
		{"exec ARGV...", "-- ls", "argv", "map[] [ls]"},
		{"exec docker CONTAINER ARGV...", "app -- ls -l", "", "map[argv:[ls -l] container:[app]] []"},
		{"exec docker CONTAINER ARGV...", "-- ls -l", "", "map[argv:[ls -l]] []"},
	} {
		words := strings.Fields(c.line)
		dash := slices.Index(words, "--")
		if dash >= 0 {
			words = slices.Delete(words, dash, dash+1)
		}
		bound, surplus := parsePattern(c.pattern, nil).bind(words, dash, func(name string) bool { return name == c.flagged })
		if got := fmt.Sprint(bound, surplus); got != c.want {
			t.Errorf("%s with %q: %s, want %s", c.pattern, c.line, got, c.want)
		}
	}
}

func TestRequiredArgumentsBecomeSlots(t *testing.T) {
	args := tool.Fields{{Name: "unit", Required: true}, {Name: "action", Required: true}, {Name: "scope"}}
	for text, want := range map[string]string{"tool manage_service": " UNIT ACTION", "stop service UNIT action=stop": " UNIT"} {
		if got := parsePattern(text, args).usage(); got != want {
			t.Errorf("%s:%s, want%s", text, got, want)
		}
	}
}

// No word is ever dropped, repeated or changed.
func FuzzBind(f *testing.F) {
	f.Add("exec docker [USER] CONTAINER ARGV...", "app ls -l", 1)
	f.Add("set sysctl KEY [VALUE]", "a b c", -1)
	f.Fuzz(func(t *testing.T, text, line string, dash int) {
		p, words := parsePattern(text, nil), strings.Fields(line)
		names := map[string]bool{}
		for _, s := range p.slots {
			names[s.name] = true
		}
		if len(names) < len(p.slots) {
			return // no tool has two arguments of one name
		}
		bound, kept := p.bind(words, min(dash, len(words)), func(string) bool { return false })
		for _, part := range bound {
			kept = slices.Concat(kept, part)
		}
		if !slices.Equal(slices.Sorted(slices.Values(kept)), slices.Sorted(slices.Values(words))) {
			t.Errorf("%q became %q", words, kept)
		}
	})
}

func TestCompletionOffersNothingThatAShellWouldRun(t *testing.T) {
	got := offer("web-1,", ",", []string{"db-10", "db-2", "db-2", "a$(touch x)", "a b", "a\nb", "--help", "`x`", "", "role=web"})
	if want := []string{"web-1,db-2", "web-1,db-10", "web-1,role=web"}; !slices.Equal(got, want) {
		t.Errorf("offered %q", got)
	}
}
