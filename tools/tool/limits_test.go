package tool

import (
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLimitsMatch(t *testing.T) {
	for _, c := range []struct {
		kind             Kind
		pattern, yes, no string
	}{
		{Paths, "/", "/ /a /a/b", ""},
		{Paths, "/srv/app", "/srv/app /srv/app/k", "/srv/app-old/k /srv /srv/App"},
		{Paths, "/home/*/.ssh", "/home/a/.ssh /home/.b/.ssh/id /home/\xff/.ssh", "/home/a/b/.ssh /home/a"},
		{Paths, "/**/*.key", "/a.key /a/b/.key /a.key/inside", "/a.keys"},
		{Paths, "/etc/{nginx,haproxy}", "/etc/nginx/a /etc/haproxy", "/etc/ssh"},
		{Units, "nginx", "nginx.service", "nginx.socket nginx-old.service"},
		{Units, "app@*", "app@1.service", "app.service"},
		{Units, `a\x2db`, `a\x2db.service`, "a-b.service"},
		{Containers, "db", "db", "db-old d"},
		{Containers, "shop-*", "shop-db", "db"},
		{Sysctls, "net.ipv4", "net.ipv4.ip_forward", "net.ipv46.a net"},
		{Prune, "*", "volumes", ""},
	} {
		list := []string{c.pattern}
		ls := Limits{Grants: []Limit{{Paths: list, Units: list, Containers: list, Sysctls: list, Prune: list}}}
		for want, names := range map[bool]string{true: c.yes, false: c.no} {
			for name := range strings.FieldsSeq(names) {
				if ls.Allows(c.kind, name) != want || (ls.Check(c.kind, name) == nil) != want {
					t.Errorf("%s %q allows %q: want %v", c.kind, c.pattern, name, want)
				}
			}
		}
	}
}

func TestCommandsMatchWordByWord(t *testing.T) {
	ls := Limits{Grants: []Limit{{Commands: [][]string{{"ls"}, {"git", "-C", "*", "status"}, {"du", "**"}, {"cat", "/tmp/*"}}}}}
	for line, want := range map[string]bool{
		"ls": true, "git|-C|a b|status": true, "du": true, "du|-s|/": true, "cat|/tmp/*": true,
		"ls|-l": false, "ls; touch x": false, "./ls": false, "env|ls": false, "": false, "cat|/tmp/a": false,
		"git|-C|status": false, "git|-C|a|status|x": false, "git|-C|a|-c|b|status": false,
	} {
		if err := ls.CheckTargets(Targets{Commands: [][]string{strings.Split(line, "|")}}); (err == nil) != want {
			t.Errorf("%q: %v", line, err)
		}
	}
	if ls.CheckTargets(Targets{AnyCommand: true}) == nil || (Limits{Grants: []Limit{Everything()}}).CheckTargets(Targets{AnyCommand: true}) != nil {
		t.Error(`any command needs [["**"]], and no more`)
	}
	for _, argv := range [][]string{{"mysql", "-phunter2"}, {"mysql -phunter2"}, {"PASSWORD=hunter2", "app"}} {
		if err := ls.CheckTargets(Targets{Commands: [][]string{argv}}); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a refusal, which is audited, says: %v", err)
		}
	}
}

func TestNoGrantAllowsNothing(t *testing.T) {
	for _, targets := range []Targets{
		{Paths: []Path{"/a"}}, {Prune: []string{"images"}}, {Sysctls: []string{"a.b"}}, {Commands: [][]string{{"ls"}}}, {AnyCommand: true},
	} {
		for _, ls := range []Limits{{}, {Grants: []Limit{{}}}, {Grants: []Limit{Everything(), {}}}} {
			if err := ls.CheckTargets(targets); err == nil || AsError(err).Code != CodeOutsideLimit || ls.Unlimited(Commands) {
				t.Errorf("%+v under %+v: %v", targets, ls, err)
			}
		}
	}
}

func TestProtectedFoldersOutrankEveryGrant(t *testing.T) {
	ls := Limits{Grants: []Limit{Everything()}, Protected: []string{"/etc/fleetmcp"}}
	if err := ls.Check(Paths, "/etc/fleetmcp/policy.toml"); AsError(err).Code != "protected_path" || ls.Unlimited(Paths) || !ls.Allows(Paths, "/etc") {
		t.Errorf("got %v", err)
	}
}

// below is Within for patterns of plain names, "*" and "**", by the book.
func below(pattern, name []string) bool {
	switch {
	case len(pattern) == 0:
		return true
	case pattern[0] == "**":
		return below(pattern[1:], name) || len(name) > 0 && below(pattern, name[1:])
	}
	return len(name) > 0 && (pattern[0] == "*" || pattern[0] == name[0]) && below(pattern[1:], name[1:])
}

func TestPathsAgreeWithAModel(t *testing.T) {
	patterns := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", ".a", "*", "**"}), 0, 3), 0, 2)
	spell := func(lists [][]string) (paths []string) {
		for _, names := range lists {
			paths = append(paths, "/"+strings.Join(names, "/"))
		}
		return paths
	}
	rapid.Check(t, func(t *rapid.T) {
		var ls Limits
		allow := [][][]string{patterns.Draw(t, "gateway's"), patterns.Draw(t, "node's")}
		deny := patterns.Draw(t, "deny")
		ls.Grants = []Limit{{Paths: spell(allow[0])}, {Paths: spell(allow[1]), DenyPaths: spell(deny)}}
		for _, name := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", ".a", "\n"}), 1, 4), 20, 20).Draw(t, "names") {
			in := func(list [][]string) bool {
				return slices.ContainsFunc(list, func(p []string) bool { return below(p, name) })
			}
			if want := in(allow[0]) && in(allow[1]) && !in(deny); ls.Allows(Paths, "/"+strings.Join(name, "/")) != want {
				t.Fatalf("%+v allows %q: want %v", ls, name, want)
			}
		}
	})
}

func FuzzWithin(f *testing.F) {
	f.Add("/srv/*/a", "/srv/b/a", "c")
	f.Fuzz(func(t *testing.T, pattern, name, child string) {
		if len(pattern) > 40 || !path.IsAbs(pattern) || path.Clean(pattern) != pattern || strings.ContainsAny(pattern, `[]{}\`) {
			return
		}
		if inner := name + "/" + child; path.IsAbs(name) && path.Clean(inner) == inner && Within(pattern, name) && !Within(pattern, inner) {
			t.Fatalf("%q covers %q, and not %q", pattern, name, inner)
		}
	})
}
