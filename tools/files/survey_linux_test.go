package files

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
	"fleetmcp/tools/tool/tooltest"
)

func paths(root string, listed listResult) string {
	var names []string
	for _, row := range listed.Files {
		names = append(names, strings.TrimPrefix(string(row.Path), root))
	}
	return strings.Join(names, " ")
}

func TestListFilters(t *testing.T) {
	root := tree(t, "a.log", "12345", "b[1].txt", "", ".hidden/x.log", "", "d/c.log", "1", "link", "-> d")
	check(os.Chtimes(root+"/d/c.log", time.Time{}, time.Now().AddDate(0, 0, -30)))
	for more, want := range map[string]string{
		``:                          "/a.log /b[1].txt /d /link",
		`,"depth":9,"name":"*.log"`: "/a.log /d/c.log",
		`,"depth":9,"name":"*.log","hidden":true`:                         "/.hidden/x.log /a.log /d/c.log",
		`,"name":"b[1].txt"`:                                              "/b[1].txt",
		`,"type":"symlink"`:                                               "/link",
		`,"type":"file","where":"size>2"`:                                 "/a.log",
		`,"depth":2,"where":"modified<-7d"`:                               "/d/c.log",
		`,"depth":2,"type":"file","sort":"size","order":"desc","limit":2`: "/a.log /d/c.log",
	} {
		equal(t, more, paths(root, tooltest.Run[listResult](t, tooltest.NewCall(t), listFiles, args(`"path":%s`+more, root))), want)
	}
	one := tooltest.Run[listResult](t, tooltest.NewCall(t), listFiles, args(`"path":%s,"limit":1`, root))
	equal(t, "page", fmt.Sprint(one.Total, one.Truncated, one.Hidden, *one.Files[0].Size), "4 true 1 5")
	tooltest.Fail(t, tooltest.NewCall(t), listFiles, args(`"path":%s`, root+"/none"), "not_found")
	tooltest.Fail(t, tooltest.NewCall(t), listFiles, args(`"path":%s,"name":"d/*"`, root), "invalid_name")
}

func searchWith(t testing.TB, name, grep, more string) searchResult {
	t.Helper()
	return tooltest.Run[searchResult](t, tooltest.NewCall(t), searchFiles, args(`"path":%s,"grep":%s`+more, name, grep))
}

func TestSearchOfATree(t *testing.T) {
	root := tree(t, "a.conf", "\ufeffone\r\ntwo\r\nthree\r\n", "d/b.txt", "two", "bin", "two\x00", "link", "-> a.conf")
	check(unix.Mkfifo(root+"/pipe", 0o600))
	got := searchWith(t, root, "/^two$/", `,"context":1`)
	equal(t, "matches", strings.ReplaceAll(fmt.Sprint(got.Matches), root, ""), "[{/a.conf 2 two [one] [three]} {/d/b.txt 1 two [] []}]")
	equal(t, "counts", fmt.Sprint(*got.Total, got.Searched, got.Binary, got.Links), "2 2 1 1")
	equal(t, "after a BOM", searchWith(t, root, "/^ONE/i", `,"name":"*.conf"`).Returned, 1)
	cut := searchWith(t, root, "two", `,"limit":1`)
	equal(t, "cut", fmt.Sprint(cut.Returned, cut.Truncated, cut.Total), "1 true <nil>")
	tooltest.Fail(t, tooltest.NewCall(t), searchFiles, args(`"path":%s,"grep":"x"`, root+"/pipe"), "not_regular_file")
	tooltest.Fail(t, tooltest.NewCall(t), searchFiles, args(`"path":%s,"grep":"x"`, root+"/bin"), "binary_file")
}

func TestSearchGroupsByPattern(t *testing.T) {
	got := searchWith(t, tree(t, "log", numbered(1, 5000)+"other\n"), "line", `,"group_by":"pattern"`)
	equal(t, "patterns", fmt.Sprintf("%d %s %d", len(got.Patterns), got.Patterns[0].Pattern, got.Patterns[0].Count), "1 line <*> 5000")
}

func TestSearchFindsWhatALineByLineMatchWould(t *testing.T) {
	name := tree(t) + "/f"
	piece := rapid.SampledFrom([]string{"\n", "\n", "ab", "AB", "k", "\u212a", "é", "\xff", "needle", " ", strings.Repeat("filler\n", 9000), strings.Repeat("-", 70_000)})
	greps := rapid.SampledFrom([]string{"needle", "ab", "é", "/ab|needle/", "/(ab)+k/i", "/need?le/", "/k/i", "/É/i", "/a?k/"})
	rapid.Check(t, func(rt *rapid.T) {
		content, text := strings.Join(rapid.SliceOfN(piece, 0, 12).Draw(rt, "content"), ""), greps.Draw(rt, "grep")
		check(os.WriteFile(name, []byte(content), 0o600))
		var grep tool.Grep
		check(grep.UnmarshalText([]byte(text)))
		var got, want []int64
		for i, line := range strings.Split(content, "\n") {
			if !strings.HasSuffix(line, "filler") || len(line) > len("filler") {
				if grep.Match(line) {
					want = append(want, int64(i+1))
				}
			}
		}
		for _, m := range searchWith(t, name, text, "").Matches {
			got = append(got, m.Line)
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			rt.Fatalf("got lines %v, want %v", got, want)
		}
	})
}

func TestSearchCannotProbeOrShowASecret(t *testing.T) {
	for _, padding := range []int{1, 30_000} {
		name := tree(t, "f", numbered(1, padding)+"DB_PASSWORD="+password+"\n"+privateKey(40)+"last\n") + "/f"
		for _, grep := range []string{password[:5], "=" + password[:1], "/PASSWORD=" + regexp.QuoteMeta(password[:1]) + "/", "SECRET", "/secret/i", "/[S][E]C/"} {
			equal(t, grep, searchWith(t, name, grep, "").Returned, 0)
		}
		for grep, more := range map[string]string{"last": `,"context":20`, "DB_": `,"context":5`, "/^[^l]/": `,"group_by":"pattern"`, "[redacted:": ""} {
			if got := fmt.Sprint(searchWith(t, name, grep, more)); strings.Contains(got, "SECRET") || strings.Contains(got, password) || !strings.Contains(got, "redacted") {
				t.Errorf("%s shows %.300s", grep, got)
			}
		}
	}
}

func TestUsageCountsHardLinksOnceAndExcludes(t *testing.T) {
	root := tree(t, "d/big", strings.Repeat("x", 100_000), "small", "12", "skip.tmp", "1234")
	check(os.Link(root+"/d/big", root+"/d/again"))
	got := tooltest.Run[usageResult](t, tooltest.NewCall(t), getDiskUsage, args(`"path":%s,"apparent_size":true,"exclude":["*.tmp"]`, root))
	own := func(name string) int64 { return must(os.Stat(name)).Size() }
	equal(t, "size", got.Size, 100_002+own(root)+own(root+"/d"))
	equal(t, "entries", fmt.Sprint(got.Entries), fmt.Sprintf("[{%s/d directory %d 2} {%[1]s/small file 2 1}]", root, 100_000+own(root+"/d")))
}
