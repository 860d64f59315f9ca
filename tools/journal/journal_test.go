package journal

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/patterns"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool/tooltest"
)

// The tests against a real journal are in e2e/hosts.

func TestBadArguments(t *testing.T) {
	const start = `"start_utc":"2030-01-01T00:00:00Z"`
	for args, code := range map[string]string{
		``:                                      "missing_time_range",
		start:                                   "missing_time_range",
		start + `,"end_utc":"2030-01-02"`:       "invalid_utc_time",
		`"end_utc":"2030-01-01T01:00:00+00:00"`: "invalid_utc_time",
		start + `,"end_utc":"2030-01-01T00:00:00Z"`: "invalid_time_range",
		start + `,"end_utc":"2030-01-08T00:00:01Z"`: "time_range_too_large",
		`"since":"8d"`:                       "time_range_too_large",
		`"since":"0s"`:                       "invalid_time_range",
		`"since":"1h","boot":0`:              "invalid_time_range",
		`"since_last_start":true`:            "invalid_time_range",
		`"boot":1`:                           "invalid_boot",
		`"since":"1h","priority":8`:          "invalid_priority",
		`"since":"1h","priority":"loud"`:     "invalid_priority",
		`"since":"1h","unit":"*"`:            "invalid_unit",
		`"since":"1h","exclude_units":["*"]`: "invalid_unit",
		`"since":"1h","grep":"/(/"`:          "invalid_grep",
		`"since":"1h","cursor":"--help"`:     "invalid_cursor",
		`"since":"1h","order":"up"`:          "invalid_order",
		`"since":"1h","scope":"all"`:         "invalid_scope",
		`"since":"1h","limit":1001`:          "invalid_limit",
	} {
		tooltest.Fail(t, tooltest.NewCall(t), listLogsTool(), "{"+args+"}", code)
	}
}

func TestAHostWithoutJournalctlSaysSo(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	tooltest.Fail(t, tooltest.NewCall(t), listLogsTool(), `{"since":"1h"}`, "journal_unavailable")
}

func FuzzCursor(f *testing.F) {
	id := strings.Repeat("a", 32)
	f.Add(cursor{1, 2, true, "s=" + id + ";i=1;b=" + id + ";m=2;t=3;x=4"}.String())
	f.Fuzz(func(t *testing.T, text string) {
		var c, again cursor
		if c.UnmarshalText([]byte(text)) != nil || text == "" {
			return
		}
		if err := again.UnmarshalText([]byte(c.String())); err != nil || again != c || !strings.HasPrefix(c.entry, "s=") {
			t.Fatalf("%+v became %+v, %v", c, again, err)
		}
	})
}

func TestOnlySystemdAndRootSpeakForAnotherUnit(t *testing.T) {
	s := newSelection(tooltest.NewCall(t), manager.System)
	for fields, want := range map[string]manager.Name{
		"_PID=1 UNIT=db":                        "db",
		"_PID=9 UNIT=db":                        "writer",
		"_PID=9 _UID=0 COREDUMP_UNIT=db":        "db",
		"_PID=9 _UID=33 OBJECT_SYSTEMD_UNIT=db": "writer",
		"_UID=" + s.uid + " USER_UNIT=db":       "writer",
	} {
		r := newExportReader(strings.NewReader("_SYSTEMD_UNIT=writer\n" + strings.ReplaceAll(fields, " ", "\n") + "\n\n"))
		if err := r.next(); err != nil || s.unitOf(&r.record).name != want {
			t.Errorf("%s belongs to %v (%v), want %s", fields, s.unitOf(&r.record), err, want)
		}
	}
}

func TestLinesOfAPrintedKeyAreHidden(t *testing.T) {
	r := redact.New([]byte("key"))
	for line, hidden := range map[string]bool{
		strings.Repeat("Ab3/", 16):  true,
		strings.Repeat("b3Blb", 14): true,
		strings.Repeat("0a1f", 16):  false, // a container's ID
		strings.Repeat("Ab3 ", 16):  false,
	} {
		if got := hide(r, line); redact.HasPlaceholder(got) != hidden {
			t.Errorf("%q became %q", line, got)
		}
	}
}

func TestTallyFindsTheFrequentAmongEndlessRareOnes(t *testing.T) {
	var counted tally
	for i := range 5 * tallySize {
		counted.add(fmt.Sprint("request ", i), time.Unix(int64(i), 0))
		if i%1000 == 0 {
			counted.add("disk full", time.Unix(int64(i), 0))
		}
		if len(counted.counts) > tallySize {
			t.Fatalf("it holds %d texts", len(counted.counts))
		}
	}
	want := messageCount{"disk full", 100, time.Unix(0, 0), time.Unix(99_000, 0)}
	if got := counted.top(1)[0]; got != want || !counted.forgot {
		t.Errorf("got %+v, forgot %v", got, counted.forgot)
	}
}

func TestARareNewPatternSurvivesTheLimit(t *testing.T) {
	all := []patterns.Pattern{{Count: 1, Overflow: true}, {Count: 9, New: new(false)}, {Count: 8, New: new(false)}, {Count: 2, New: new(true)}}
	if got := firstPatterns(all, 3); !slices.Equal(got, []patterns.Pattern{all[0], all[1], all[3]}) {
		t.Errorf("got %+v", got)
	}
}

func TestParseRingLine(t *testing.T) {
	for line, want := range map[string]string{
		"<3>[   12.500000] I/O error\n":         "3 112.5 I/O error",
		"<30>[    1.000000] systemd[1]: up\n":   "6 101.0 systemd[1]: up",
		"<4>[    2.000000][ T123] [drm] slow\n": "4 102.0 [drm] slow",
		"<4>[    2.000000] [drm] slow\n":        "4 102.0 [drm] slow",
		"<6>[drm] no times\n":                   "6 0.0 [drm] no times",
	} {
		e := parseRingLine(line, time.Unix(100, 0))
		if got := fmt.Sprintf("%d %.1f %s", *e.Priority, float64(max(0, e.Time.UnixMilli()))/1000, e.Message); got != want {
			t.Errorf("%q gives %q, want %q", line, got, want)
		}
	}
}

func TestALoginNameCannotForgeItsAddress(t *testing.T) {
	m := sshdVerdict().FindStringSubmatch("Failed password for invalid user x from 192.0.2.1 port 1 ssh2 from 192.0.2.9 port 50 ssh2")
	if m == nil || m[3] != "192.0.2.9" {
		t.Errorf("got %q", m)
	}
}

func TestASearchWorksWithAJournalctlThatLacksPCRE(t *testing.T) {
	dir := t.TempDir()
	const script = `#!/bin/sh
case "$*" in *--grep*) echo "Compiled without pattern matching support" >&2; exit 1; esac
printf 'MESSAGE=hay\n\nMESSAGE=needle\n\n'`
	if err := os.WriteFile(dir+"/journalctl", []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	got := tooltest.Run[listLogsResult](t, tooltest.NewCall(t), listLogsTool(), `{"since":"1h","grep":"needle"}`).Logs
	if len(got) != 1 || got[0].Message != "needle" {
		t.Errorf("got %+v", got)
	}
}
