package patterns

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func mine(lines ...string) []Pattern {
	m := NewMiner()
	for _, line := range lines {
		m.Add([]byte(line), time.Time{})
	}
	return m.Patterns()
}

func texts(rows []Pattern) []string {
	var out []string
	for _, row := range rows {
		out = append(out, row.Pattern)
	}
	return out
}

// each writes one line for each of the space-separated values.
func each(format, values string) []string {
	var lines []string
	for value := range strings.FieldsSeq(values) {
		lines = append(lines, fmt.Sprintf(format, value))
	}
	return lines
}

func TestLinesOfOneMessageShareAPattern(t *testing.T) {
	for want, lines := range map[string][]string{
		"listening on <*>":                    each("listening on %s", "10.0.0.1:80 localhost.localdomain:8080 /run/app.sock fe80::ab:cd"),
		"took <*>":                            {"took 12 ms", "took 1.5 seconds", "took -3s"},
		"took <*> ms":                         {"took 12 ms", "took 7 ms"},
		"evicting <*> now":                    {"evicting b_1 now", "evicting b_2, b_3, b_4 now"},
		"copied <*> bytes<*> in all":          {"copied 12 bytes in all", "copied 2048 bytes (2 KiB) in all"},
		"<*> sent, took <*>":                  {"12 bytes (1 KB) sent, took 00:01", "7 sent, took <1 sec"},
		"[<*>] <*> (<*>) left":                {"[1] a.b (c1) left", "[2] d.e (f2) left"},
		`login ref="<*>" tags=[<*>] n=<*>`:    {`login ref="" tags=[] n=1`, `login ref="abc" tags=[red,blue] n=2`},
		"connected database=<*>":              each("connected database=%s", "shop billing"),
		`"GET / HTTP/1.1" <*> "-" "<*>"`:      {`"GET / HTTP/1.1" 200 "-" "curl/8.5"`, `"GET / HTTP/1.1" 200 "-" "Mozilla/5.0 (X11; Linux) like Gecko"`},
		"<*> cron[<*>]: job has run":          each("Jan  4 10:00:01 %s cron[7]: job has run", "web1 bastion"),
		`<*> [<*>] "GET /"`:                   each(`10.0.0.1 - %s [04/Jan/2027:10:00:00] "GET /"`, "- ann"),
		"expires <*>":                         {"expires Mon Jan 4 10:00:00 UTC 2027", "expires Sat May 15 09:00:00 2027"},
		"fetch <*> failed":                    each("fetch %s failed", "https://a.test/x?q=b,c&d=e http://b.test/"),
		"session opened for user <*>":         each("session opened for user %s", "root deploy testing unknown"),
		"password accepted for <*> from h1":   each("password accepted for %s from h1", "root deploy git"),
		"<*> joined the main channel":         each("%s joined the main channel", "ann bob cyd dee eli"),
		`pull tag="<*>" queue=<*> n=<*>`:      {`pull tag="night run" queue=mail n=1`, `pull tag="x" queue=web n=2`},
		`{"msg":"saved","by":"<*>"}`:          each(`{"msg":"saved","by":"%s"}`, "ann bob"),
		"cannot open /etc/app.conf: <*>":      each("cannot open /etc/app.conf: %s", "2 13"),
		"crc <*> mismatch":                    each("crc %s mismatch", "ffffffff 1a2b3c4d"),
		"lease for <*> ends":                  each("lease for %s ends", "00:11:43:e3:ba:c3 00:11:be:e3:ba:c3 2001:db8::a 2001:db8:dead::1"),
		"copy <*> here":                       each("copy %s here", "/a/b.txt /a/[1,2]=Crash/Logs/b(1).txt"),
		"connecting to <*> failed":            each("connecting to %s failed", "10.0.0.1:5432 primary:5432"),
		"child <*> (<*>) has died":            each("child 7 (%s) has died", "python3 sh"),
		`hold tag="<*>" n=<*>`:                {`hold tag="View Lock" n=1`, `hold tag="*launch*" n=1`},
		"sent member=<*> signature=<*> n=<*>": {"sent member=UnitRemoved signature=so n=1", "sent member=Get signature=ssv n=1"},
		"处理了<*>个请求":                           each("处理了%s个请求", "3 45"),
		"\x1b[31mlost\x1b[0m <*>":             each("\x1b[31mlost\x1b[0m %s", "1 2"),
		"mail of <*> was handed over <*> today": {
			"mail of ann was handed over oak today", "mail of bob was handed over elm today", "mail of cyd was handed over fir today",
			"mail of dan was handed over yew today", "mail of eli was handed over ash today",
		},
	} {
		if diff := cmp.Diff([]string{want}, texts(mine(lines...))); diff != "" {
			t.Errorf("%q:\n%s", lines, diff)
		}
	}
}

func TestDifferentMessagesStayApart(t *testing.T) {
	for _, lines := range [][]string{
		each("backup of volume 7 %s", "started failed finished paused resumed skipped"),
		each("job 7 ended with result=%s", "success failure timeout"),
		each(`level=info msg="%s" n=1`, "compaction checkpoint vacuum"),
		each("the worker is unable to %s 12", "fork bind listen spawn flush rename"),
		each(`10.0.0.1 "%s /a/b HTTP/1.1" 200`, "GET POST DELETE PUT HEAD"),
		each("replica 3 is now in state %s", "PRIMARY SECONDARY RECOVERY ARBITER"),
		each("user %s", "added removed"),
		each("%s cache size is 12", "page inode"),
		{"closed by 10.0.0.1", "closed by 10.0.0.1 [preauth]"},
		{"closed by 10.0.0.1:22", "closed by 10.0.0.1 [preauth]"},
		{"10:00:01 the disk is slow", "10:00:01 maybe the disk is slow"},
		each("copy of db backup=%s n=1", "daily failed error"),
		{"found 3 stale locks here", "found no stale locks here"},
	} {
		if got := mine(lines...); len(got) != len(lines) {
			t.Errorf("%q became %q", lines, texts(got))
		}
	}
}

