package merge

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/tool"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

type report struct {
	Kernel  string    `json:"kernel"`
	Uptime  int       `json:"uptime,omitzero" merge:"volatile"`
	Booted  time.Time `json:"booted,omitzero" merge:"volatile"`
	Name    string    `json:"name,omitzero" merge:"volatile"`
	Disks   []disk    `json:"disks,omitzero"`
	Content string    `json:"content,omitzero" merge:"text"`
	Exit    int       `json:"exit"`
}

type disk struct {
	Mount string `json:"mount" merge:"key"`
	Type  string `json:"type"`
	Used  int    `json:"used" merge:"volatile" unit:"percent"`
}

type diskList struct {
	Disks []disk `json:"disks" merge:"rows"`
	tool.Page
	Summary    *diskSummary       `json:"summary,omitzero"`
	Patterns   []patterns.Pattern `json:"patterns,omitzero"`
	Messages   []counted          `json:"messages,omitzero"`
	Groups     []string           `json:"groups,omitzero"`
	NextCursor string             `json:"next_cursor,omitzero"`
}

type diskSummary struct {
	ByType map[string]int `json:"by_type" merge:"sum"`
	State  string         `json:"state"`
	Top    []counted      `json:"top"`
}

type counted struct {
	Message string    `json:"message" merge:"key"`
	Count   int       `json:"count" merge:"sum"`
	First   time.Time `json:"first_utc,omitzero" merge:"volatile"`
	Last    time.Time `json:"last_utc,omitzero" merge:"volatile"`
}

func getReport() *tool.Tool {
	return tool.Define(tool.Spec[struct{}, report]{Name: "get_report", Effect: tool.Read})
}

func listDisks() *tool.Tool {
	type args struct {
		tool.ListArgs
		Type    string `json:"type,omitzero"`
		GroupBy string `json:"group_by,omitzero"`
	}
	return tool.Define(tool.Spec[args, diskList]{Name: "list_disks", Effect: tool.Read, Sort: "mount"})
}

func disks(rows ...disk) diskList {
	return diskList{Disks: rows, Page: tool.Page{Total: len(rows), Returned: len(rows)}}
}

// numbered gives web-1 to web-n the results of f, which may also be an *tool.Error or an Outcome.
func numbered(n int, f func(i int) any) []Outcome {
	outcomes := make([]Outcome, n)
	for i := range outcomes {
		o := &outcomes[i]
		switch v := f(i + 1).(type) {
		case *tool.Error:
			o.Err = v
		case Outcome:
			*o = v
		default:
			o.Result = encode(v)
		}
		o.Host = fmt.Sprint("web-", i+1)
	}
	return outcomes
}

func collect(t rapid.TB, store *Store, declared *tool.Tool, args string, outcomes []Outcome) *Collector {
	t.Helper()
	in, err := declared.Decode([]byte(args))
	if err != nil {
		t.Fatal(err)
	}
	c := NewCollector(in, store)
	for _, o := range outcomes {
		c.Add(o)
	}
	return c
}

func newStore(t testing.TB) *Store {
	s := NewStore(t.TempDir())
	t.Cleanup(s.Close)
	return s
}

// merged answers within the usual budget.
func merged(t *testing.T, declared *tool.Tool, args string, outcomes []Outcome) Answer {
	t.Helper()
	out, err := collect(t, newStore(t), declared, args, outcomes).Answer(Options{Budget: tool.DefaultBudget})
	return decode[Answer](t, out, err)
}

func decode[T any](t rapid.TB, out tool.Output, err error) (v T) {
	t.Helper()
	if err == nil {
		err = json.Unmarshal(out.JSON, &v)
	}
	if err != nil {
		t.Fatalf("%v\n%.2000s", err, out.JSON)
	}
	return v
}

// wantJSON compares the JSON of got with want, which may be spaced out.
func wantJSON(t *testing.T, got any, want string) {
	t.Helper()
	compact, err := jsontext.AppendFormat(nil, []byte(want))
	if err != nil {
		t.Fatal(err)
	}
	if have := encode(got); string(have) != string(compact) {
		t.Errorf("\n got %s\nwant %s", have, compact)
	}
}

func lines(n int, label string) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "%s %d\n", label, i+1)
	}
	return text.String()
}
