package merge

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

func drawDisks(t *rapid.T) []disk {
	rows := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) disk {
		return disk{
			rapid.SampledFrom([]string{"/", "/var", `/a"\`}).Draw(t, "mount"),
			rapid.SampledFrom([]string{"ext4", "xfs"}).Draw(t, "type"), rapid.IntRange(0, 3).Draw(t, "used"),
		}
	}), 0, 4).Draw(t, "disks")
	return slices.Repeat(rows, rapid.SampledFrom([]int{1, 1, 1, 25}).Draw(t, "copies"))
}

func drawOutcomes(t *rapid.T, result func() any) []Outcome {
	statuses := []tool.Status{tool.StatusFailed, tool.StatusDenied, tool.StatusUnreachable, tool.StatusUnknown, tool.StatusSkipped}
	common := result()
	outcomes := numbered(rapid.IntRange(1, 12).Draw(t, "hosts"), func(i int) any {
		switch rapid.IntRange(0, 7).Draw(t, "kind") {
		case 0, 1, 2:
			return result()
		case 3:
			return tool.Errorf(rapid.SampledFrom(statuses).Draw(t, "status"), "code", "port %d", i)
		case 4:
			return Outcome{Result: encode(common), Failed: true}
		}
		return common
	})
	return rapid.Permutation(outcomes).Draw(t, "arrival")
}

// allPages follows an answer to its end, and checks each page against the budget.
func allPages(t *rapid.T, store *Store, out tool.Output, id string, budget int) (pages []tool.Output) {
	for {
		if pages = append(pages, out); budget > 0 && len(out.JSON) > budget {
			t.Fatalf("a page has %d bytes: %s", len(out.JSON), out.JSON)
		}
		rest := decode[Rest](t, out, nil)
		if rest.NextCursor == "" {
			return pages
		}
		if !rest.Truncated || rest.ResultID != id {
			t.Fatalf("a cut is not declared: %+v", rest)
		}
		var err error
		if out, err = store.Get(Request{ID: id, Cursor: rest.NextCursor, Budget: budget}); err != nil {
			t.Fatal(err)
		}
	}
}

// rejoin puts the pages of one host's result together.
func rejoin(t *rapid.T, pages []tool.Output) map[string]any {
	whole := map[string]any{}
	for _, page := range pages {
		for name, part := range decode[map[string]any](t, page, nil) {
			switch before := whole[name].(type) {
			case string:
				part = before + part.(string)
			case []any:
				part = slices.Concat(before, part.([]any))
			}
			whole[name] = part
		}
	}
	maps.DeleteFunc(whole, func(name string, _ any) bool { return inRest(name) || name == "host" || name == "returned" })
	return whole
}

func expand(t *rapid.T, folded string) []string {
	names, err := inventory.Expand(folded)
	if err != nil {
		t.Fatal(err)
	}
	return names
}

// checkAnswer checks that each host is counted once and that its own outcome can be had again.
func checkAnswer(t *rapid.T, dir string, declared *tool.Tool, outcomes []Outcome) (all Answer) {
	store := NewStore(dir)
	defer store.Close()
	store.limits.callMemory = rapid.SampledFrom([]int64{1, 1 << 20}).Draw(t, "memory")
	budget := rapid.SampledFrom([]int{MinBudget, 5000, tool.DefaultBudget}).Draw(t, "budget")
	out, err := collect(t, store, declared, "", outcomes).Answer(Options{Budget: budget})
	all = decode[Answer](t, out, err)
	for _, page := range allPages(t, store, out, all.ResultID, budget)[1:] {
		more := decode[Answer](t, page, nil)
		all.Groups, all.Rows, all.Errors = append(all.Groups, more.Groups...), append(all.Rows, more.Rows...), append(all.Errors, more.Errors...)
	}

	var counts Counts
	want, got := map[string][]tool.Status{}, map[string][]tool.Status{}
	for _, o := range outcomes {
		status := statusOf(o.Failed)
		if o.Err != nil {
			status = o.Err.Status
		}
		if counts.add(status); status != tool.StatusOK || declared.Describe().Rows() == nil {
			want[o.Host] = []tool.Status{status}
		}
	}
	for _, g := range all.Groups {
		hosts := expand(t, g.Hosts)
		for _, host := range hosts {
			got[host] = append(got[host], statusOf(g.Status != ""))
		}
		if len(hosts) != g.Count {
			t.Fatalf("%s has the count %d", g.Hosts, g.Count)
		}
	}
	for _, e := range all.Errors {
		for _, host := range expand(t, e.Hosts) {
			got[host] = append(got[host], e.Status)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" || counts != all.Counts || counts.Selected != len(outcomes) {
		t.Fatalf("counts %+v, want %+v\n%s", all.Counts, counts, diff)
	}
	for _, o := range outcomes {
		checkOwn(t, store, all, o, budget)
	}
	return all
}

func checkOwn(t *rapid.T, store *Store, all Answer, o Outcome, budget int) {
	if all.ResultID == "" { // then the answer itself must have each outcome as it was
		shown := slices.ContainsFunc(all.Groups, func(g Group) bool { return string(g.Result) == string(o.Result) }) ||
			o.Err != nil && slices.ContainsFunc(all.Errors, func(e Error) bool { return e.Message == o.Err.Message })
		if !shown {
			t.Fatalf("%s is neither shown nor kept: %s", o.Host, encode(all))
		}
		return
	}
	out, err := store.Get(Request{ID: all.ResultID, Host: o.Host, Budget: budget})
	if o.Err != nil || err != nil {
		if o.Err == nil || err == nil || *tool.AsError(err) != *o.Err {
			t.Fatalf("%s gives the error %v, want %v", o.Host, err, o.Err)
		}
		return
	}
	own := rejoin(t, allPages(t, store, out, all.ResultID, budget))
	if diff := cmp.Diff(rejoin(t, []tool.Output{{JSON: o.Result}}), own); diff != "" || out.Failed != o.Failed {
		t.Fatalf("%s: failed is %v\n%s", o.Host, out.Failed, diff)
	}
}

func TestMergingGroupsLosesNothing(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		checkAnswer(t, dir, getReport(), drawOutcomes(t, func() any {
			piece := rapid.SampledFrom([]string{"", "a line\n", "é\x01\\\"世界😀"}).Draw(t, "piece")
			return report{
				Kernel: rapid.SampledFrom([]string{"6.1", "6.2"}).Draw(t, "kernel"), Uptime: rapid.IntRange(0, 3).Draw(t, "uptime"),
				Content: strings.Repeat(piece, rapid.SampledFrom([]int{1, 30, 31, 500}).Draw(t, "length")), Disks: drawDisks(t),
			}
		}))
	})
}

func TestMergingRowsLosesNothing(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		outcomes := drawOutcomes(t, func() any { return disks(drawDisks(t)...) })
		want, got := map[string][]string{}, map[string][]string{}
		for _, o := range outcomes {
			if o.Err == nil && !o.Failed {
				for _, d := range decode[diskList](t, tool.Output{JSON: o.Result}, nil).Disks {
					want[o.Host] = append(want[o.Host], d.Mount+" "+d.Type)
				}
			}
		}
		for _, raw := range checkAnswer(t, dir, listDisks(), outcomes).Rows {
			row := decode[struct {
				Hosts     string `json:"hosts"`
				Mount     string `json:"mount"`
				Type      string `json:"type"`
				MissingOn string `json:"missing_on"`
			}](t, tool.Output{JSON: raw}, nil)
			for _, host := range expand(t, row.Hosts) {
				got[host] = append(got[host], row.Mount+" "+row.Type)
			}
			for _, host := range expand(t, row.MissingOn) {
				if slices.ContainsFunc(want[host], func(d string) bool { return strings.HasPrefix(d, row.Mount+" ") }) {
					t.Fatalf("%s has %s", host, raw)
				}
			}
		}
		if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestUnmergedAnswerHasEachResultAsItWas(t *testing.T) {
	store := newStore(t)
	rapid.Check(t, func(t *rapid.T) {
		outcomes := drawOutcomes(t, func() any { return disks(drawDisks(t)...) })
		out, err := collect(t, store, listDisks(), "", outcomes).Answer(Options{Unmerged: true})
		all := decode[Answer](t, out, err)
		var got []Outcome
		for _, g := range all.Groups {
			got = append(got, Outcome{Host: g.Hosts, Result: g.Result, Failed: g.Status != ""})
		}
		for _, e := range all.Errors {
			got = append(got, Outcome{Host: e.Hosts, Err: &tool.Error{Status: e.Status, Code: e.Code, Message: e.Message}})
		}
		if diff := cmp.Diff(outcomes, got, cmpopts.SortSlices(func(a, b Outcome) bool { return a.Host < b.Host })); diff != "" {
			t.Fatal(diff)
		}
	})
}

// FuzzResults stands for nodes that send anything at all.
func FuzzResults(f *testing.F) {
	f.Add(`{"disks":[{"mount":"/","used":1},3],"total":"x","summary":{"by_type":[1],"top":[{"count":{}}]}}`, `{"disks":{"a":{}},"total":1e999,"summary":7}`, uint16(0))
	f.Add(`{"uptime":{"a":[1]},"disks":[{"used":"x"}],"content":"a\n","booted":"x"}`, `{"uptime":2,"disks":[{"used":{}}],"content":"a\n","":0}`, uint16(900))
	f.Add(`{"patterns":[{"pattern":"a <*>","example":"b","count":-1}],"result":{},"cut":1}`, `{"rows":[],"counts":1,"returned":{}}`, uint16(3000))
	store := NewStore(f.TempDir())
	f.Cleanup(store.Close)
	f.Fuzz(func(t *testing.T, a, b string, padding uint16) {
		a = strings.Replace(a, `":"`, `":"`+strings.Repeat("x", int(padding)), 1)
		outcomes := []Outcome{{Host: "a", Result: []byte(a)}, {Host: "b", Result: []byte(b)}, {Host: "c", Result: []byte(a + " ")}}
		for args, declared := range map[string]*tool.Tool{"": getReport(), "{}": listDisks(), `{"sort":"used","group_by":"pattern"}`: listDisks()} {
			for _, plain := range []bool{false, true} {
				if plain {
					outcomes = outcomes[:1]
				}
				out, err := collect(t, store, declared, args, outcomes).Answer(Options{Plain: plain, Budget: MinBudget})
				if err == nil && json.Unmarshal(out.JSON, new(struct{})) != nil {
					t.Fatalf("the answer is not JSON: %s", out.JSON)
				}
				outcomes = outcomes[:3]
			}
		}
	})
}
