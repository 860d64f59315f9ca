package tool

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"fleetmcp/tools/redact"
)

type row struct {
	Name    string            `json:"name" merge:"key"`
	State   string            `json:"state,omitzero" enum:"up,down"`
	Version string            `json:"version,omitzero" unit:"version"`
	Size    int64             `json:"size,omitzero" unit:"bytes"`
	Used    *float64          `json:"used_percent,omitzero" unit:"percent" alias:"used"`
	Age     int               `json:"age_sec" unit:"seconds"`
	Seen    time.Time         `json:"seen_utc,omitzero"`
	Held    bool              `json:"held,omitzero"`
	Tags    []string          `json:"tags,omitempty" suffix:".tag"`
	Labels  map[string]string `json:"labels,omitempty"`
}

type rowList struct {
	Rows []row `json:"rows" merge:"rows"`
	Page
	Others []row `json:"others,omitempty"`
}

func list(rows []row, args ListArgs) (result rowList, encoded string, err error) {
	declared := Define(Spec[struct{ ListArgs }, rowList]{
		Name: "list_rows", Effect: Read, Sort: "-used_percent",
		Run: func(_ context.Context, call *Call, _ struct{ ListArgs }) (out rowList, _ error) {
			kept := NewRows[row](call)
			for _, r := range rows {
				kept.Add(&r)
			}
			out.Rows, out.Page = kept.Page()
			out.Others = []row{{Name: "other", Size: 7}}
			return out, nil
		},
	})
	in, err := declared.Decode(must(json.Marshal(args)))
	if err != nil {
		return result, "", err
	}
	out := must(in.Run(context.Background(), &Call{Redactor: redact.New([]byte("key"))}))
	return result, string(out.JSON), json.Unmarshal(out.JSON, &result)
}

func names(rows []row) string {
	var all []string
	for _, r := range rows {
		all = append(all, r.Name)
	}
	return strings.Join(all, " ")
}

func someRows() []row {
	return []row{
		{Name: "a", State: "up", Version: "1.9", Size: 2 << 20, Used: new(95.5), Age: 30, Seen: time.Now().Add(-time.Hour), Tags: []string{"x", "y"}},
		{Name: "b", State: "down", Version: "1.10", Size: 1000, Used: new(0.0), Age: 7200, Seen: time.Unix(1e9, 0), Held: true, Tags: []string{"y", "z.tag"}},
		{Name: "c", Version: "It's a, b|c and name=d"},
		{Name: "d", Version: "DB_PASSWORD=hunter2"},
	}
}

func TestWhere(t *testing.T) {
	for where, want := range map[string]string{
		"": "a b c d", " name = a , ": "a", "NAME==b": "b", "name=a|c": "a c", "name!=a|c": "b d", "name=[ab]": "a b",
		"used_percent>90%": "a", "used<1": "b", "used=0": "b", "used!=0": "a c d", "used>=0,held=false": "a",
		"size>1M": "a", "size>=2MiB": "a", "size<1kb,size>0": "b", "age_sec>=2h": "b", "age_sec=30": "a",
		"seen_utc>-2h": "a", "seen_utc<2002-01-01": "b", "seen_utc=2001-09-09T03:46:40+02:00": "b",
		"tags=x": "a", "tags!=x": "b c d", "tags=y,tags!=x": "b", "state=UP": "a", "state=": "c d", "state=d*": "b",
		"version~it's": "c", "version!~1.": "c d", `version="It's a, b|c and name=d"`: "c", "version~'a, b'": "c",
		"tags=z": "b", "tags=z.tag": "b", "tags!=z": "a c d",
		"version<1.10": "a", "version>=1.10,version<2": "b",
		"version~hunter2": "", "version=DB_PASSWORD=h*": "", "version~DB_PASSWORD": "d",
	} {
		if got, _, err := list(someRows(), ListArgs{Where: where}); err != nil || names(got.Rows) != want {
			t.Errorf("%s: got %q, %v; want %q", where, names(got.Rows), err, want)
		}
	}
}

func TestAWrongQueryIsNeverAnEmptyList(t *testing.T) {
	for where, want := range map[string]string{
		"name": "write FIELD", "=a": "write FIELD", "name!a": "write FIELD", "nme=a": `did you mean "name"`,
		"name='a": "not closed", "size=>1": "check the operator", "size>big": "is a number", "size>NaN": "is a number",
		"size~1": "not text", "held=maybe": "true or false", "seen_utc>yesterday": "is a time", "labels=a": "cannot be compared",
		"state=failed": "one of up, down", "name=a and held=true": "with a comma", "name=a&&size>1": "with a comma",
		"name=a|name=b": "with a comma", "name=a || name=b": "with a comma", "name=a size>1": "with a comma",
		strings.Repeat("name=a,", 65): "more than 64", "name=" + strings.Repeat("a|", 1<<14): "bytes",
	} {
		if _, _, err := list(nil, ListArgs{Where: where}); err == nil || AsError(err).Code != "invalid_where" || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", where, err, want)
		}
	}
	for _, c := range []struct {
		args ListArgs
		code string
	}{
		{ListArgs{Sort: "nope"}, "invalid_sort"}, {ListArgs{Sort: "tags"}, "invalid_sort"}, {ListArgs{Order: "up"}, "invalid_order"},
		{ListArgs{Limit: 1001}, "invalid_limit"}, {ListArgs{Fields: []string{"nope"}}, "invalid_fields"},
	} {
		if _, _, err := list(nil, c.args); err == nil || AsError(err).Code != c.code {
			t.Errorf("%+v: got %v", c.args, err)
		}
	}
}

