package render

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"fleetmcp/cmd/fleetctl/internal/console"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools"
	"fleetmcp/tools/tool"
)

// screen returns a printer whose two streams share a terminal of that width, or a pipe for 0.
func screen(width int) (*Printer, *strings.Builder) {
	text := new(strings.Builder)
	stream := &console.Stream{Writer: text, Terminal: width > 0, Width: width}
	return &Printer{Console: &console.Console{Out: stream, Err: stream}, Now: time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)}, text
}

// showMerged shows what the gateway would make of the results of web-1, web-2 and so on. "" is a host that is down.
func showMerged(t rapid.TB, p *Printer, name, args string, results ...string) {
	t.Helper()
	declared, err := tools.Host().Find(name)
	if err != nil {
		t.Fatal(err)
	}
	in, err := declared.Decode([]byte(args))
	if err != nil {
		t.Fatal(err)
	}
	collector := merge.NewCollector(in, merge.NewStore(""))
	for i, result := range results {
		outcome := merge.Outcome{Host: fmt.Sprint("web-", i+1), Result: []byte(result), Failed: strings.Contains(result, `"exit_code":3`)}
		if result == "" {
			outcome.Err = tool.Errorf(tool.StatusUnreachable, "unreachable", "no link")
		}
		collector.Add(outcome)
	}
	out, err := collector.Answer(merge.Options{})
	var answer merge.Answer
	if err == nil {
		err = json.Unmarshal(out.JSON, &answer)
	}
	if err == nil {
		err = p.Answer(out.JSON, &answer, declared.Describe().Result)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, got fmt.Stringer, text string) {
	t.Helper()
	if text = strings.TrimPrefix(text, "\n"); got.String() != text {
		t.Errorf("got\n%s\nwant\n%s", got, text)
	}
}

func TestRowsNameTheHostsThatDiffer(t *testing.T) {
	const usual = `{"packages":[{"name":"curl","version":"8.1","arch":"all"},{"name":"openssl","version":"3.0.2","arch":"all"}],"total":2,"returned":2}`
	p, got := screen(80)
	showMerged(t, p, "list_packages", `{}`, usual, usual, usual, `{"packages":[{"name":"openssl","version":"3.0.1","arch":"all"}],"total":1,"returned":1}`, "")
	want(t, got, `
HOSTS      NAME     VERSION  ARCH  MISSING_ON
web-[1-3]  curl     8.1      all   web-4
web-[1-3]  openssl  3.0.2    all   -
web-4      openssl  3.0.1    all   -
web-5: unreachable: no link
5 hosts: 4 ok, 1 unreachable
`)
}

func TestANarrowTableKeepsWhatWasAskedAbout(t *testing.T) {
	const disk = `{"filesystems":[{"mountpoint":"/var/lib/docker/volumes/database/_data","device":"/dev/mapper/vg0-data","type":"ext4",
		"size_bytes":1073741824,"used_bytes":966367641,"available_bytes":107374183,"used_percent":%d,"inodes_used_percent":3}],"total":1,"returned":1}`
	p, got := screen(60)
	p.Asked = []string{"used_percent"}
	showMerged(t, p, "list_filesystems", `{}`, fmt.Sprintf(disk, 91), fmt.Sprintf(disk, 95))
	want(t, got, `
HOSTS      MOUNTPOINT                 DEVICE           USED%
web-[1-2]  /var/lib…s/database/_data  /de…vg0-data  91%..95%
no room for TYPE, SIZE, USED, AVAILABLE, INODES_USED%; -o wide shows all
`)
}

func TestATextIsShownOnceAndThenAsDiffs(t *testing.T) {
	file := func(port int) string {
		return fmt.Sprintf(`{"path":"/app.conf","content":"port %d\n%s"}`, port, strings.Repeat(`# a remark that every host has, word for word\n`, 12))
	}
	p, got := screen(50)
	p.Out.Colour = true
	showMerged(t, p, "read_file", `{"path":"/app.conf"}`, file(80), file(81), file(80))
	for _, part := range []string{"web-[1,3] (2 hosts)", "web-2 (differs from web-[1,3])", "\x1b[31m-port 80\x1b[0m\n\x1b[32m+port 81\x1b[0m\n"} {
		if !strings.Contains(got.String(), part) {
			t.Errorf("%q is not in\n%s", part, got)
		}
	}
}

func TestStderrInAPipeNamesItsHosts(t *testing.T) {
	p, got := screen(0)
	showMerged(t, p, "run_command", `{"argv":["x"]}`, `{"stdout":"fine","stderr":"","exit_code":0}`, `{"stdout":"","stderr":"no\nway","exit_code":3}`)
	want(t, got, `
── web-1 ──
fine

── web-2 (exit 3) ──
web-2: no
web-2: way
2 hosts: 1 ok, 1 failed
`)
}

func TestMatchesAreShownAmongTheirContext(t *testing.T) {
	p, got := screen(80)
	showMerged(t, p, "search_files", `{"path":"/f","grep":"b"}`, `{"matches":[{"path":"/f","line":7,"text":"\tb","before":["a"],"after":["c"]}],"total":1,"returned":1}`)
	want(t, got, `
HOSTS  PATH  LINE  TEXT
-      -        6  a
web-1  /f       7      b
-      -        8  c
`)
}

func TestTablesFitAndNoHostControlsTheTerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune("ab /世\x1b\r\n\u009b\u202e")))
		row := map[string]string{}
		for _, name := range []string{"unit", "active_state", "result", "description"} {
			row[name] = text.Draw(t, name)
		}
		result, _ := json.Marshal(map[string]any{"services": []any{row}, "total": 1, "returned": 1})
		width := rapid.IntRange(20, 120).Draw(t, "width")
		p, got := screen(width)
		p.Err = &console.Stream{Writer: new(strings.Builder)}
		p.Format = rapid.SampledFrom([]Format{"", Wide, JSON, YAML}).Draw(t, "format")
		p.Detailed = rapid.Bool().Draw(t, "detailed")
		showMerged(t, p, "list_services", `{}`, string(result))
		for line := range strings.SplitSeq(got.String(), "\n") {
			if strings.ContainsFunc(line, console.Active) || p.Format == "" && !p.Detailed && console.Width(line) > width {
				t.Fatalf("at %d columns: %q", width, line)
			}
		}
	})
}

func TestYAMLSaysWhatJSONSays(t *testing.T) {
	awkward := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"no", "0644", "1:30", "1e3", "null", "~", "", " a\nb\n", "a\n\n", "2030-01-02", "<<"}))
	rapid.Check(t, func(t *rapid.T) {
		sent := rapid.MapOf(awkward, awkward).Draw(t, "result")
		p, text := screen(0)
		p.Format = YAML
		var got map[string]any
		if err := p.Value(sent, nil); err != nil || yaml.Unmarshal([]byte(text.String()), &got) != nil || len(got) != len(sent) {
			t.Fatalf("%v\n%s", err, text)
		}
		for name, value := range sent {
			if !reflect.DeepEqual(got[name], value) {
				t.Fatalf("%q became %#v in\n%s", value, got[name], text)
			}
		}
	})
}
