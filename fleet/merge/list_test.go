package merge

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

// unevenFleet has one host with another type for /var, one without /var, and
// one that cut its list before /var.
func unevenFleet() []Outcome {
	return numbered(6, func(i int) any {
		list := disks(disk{"/", "ext4", 10 * i}, disk{"/var", "ext4", 5})
		switch i {
		case 2:
			list.Disks[1].Type = "xfs"
		case 3:
			list = disks(list.Disks[0])
		case 4:
			list.Disks, list.Returned, list.Truncated = list.Disks[:1], 1, true
		}
		return list
	})
}

func TestRowsJoinAndWhatDiffersComesFirst(t *testing.T) {
	got := merged(t, listDisks(), "", unevenFleet())
	wantJSON(t, got.Rows, `[
		{"hosts":"web-[1,5-6]", "mount":"/var", "type":"ext4", "used":5, "missing_on":"web-3"},
		{"hosts":"web-2", "mount":"/var", "type":"xfs", "used":5},
		{"hosts":"web-[1-6]", "mount":"/", "type":"ext4", "used":{"min":10, "max":60, "max_host":"web-6"}}]`)
	wantJSON(t, got.Fields, `{"total":11, "generated_at_utc":"0001-01-01T00:00:00Z", "returned":10}`)
	if got.TruncatedOn != "web-4" || !got.Truncated || got.Groups != nil {
		t.Errorf("got %s", encode(got))
	}
}

func TestACountThatOneHostDoesNotKnowHasNoSum(t *testing.T) {
	type found struct {
		Disks   []disk `json:"disks" merge:"rows"`
		Total   *int   `json:"total,omitzero" merge:"sum"`
		Skipped int    `json:"skipped,omitzero" merge:"sum"`
	}
	search := tool.Define(tool.Spec[struct{}, found]{Name: "search", Effect: tool.Read})
	for want, second := range map[string]*int{`{"total":3, "skipped":5}`: new(2), `{"skipped":5}`: nil} {
		got := merged(t, search, "", numbered(2, func(i int) any { return []found{{Total: new(1), Skipped: 5}, {Total: second}}[i-1] }))
		wantJSON(t, got.Fields, strings.TrimSuffix(want, "}")+`, "returned":0}`)
	}
}

func TestAFilteredRowIsNotCalledMissing(t *testing.T) {
	for args, want := range map[string]string{
		`{"where":"used<70"}`:      "unmatched_on",
		`{"type":"ext4"}`:          "unmatched_on",
		`{"where":"mount!=/boot"}`: "missing_on",
		`{ "type": "", "limit":9}`: "missing_on",
	} {
		if row := string(merged(t, listDisks(), args, unevenFleet()).Rows[0]); !strings.HasSuffix(row, `"`+want+`":"web-3"}`) {
			t.Errorf("%s gives %s, want %s", args, row, want)
		}
	}
}

func TestRankingIsOfTheWholeFleet(t *testing.T) {
	got := merged(t, listDisks(), `{"sort":"used","order":"desc","limit":3}`, numbered(9, func(i int) any {
		return disks(disk{"/", "ext4", min(i, 8) * 10}, disk{"/var", "ext4", 76 - i*i})
	}))
	wantJSON(t, got.Rows, `[
		{"hosts":"web-[8-9]", "mount":"/", "type":"ext4", "used":80},
		{"hosts":"web-1", "mount":"/var", "type":"ext4", "used":75},
		{"hosts":"web-2", "mount":"/var", "type":"ext4", "used":72}]`)
	if !got.Truncated || got.NextCursor != "" {
		t.Errorf("got %+v", got.Rest)
	}
}

func TestRepeatedRowsOfOneHostStayApart(t *testing.T) {
	got := merged(t, listDisks(), `{"sort":"mount"}`, numbered(3, func(i int) any {
		return disks([]disk{{"/", "bind", 1}, {"/", "bind", 2}, {"/", "bind", 3}}[:i]...)
	}))
	wantJSON(t, got.Rows, `[
		{"hosts":"web-[1-3]", "mount":"/", "type":"bind", "used":1},
		{"hosts":"web-[2-3]", "mount":"/", "type":"bind", "used":2},
		{"hosts":"web-3", "mount":"/", "type":"bind", "used":3}]`)
}

func TestSummariesAddUpAndTheRestIsByHost(t *testing.T) {
	got := merged(t, listDisks(), "", numbered(4, func(i int) any {
		list := disks()
		list.Groups, list.NextCursor = []string{"adm"}, "only for one host"
		list.Summary = &diskSummary{ByType: map[string]int{"ext4": 2}, State: "well", Top: []counted{{Message: "tick", Count: 1}}}
		if i == 4 {
			list.Summary = &diskSummary{ByType: map[string]int{"ext4": 1, "xfs": 5}, State: "ill", Top: []counted{{Message: "tick", Count: 2}, {Message: "boom", Count: 9}}}
		}
		return list
	}))
	wantJSON(t, got.Fields, `{"total":0, "summary":{"by_type":{"ext4":7, "xfs":5},
		"top":[{"hosts":"web-4", "message":"boom", "count":9}, {"hosts":"web-[1-4]", "message":"tick", "count":5}]},
		"generated_at_utc":"0001-01-01T00:00:00Z", "returned":0}`)
	wantJSON(t, got.Details, `[
		{"hosts":"web-[1-3]", "count":3, "result":{"summary":{"state":"well"}, "groups":["adm"]}},
		{"hosts":"web-4", "count":1, "result":{"summary":{"state":"ill"}, "groups":["adm"]}}]`)
	if got.Truncated || got.NextCursor != "" || got.Rows == nil {
		t.Errorf("got %s", encode(got))
	}
}