func TestVersionsSortAndCompareAlike(t *testing.T) {
	ordered := strings.Fields("1.9 1.10~~ 1.10~rc1 1.10 1.10-1~deb12u1 1.10-1 1.10-10 1.10a 1.10+b 1.10.1 10 1:9.2p1-2 1:9.9p1-1 2:0.1")
	rows := []row{{Name: "none"}}
	for _, version := range slices.Backward(ordered) {
		rows = append(rows, row{Name: version, Version: version})
	}
	for where, want := range map[string]string{
		"version!=": strings.Join(ordered, " "), "version<1.10": "1.9 1.10~~ 1.10~rc1 2:0.1", "version>=9.8": "10 1:9.9p1-1",
		"version>=1:9.8": "1:9.9p1-1 2:0.1", "name>9,name<11": "10",
	} {
		if got, _, err := list(rows, ListArgs{Where: where, Sort: "version"}); err != nil || names(got.Rows) != want {
			t.Errorf("%s: got %q, %v; want %q", where, names(got.Rows), err, want)
		}
	}
}

func TestSortAndFields(t *testing.T) {
	for _, c := range []struct {
		args ListArgs
		want string
	}{
		{ListArgs{}, "a b c d"}, {ListArgs{Sort: "used"}, "a b c d"}, {ListArgs{Order: "asc"}, "b a c d"},
		{ListArgs{Sort: "-Name"}, "d c b a"}, {ListArgs{Sort: "size", Order: "desc", Limit: 1}, "a"},
	} {
		if got, _, _ := list(someRows(), c.args); names(got.Rows) != c.want {
			t.Errorf("%+v: got %q", c.args, names(got.Rows))
		}
	}
	_, got, _ := list(someRows(), ListArgs{Fields: []string{"TAGS"}, Limit: 1})
	if !strings.HasPrefix(got, `{"rows":[{"name":"a","used_percent":95.5,"tags":["x","y"]}],"total":4,"returned":1,"truncated":true`) || !strings.Contains(got, `"size":7`) {
		t.Errorf("got %s", got)
	}
}

func TestAPageIsTheStartOfTheWholeSortedList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rows []row
		for i, size := range rapid.SliceOfN(rapid.Int64Range(0, 6), 0, 40).Draw(t, "sizes") {
			rows = append(rows, row{Name: fmt.Sprint(i), Size: size})
		}
		args := ListArgs{Where: "size!=3", Sort: "size", Order: rapid.SampledFrom([]string{"asc", "desc"}).Draw(t, "order"), Limit: rapid.IntRange(1, 9).Draw(t, "limit")}
		got, _, _ := list(rows, args)
		want := slices.DeleteFunc(rows, func(r row) bool { return r.Size == 3 })
		slices.SortStableFunc(want, func(a, b row) int { return int(a.Size-b.Size) * map[string]int{"asc": 1, "desc": -1}[args.Order] })
		if names(got.Rows) != names(want[:min(len(want), args.Limit)]) || got.Total != len(want) || got.Truncated != (len(want) > args.Limit) {
			t.Fatalf("got %q of %d, want the start of %q", names(got.Rows), got.Total, names(want))
		}
	})
}

// A node compares rows in Go and the gateway compares them in JSON.
func checkBothWaysAgree(fatalf func(string, ...any), where string) {
	conditions, _ := ParseWhere(where, fieldsOf(reflect.TypeFor[row]()))
	for _, r := range someRows() {
		var members map[string]jsontext.Value
		must(0, json.Unmarshal(must(json.Marshal(r)), &members))
		for _, c := range conditions {
			matched := c.match(reflect.ValueOf(r))
			if matched != c.MatchJSON(members[c.Field.Name]) {
				fatalf("%s: row %s matches in Go: %v, and not so in JSON", where, r.Name, matched)
			}
			if c.Op = "!" + c.Op; (c.Op == "!=" || c.Op == "!~") && c.match(reflect.ValueOf(r)) == matched {
				fatalf("%s: row %s meets it and its opposite alike", where, r.Name)
			}
		}
	}
}

func TestGoAndJSONCompareAlike(t *testing.T) {
	for _, field := range fieldsOf(reflect.TypeFor[row]()).Names() {
		for op := range strings.FieldsSeq("= != < <= > >= ~ !~") {
			for _, value := range []string{"", "0", "1000", "a|y", "*", "true", "false", "-2h", "1.10"} {
				checkBothWaysAgree(t.Fatalf, field+op+value)
			}
		}
	}
}

func FuzzWhere(f *testing.F) {
	f.Add(`name='a,b'|c*,size>=1.5G,seen_utc>-2h,tags!~x,state=up`)
	f.Fuzz(func(t *testing.T, where string) { checkBothWaysAgree(t.Fatalf, where) })
}
