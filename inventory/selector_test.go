package inventory

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func smallFleet() []*Host {
	host := func(name, address string, pairs ...string) *Host {
		labels, _ := ParseLabels(pairs)
		return &Host{Name: name, Labels: labels, Login: Login{Address: address}}
	}
	return []*Host{
		host("db-1", "192.0.2.1:2201", "role=db", "dc=a", "dc=b"),
		host("db-2", "[2001:db8::2]:22", "role=db", "dc=b"),
		host("web-01", "192.0.2.9:1", "role=web", "dc=a"),
		host("web-02", "192.0.2.9:2", "role=web", "dc=b"),
		host("web-10", "", "role=web", "dc=a"),
	}
}

func resolve(text string, hosts []*Host) ([]*Host, error) {
	s, err := ParseSelector(text)
	if err != nil {
		return nil, err
	}
	return s.Resolve(hosts)
}

func TestSelectors(t *testing.T) {
	for text, want := range map[string]string{
		"all":                    "db-[1-2],web-[01-02,10]",
		" web-01 ":               "web-01",
		"192.0.2.1":              "db-1",
		"192.0.2.9:2":            "web-02",
		"2001:db8::2":            "db-2",
		"[2001:db8::2]:22":       "db-2",
		"192.0.2.[1-9]":          "db-1,web-[01-02]",
		"web-*":                  "web-[01-02,10]",
		"*-?":                    "db-[1-2]",
		"*-[01-02]":              "web-[01-02]",
		"web-[02-20,31]":         "web-[02,10]",
		"dc=b":                   "db-[1-2],web-02",
		"db-2, role=web & dc=a":  "db-2,web-[01,10]",
		"!web-02,web-*,web-02":   "web-[01,10]",
		"all,!role=web&dc=a":     "db-[1-2],web-02",
		"role=web&!dc=a,role=db": "db-[1-2],web-02",
	} {
		got, err := resolve(text, smallFleet())
		if err != nil || Fold(Names(got)) != want {
			t.Errorf("%q selects %q, %v; want %q", text, Fold(Names(got)), err, want)
		}
	}
}