func TestPatternsJoinAndTheRareComeFirst(t *testing.T) {
	got := merged(t, listDisks(), `{"group_by":"pattern"}`, numbered(5, func(i int) any {
		miner := patterns.NewMiner()
		for n := range 10 {
			miner.Add(fmt.Appendf(nil, "served in %d ms", n), time.Time{})
		}
		if i == 2 {
			miner.Add([]byte("disk is on fire"), time.Time{})
		}
		return diskList{Patterns: miner.Patterns()}
	}))
	if len(got.Patterns) != 2 || got.Rows != nil ||
		!strings.HasPrefix(string(got.Patterns[0]), `{"hosts":"web-2","pattern":"disk is on fire","count":1,`) ||
		!strings.HasPrefix(string(got.Patterns[1]), `{"hosts":"web-[1-5]","pattern":"served in <*>`) ||
		!strings.Contains(string(got.Patterns[1]), `"count":50,`) {
		t.Errorf("got %s", encode(got))
	}
}

func TestTooManyRowsKeepTheTopAndSaySo(t *testing.T) {
	got := merged(t, listDisks(), `{"sort":"-used","limit":2}`, numbered(60, func(i int) any {
		rows := make([]disk, 1000)
		for j := range rows {
			rows[j] = disk{"/", "ext4", j*100 + i%59}
		}
		return disks(rows...)
	}))
	wantJSON(t, got.Rows, `[{"hosts":"web-58", "mount":"/", "type":"ext4", "used":99958}, {"hosts":"web-57", "mount":"/", "type":"ext4", "used":99957}]`)
	if got.TruncatedOn == "" {
		t.Error("dropped rows are not declared")
	}
}

func TestHostsGiveWholeListsWhereAPartWouldMislead(t *testing.T) {
	for args, want := range map[string]string{
		``:                                 `{"limit":1000}`,
		`{"host":"all", "where":"used>1"}`: `{"host":"all","where":"used>1","limit":1000}`,
		`{"limit":5,"group_by":"pattern"}`: `{"group_by":"pattern","limit":1000}`,
		`{"limit":5}`:                      `{"limit":5}`,
		`{"sort":"used"}`:                  `{"sort":"used"}`,
	} {
		in, err := listDisks().Decode([]byte(args))
		if err != nil {
			t.Fatal(err)
		}
		if got := string(Arguments(in)); got != want {
			t.Errorf("%s gives %s, want %s", args, got, want)
		}
	}
}

func TestTheNewestEntriesWinWhoeverCutTheirList(t *testing.T) {
	type entry struct {
		At time.Time `json:"at" merge:"key"`
	}
	type log struct {
		Entries []entry `json:"entries" merge:"rows"`
		tool.Page
	}
	declared := tool.Define(tool.Spec[struct{ tool.ListArgs }, log]{Name: "list_logs", Effect: tool.Read, Sort: "-at"})
	got := merged(t, declared, `{"limit":1}`, numbered(2, func(i int) any {
		return log{[]entry{{time.Date(2026, 1, i, 0, 0, 0, 0, time.UTC)}}, tool.Page{Truncated: i == 1}}
	}))
	wantJSON(t, got.Rows, `[{"hosts":"web-2", "at":"2026-01-02T00:00:00Z"}]`)
}

func TestCountedMessagesAddUpAndObeyTheLimit(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 1, n, 0, 0, 0, 0, time.UTC) }
	got := merged(t, listDisks(), `{"group_by":"message","limit":1}`, numbered(30, func(i int) any {
		own := counted{Message: fmt.Sprint("own ", i), Count: 9}
		return diskList{Messages: []counted{own, {"shared", 1, day(i), day(i + 1)}}, Summary: &diskSummary{Top: []counted{own}}}
	}))
	wantJSON(t, jsontext.Value(value(got.Fields).member("messages")),
		`[{"hosts":"web-[1-30]", "message":"shared", "count":30, "first_utc":"2026-01-01T00:00:00Z", "last_utc":"2026-01-31T00:00:00Z"}]`)
	if n := strings.Count(string(got.Fields), `"own `); n != leastTop || !got.Truncated || got.Rows != nil || got.Groups != nil {
		t.Errorf("got %s", encode(got))
	}
}

func TestAPatternIsNotRareBecauseOtherHostsCutTheirLists(t *testing.T) {
	got := merged(t, listDisks(), `{"group_by":"pattern"}`, numbered(4, func(i int) any {
		list := diskList{Patterns: []patterns.Pattern{{Pattern: "tick", Example: "tick", Count: 9, New: new(i == 3)}}}
		if list.Truncated = i > 1; i == 1 {
			list.Patterns = append(list.Patterns, patterns.Pattern{Pattern: "disk is fine", Example: "disk is fine", Count: 1})
		}
		return list
	}))
	wantJSON(t, got.Patterns[0], `{"hosts":"web-[1-4]", "pattern":"tick", "count":36, "example":"tick", "new":false, "new_on":"web-3"}`)
	if got.TruncatedOn != "web-[2-4]" {
		t.Errorf("got %s", encode(got))
	}
}

func TestWhatDiffersEverywhereDoesNotHideTheOddHosts(t *testing.T) {
	got := merged(t, listDisks(), "", numbered(9, func(i int) any {
		return disks(disk{"/a", "ext4", 1}, disk{"/b", fmt.Sprint("own-", i), 1}, disk{"/c", fmt.Sprint("old ", i > 7), 1})
	}))
	wantJSON(t, got.Rows[1], `{"hosts":"web-[8-9]", "mount":"/c", "type":"old true", "used":1}`)
	wantJSON(t, got.Rows[11], `{"hosts":"web-[1-9]", "mount":"/a", "type":"ext4", "used":1}`)
}
