package patterns

import (
	"flag"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestMergeUnitesHostsThatGeneralisedDifferently(t *testing.T) {
	const names = "ann bob cyd dan eli"
	for want, hosts := range map[string][][]string{
		"<*> left the main room": {each("%s left the main room", names), {"zoe left the main room"}},
		"key taken for <*> now":  {{"key taken for ann now"}, {"key taken for bob now"}, {"key taken for cyd now"}},
		"cannot open <*>":        {{"cannot open /a"}, {"cannot open /b"}},
		"cannot open /a":         {{"cannot open /a"}, {"cannot open /a"}},
		"closed for user <*>":    {{"closed for user ann"}, each("closed for user %s", "ann bob")},
		"<*> has sent the <*> away": {
			each("%s has sent the oak away", names), each("zoe has sent the %s away", "elm fir yew ash box"),
		},
	} {
		var lists [][]Pattern
		for _, lines := range hosts {
			lists = append(lists, mine(lines...))
		}
		if got := Merge(lists); len(got) != 1 || got[0].Pattern.Pattern != want || len(got[0].Sources) != len(hosts) {
			t.Errorf("want %q, got %+v", want, got)
		}
	}
}

func TestMergeAddsUpAndNamesItsSources(t *testing.T) {
	row := func(pattern, example string, count int, isNew *bool) Pattern {
		return Pattern{Pattern: pattern, Example: example, Count: count, New: isNew}
	}
	overflow := Pattern{Pattern: overflowText, Example: "x", Count: 1, Overflow: true}
	got := Merge([][]Pattern{
		{row("tick <*>", "tick 1", 5, new(true)), row("disk <*> failed", "disk 1 failed", 1, new(true)), overflow},
		{overflow, row("tick <*>", "tick 2", 6, new(false)), row("sent <*> notes", "[hidden]", 2, nil)},
		{row("sent <*> notes", "sent 3 notes", 1, new(true))},
	})
	overflow.Count = 2
	want := []Merged{
		{overflow, []Source{{0, 2}, {1, 0}}},
		{row("tick <*>", "tick 1", 11, new(false)), []Source{{0, 0}, {1, 1}}},
		{row("sent <*> notes", "[hidden]", 3, nil), []Source{{1, 2}, {2, 0}}},
		{row("disk <*> failed", "disk 1 failed", 1, new(true)), []Source{{0, 1}}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// checkNothingIsLost mines each host's lines and merges the results.
func checkNothingIsLost(t rapid.TB, hosts [][]string) {
	var lists [][]Pattern
	for _, lines := range hosts {
		rows := mine(lines...)
		if total(rows) != len(lines) {
			t.Fatalf("%d lines were counted as %d", len(lines), total(rows))
		}
		for _, row := range rows {
			example := strings.TrimSuffix(row.Example, ellipsis)
			if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, example) }) {
				t.Fatalf("%q is no real line", row.Example)
			}
		}
		lists = append(lists, rows)
	}
	used := make(map[Source]bool)
	for _, m := range Merge(lists) {
		count := 0
		for _, s := range m.Sources {
			if used[s] {
				t.Fatalf("%v went into two patterns", s)
			}
			used[s] = true
			count += lists[s.List][s.Row].Count
		}
		if count != m.Count {
			t.Fatalf("%+v has sources of %d lines", m, count)
		}
	}
	if rows := len(slices.Concat(lists...)); len(used) != rows {
		t.Fatalf("%d of %d rows were used", len(used), rows)
	}
}

func lineGenerator() *rapid.Generator[string] {
	parts := strings.Split(`user |for |to |failed |ann |bob |cyd |oak |elm |12 |ms |a.b|/x|=|"|'|:|, |(|)|***|..|é|Jan |-|UP `, "|")
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 8), func(p []string) string { return strings.Join(p, "") })
}

func TestEveryLineIsCountedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkNothingIsLost(t, rapid.SliceOfN(rapid.SliceOfN(lineGenerator(), 0, 60), 0, 4).Draw(t, "hosts"))
	})
}

// matcher reads a pattern as a caller would.
func matcher(pattern string) func(line string) bool {
	re := regexp.MustCompile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), regexp.QuoteMeta(Wildcard), ".*") + "$")
	return func(line string) bool { return re.MatchString(strings.TrimSpace(line)) }
}

func TestPatternsMatchTheirLines(t *testing.T) {
	// Lines of one frame differ in punctuation and in the number of their values, yet share a pattern.
	filler := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(strings.Split(`1|a.b|/x|c2| |(|)|"|<|*|>|:|, |.|-|=`, "|")), 0, 6),
		func(p []string) string { return strings.Join(p, "") })
	framed := rapid.Map(rapid.SliceOfN(filler, 3, 3), func(f []string) string { return f[0] + " 1 sent 2 " + f[1] + " in 3 " + f[2] })
	rapid.Check(t, func(t *rapid.T) {
		lines := rapid.SliceOfN(rapid.OneOf(framed, lineGenerator()), 1, 40).Draw(t, "lines")
		for _, row := range mine(lines...) {
			others := slices.DeleteFunc(slices.Clone(lines), matcher(row.Pattern))
			if matched := len(lines) - len(others); matched < row.Count {
				t.Fatalf("%+v matches %d lines", row, matched)
			}
		}
		var hosts [][]Pattern
		for _, line := range lines {
			hosts = append(hosts, mine(line))
		}
		for _, m := range Merge(hosts) {
			matches := matcher(m.Pattern.Pattern)
			for _, s := range m.Sources {
				if !matches(lines[s.List]) {
					t.Fatalf("%q does not match %q", m.Pattern.Pattern, lines[s.List])
				}
			}
		}
	})
}

func TestMergeKeepsThePatternOfEqualHosts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows := mine(lineGenerator().Draw(t, "line"))
		if got := Merge([][]Pattern{rows, rows}); len(got) != 1 || got[0].Pattern.Pattern != rows[0].Pattern {
			t.Fatalf("%+v became %+v", rows, got)
		}
	})
}

func FuzzMine(f *testing.F) {
	f.Add("user ann=\"x y\" /a?b,c\n\x1b[1m-1 ms", "{\"a\":\"b\"} C:\\x ***\n'/")
	f.Fuzz(func(t *testing.T, a, b string) {
		checkNothingIsLost(t, [][]string{strings.Split(a, "\n"), strings.Split(b, "\n")})
		Merge([][]Pattern{{{Pattern: a, Example: b}}})
	})
}
