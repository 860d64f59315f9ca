package patterns

import (
	"flag"
	"os"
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