func TestANewErrorDoesNotVanishIntoACommonPattern(t *testing.T) {
	for format, values := range map[string]string{
		"app.service: Failed with result '%s'.":     "exit-code signal core-dump oom-kill",
		"Caused by: java.net.%s: null":              "SocketException ConnectException BindException",
		"query 7 ended, error: %s":                  "syntax quota checksum",
		"ts=1 event=%s n=2":                         "order.paid order.lost",
		`sync n=1 last_error="%s"`:                  "quota checksum",
		`{"id":1,"errorMessage":"%s"}`:              "quota checksum",
		"the worker thread 7 has ended with %s":     "0 segfault oom",
		"open of the file gave '%s' for the worker": "ENOENT EACCES",
	} {
		if lines := each(format, values); len(mine(lines...)) != len(lines) {
			t.Errorf("%q became %q", lines, texts(mine(lines...)))
		}
	}
}

func TestRowHasCountExampleAndTimes(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2027, 1, 2, 3, minute, 0, 0, time.UTC) }
	m := NewMiner()
	m.Add([]byte("rare"), time.Time{})
	for _, minute := range []int{5, 9, 1} {
		m.Add(fmt.Appendf(nil, "tick %d\r\n", minute), at(minute).In(time.FixedZone("", 3600)))
	}
	want := []Pattern{
		{Pattern: "tick <*>", Count: 3, Example: "tick 5", FirstUTC: at(1), LastUTC: at(9)},
		{Pattern: "rare", Count: 1, Example: "rare"},
	}
	if diff := cmp.Diff(want, m.Patterns()); diff != "" {
		t.Error(diff)
	}
}

func TestComparedMarksWhatTheEarlierWindowLacked(t *testing.T) {
	m := NewMiner()
	for _, line := range append(each("key accepted for %s from h1", "ann bob"), "served /a in 1 ms", "only earlier") {
		m.AddEarlier([]byte(line))
	}
	for _, line := range []string{"served /b in 2 ms", "key accepted for cyd from h1", "disk 3 failed"} {
		m.Add([]byte(line), time.Time{})
	}
	want := []Pattern{
		{Pattern: "key accepted for <*> from h1", Count: 1, Example: "key accepted for cyd from h1", New: new(false)},
		{Pattern: "served /b in <*> ms", Count: 1, Example: "served /b in 2 ms", New: new(false)},
		{Pattern: "disk <*> failed", Count: 1, Example: "disk 3 failed", New: new(true)},
	}
	if diff := cmp.Diff(want, m.Compared()); diff != "" {
		t.Error(diff)
	}
}

func randomWords(r *rand.Rand, n int) string {
	var line []byte
	for range n {
		for range 7 {
			line = append(line, byte('h'+r.IntN(19)))
		}
		line = append(line, ' ')
	}
	return string(line[:len(line)-1])
}

func TestUnlikeLinesOverflowInBoundedMemory(t *testing.T) {
	const lines = 100_000
	r := rand.New(rand.NewPCG(1, 1))
	m := NewMiner()
	for i := range lines {
		if i > lines/2 && i%100 == 0 {
			m.Add([]byte("late but frequent"), time.Time{})
		} else {
			m.Add([]byte(randomWords(r, 9)), time.Time{})
		}
	}
	if m.measure(); m.size > memoryBudget || len(m.byKey) > len(m.groups) {
		t.Errorf("the miner holds %d bytes in %d groups, under %d keys", m.size, len(m.groups), len(m.byKey))
	}
	rows := m.Patterns()
	if !rows[0].Overflow || rows[1].Pattern != "late but frequent" || rows[1].Count != 499 || total(rows) != lines {
		t.Errorf("%d lines in all, starting %+v", total(rows), rows[:2])
	}
}

func TestManyNamesDoNotOverflow(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	m := NewMiner()
	for range 40_000 {
		m.Add(fmt.Appendf(nil, "%s has sent a note %s today", randomWords(r, 1), randomWords(r, 1)), time.Time{})
	}
	if diff := cmp.Diff([]string{"<*> has sent a note <*> today"}, texts(m.Patterns())); diff != "" {
		t.Error(diff)
	}
}

func TestNewIsUnknownWhenTheEarlierWindowOverflowed(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	m := NewMiner()
	for range 15_000 {
		m.AddEarlier([]byte(randomWords(r, 9)))
	}
	m.Add([]byte("disk failed"), time.Time{})
	if rows := m.Compared(); len(rows) != 1 || rows[0].New != nil {
		t.Errorf("got %+v", rows)
	}
}

func TestLongLinesAreCutAndSaySo(t *testing.T) {
	for _, line := range []string{strings.Repeat("é", 1<<20), strings.Repeat("word ", 1000)} {
		row := mine(line)[0]
		start, cut := strings.CutSuffix(row.Example, ellipsis)
		if !cut || len(start) > maxLine || !strings.HasPrefix(line, start) || row.Pattern != start+Wildcard {
			t.Errorf("got %+v", row)
		}
	}
	start := strings.Repeat("word ", maxTokens)
	if diff := cmp.Diff([]string{start + "and <*> more"}, texts(mine(each(start+"and %s more", "one two")...))); diff != "" {
		t.Error(diff)
	}
}

func total(rows []Pattern) (lines int) {
	for _, row := range rows {
		lines += row.Count
	}
	return lines
}
