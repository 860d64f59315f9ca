package merge

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

func longReports(n, lineCount int) []Outcome {
	return numbered(n, func(i int) any { return report{Content: lines(lineCount, fmt.Sprint("host ", i))} })
}

func keepOne(t *testing.T, store *Store, owner string, outcomes []Outcome) Answer {
	t.Helper()
	out, err := collect(t, store, getReport(), "", outcomes).Answer(Options{Owner: owner, Budget: MinBudget})
	return decode[Answer](t, out, err)
}

func codeOf(_ tool.Output, err error) string {
	if err == nil {
		return ""
	}
	return tool.AsError(err).Code
}

func TestOutliersAndErrorsAreCutLast(t *testing.T) {
	got := merged(t, getReport(), "", numbered(100, func(i int) any {
		r := report{Kernel: "6.1", Content: lines(20000, "line")}
		if i <= 20 {
			r.Content += fmt.Sprintln("planted", i)
		} else if i <= 25 {
			return tool.Errorf(tool.StatusFailed, fmt.Sprint("code", i), "why")
		}
		return r
	}))
	common := got.Groups[0]
	if len(got.Groups) != 21 || len(got.Errors) != 5 || !got.Truncated || got.ResultID == "" || got.NextCursor != "" {
		t.Fatalf("%d groups, %d errors, %+v", len(got.Groups), len(got.Errors), got.Rest)
	}
	if common.Cut["content"] == 0 || len(common.Result) < 20000 || !strings.HasSuffix(string(common.Result), `\n","exit":0}`) {
		t.Errorf("the common text should fill the page, end with a line, and leave the short fields: %d bytes, %v", len(common.Result), common.Cut)
	}
}

func TestOneHostsListIsPagedByWholeRows(t *testing.T) {
	list := disks(make([]disk, 100)...)
	list.NextCursor = "the tool's"
	store := newStore(t)
	type page struct {
		diskList
		ResultID   string `json:"result_id"`
		ToolCursor string `json:"tool_cursor"`
	}
	out, err := collect(t, store, listDisks(), "", numbered(1, func(int) any { return list })).Answer(Options{Plain: true, Budget: MinBudget})
	first := decode[page](t, out, err)
	if !first.Truncated || first.Returned != len(first.Disks) || first.Total != 100 || first.NextCursor != "" {
		t.Fatalf("got %s", out.JSON)
	}
	out, err = store.Get(Request{ID: first.ResultID, Budget: tool.DefaultBudget})
	if rest := decode[page](t, out, err); rest.Returned != 100-first.Returned || rest.Truncated || rest.ToolCursor != list.NextCursor {
		t.Errorf("got %s", out.JSON)
	}
}

func TestAPageOfOneHostsPatternsCountsThem(t *testing.T) {
	list := diskList{Patterns: make([]patterns.Pattern, 100)}
	out, err := collect(t, newStore(t), listDisks(), "", numbered(1, func(int) any { return list })).Answer(Options{Plain: true, Budget: MinBudget})
	if page := decode[diskList](t, out, err); !page.Truncated || page.Returned == 0 || page.Returned != len(page.Patterns) {
		t.Errorf("got %s", out.JSON)
	}
}

func TestWrongRequestsForAResult(t *testing.T) {
	store := newStore(t)
	a, b := keepOne(t, store, "ann", longReports(9, 200)), keepOne(t, store, "ann", longReports(9, 200))
	for want, req := range map[string]Request{
		"":                 {Owner: "ann", ID: a.ResultID, Cursor: a.NextCursor},
		"result_not_found": {Owner: "bob", ID: a.ResultID},
		"invalid_cursor":   {Owner: "ann", ID: a.ResultID, Cursor: b.NextCursor},
		"invalid_host":     {Owner: "ann", ID: a.ResultID, Host: "web-10"},
	} {
		if got := codeOf(store.Get(req)); got != want {
			t.Errorf("%+v gives %q, want %q", req, got, want)
		}
	}
}

func TestStoreIsBoundedAndFair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, tighten := range map[string]func(*limits){
			"count":  func(l *limits) { l.perOwner = 3 },
			"memory": func(l *limits) { l.memory = 100_000 },
			"disk":   func(l *limits) { l.callMemory, l.disk = 1, 70_000 },
		} {
			store := newStore(t)
			tighten(&store.limits)
			has := func(owner string, a Answer) bool {
				return codeOf(store.Get(Request{Owner: owner, ID: a.ResultID, Host: "web-2"})) == ""
			}
			quiet := keepOne(t, store, "ann", longReports(2, 500))
			var busy []Answer
			for range 20 {
				busy = append(busy, keepOne(t, store, "bob", longReports(2, 500)))
			}
			if !has("ann", quiet) || has("bob", busy[0]) || !has("bob", busy[19]) {
				t.Errorf("%s: only the busy owner's old results should go", name)
			}
			time.Sleep(store.limits.lifetime + time.Second)
			synctest.Wait()
			if has("ann", quiet) || store.memory != 0 || store.disk.Load() != 0 {
				t.Errorf("%s: after their lifetime results hold %d and %d bytes", name, store.memory, store.disk.Load())
			}
		}
	})
}

func TestAResultWithNoRoomIsDeclaredDropped(t *testing.T) {
	store := NewStore(filepath.Join(t.TempDir(), "absent"))
	store.limits.callMemory = 1
	defer store.Close()
	got := keepOne(t, store, "", longReports(3, 1))
	if e := got.Errors[0]; got.Counts.OK != 3 || e.Code != "result_dropped" || e.Status != tool.StatusOK || store.disk.Load() != 0 {
		t.Errorf("got %s", encode(got))
	}
}

func TestLargeResultsLeaveMemoryAndHaveNoName(t *testing.T) {
	store := newStore(t)
	store.limits.callMemory = 1 << 20
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before, text := heap(), lines(10000, "line")
	c := collect(t, store, getReport(), "", nil)
	for i := range 200 { // 20 MB in all
		c.Add(Outcome{Host: fmt.Sprint("web-", i), Result: encode(report{Content: text, Uptime: i + 1})})
	}
	out, err := c.Answer(Options{Budget: tool.DefaultBudget})
	got := decode[Answer](t, out, err)
	if files, _ := os.ReadDir(store.dir); heap()-before > 4<<20 || len(files) != 0 || got.Groups[0].Count != 200 {
		t.Errorf("the heap grew by %d bytes, and the folder has %v", heap()-before, files)
	}
	out, err = store.Get(Request{ID: got.ResultID, Host: "web-199"})
	if own := decode[report](t, out, err); own.Content != text || own.Uptime != 200 {
		t.Error("a result came back changed from disk")
	}
}