func TestBadSelectorsNameTheFix(t *testing.T) {
	for text, want := range map[string]string{
		" ":                             "is empty",
		"ALL":                           "lower case",
		"web-1":                         `nearest name is "web-01"`,
		"DB-2":                          `nearest name is "db-2"`,
		"all,!db-3":                     `no host matches "db-3"`,
		"all&wbe-*":                     `no host matches "wbe-*"`,
		"role=wbe":                      `nearest label is "role=web"`,
		"role=":                         "not a label",
		"role=db&web-*":                 "leaves no host",
		"192.0.2.9":                     "address of web-[01-02]",
		"!db-1":                         `"all,!db-1"`,
		"all,!!db-1":                    "twice",
		"db-1,":                         "empty term",
		"db-1 db-2":                     "separate terms",
		"web-[1":                        "unmatched bracket",
		"web-1]":                        "unmatched bracket",
		"web-[]":                        "not a number",
		"web-[1:3]":                     "not a number",
		"web-[3-1]":                     "backwards",
		"web-[01-5]":                    "padded differently",
		"w[0-999999999999]":             "more than 100000 names",
		"w[0-999][0-999]":               "more than 100000 names",
		"w[0-999]*":                     "more than 256 globs",
		strings.Repeat("a", 999):        "longer than",
		strings.Repeat("a&", 999) + "a": "more than 256",
	} {
		if _, err := resolve(text, smallFleet()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestPlain(t *testing.T) {
	for text, want := range map[string]bool{
		"web-1": true, "192.0.2.1:22": true, "[::1]:22": true,
		"all": false, "web-[1]": false, "web-*": false, "a=b": false, "a,a": false, "a&a": false,
	} {
		if s, err := ParseSelector(text); err != nil || s.Plain() != want {
			t.Errorf("%q: plain is %v, %v", text, s.Plain(), err)
		}
	}
}

func TestNameOutranksAddressInACall(t *testing.T) {
	hosts := []*Host{{Name: "a", Login: Login{Address: "b:22"}}, {Name: "b"}, {Name: "c"}}
	if got, err := resolve("b,c", hosts); err != nil || !slices.Equal(got, hosts[1:]) {
		t.Errorf("got %v, %v", Names(got), err)
	}
}

func TestResolveAgreesWithMatches(t *testing.T) {
	term := rapid.SampledFrom([]string{"all", "db-1", "web-*", "web-[01-05]", "dc=a", "dc=b", "role=db", "192.0.2.1"})
	rapid.Check(t, func(t *rapid.T) {
		words := []string{term.Draw(t, "first")}
		for range rapid.IntRange(0, 5).Draw(t, "terms") {
			words = append(words, rapid.SampledFrom([]string{",", "&", ",!", "&!"}).Draw(t, "operator"), term.Draw(t, "term"))
		}
		text := strings.Join(words, "")
		s, err := ParseSelector(text)
		if err != nil {
			t.Fatal(err)
		}
		hosts := smallFleet()
		got, err := s.Resolve(hosts)
		want := slices.DeleteFunc(slices.Clone(hosts), func(h *Host) bool { return !s.Matches(h) })
		if !slices.Equal(got, want) || (err != nil) != (len(want) == 0) {
			t.Fatalf("%q resolves to %v, %v but matches %v", text, Names(got), err, Names(want))
		}
	})
}

func TestFold(t *testing.T) {
	for names, want := range map[string]string{
		"":                              "",
		"b a a":                         "a,b",
		"web-10 web-9 web-8 db":         "db,web-[8-10]",
		"w099 w100 w101 w1":             "w[1,099-101]",
		"w1.dc1.lan w2.dc1.lan":         "w[1-2].dc1.lan",
		"r1-n1 r1-n2 r2-n1 r2-n2 r3-n1": "r[1-2]-n[1-2],r3-n1",
	} {
		if got := Fold(strings.Fields(names)); got != want {
			t.Errorf("%q folds to %q, want %q", names, got, want)
		}
	}
}

func TestFoldSelectsExactlyItsNames(t *testing.T) {
	name := rapid.StringMatching(`[ab]?(0?[0189]|10|99999999999999999[89]|1000000000000000000)(-[0-2])?(\.x)?`)
	rapid.Check(t, func(t *rapid.T) {
		var hosts []*Host
		var names []string
		for i, name := range rapid.SliceOfNDistinct(name, 1, 60, rapid.ID).Draw(t, "names") {
			if hosts = append(hosts, &Host{Name: name}); i%4 != 3 {
				names = append(names, name)
			}
		}
		folded := Fold(names)
		if selected, err := resolve(folded, hosts); err != nil || !slices.Equal(Names(selected), names) {
			t.Fatalf("%q selects %v, %v", folded, Names(selected), err)
		}
		expanded, err := Expand(folded)
		slices.SortFunc(expanded, Compare)
		slices.SortFunc(names, Compare)
		if err != nil || !slices.Equal(expanded, names) || Fold(names) != folded {
			t.Fatalf("%q expands to %v, %v", folded, expanded, err)
		}
	})
}

func TestNaturalOrder(t *testing.T) {
	want := []string{"a", "a0", "a01", "a1", "a1b", "a2", "a10", "ab", "b"}
	got := slices.Clone(want)
	slices.Reverse(got)
	if slices.SortFunc(got, Compare); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func FuzzSelector(f *testing.F) {
	for _, seed := range []string{"all,!db-[1-2]&dc=a", "[::1]:22", "w*[01-03,7]?", "role=web&!web-10"} {
		f.Add(seed)
	}
	hosts := smallFleet()
	f.Fuzz(func(t *testing.T, text string) {
		s, err := ParseSelector(text)
		if err != nil {
			return
		}
		selected, _ := s.Resolve(hosts)
		for _, h := range selected {
			if !s.Matches(h) {
				t.Errorf("%q resolves to %s, which it does not match", text, h.Name)
			}
		}
	})
}

func BenchmarkFoldAndResolve(b *testing.B) {
	for _, n := range []int{100, 2000, 20000} {
		hosts := make([]*Host, n)
		for i := range hosts {
			hosts[i] = &Host{Name: fmt.Sprintf("web-%d", i)}
		}
		names := Names(hosts)
		b.Run(fmt.Sprint("fold/", n), func(b *testing.B) {
			for b.Loop() {
				Fold(names)
			}
		})
		b.Run(fmt.Sprint("resolve/", n), func(b *testing.B) {
			for b.Loop() {
				if _, err := resolve(strings.Join(names, ","), hosts); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
