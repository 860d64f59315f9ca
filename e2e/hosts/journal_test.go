//go:build hosts

package hosts

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/journal"
	"fleetmcp/tools/patterns"
	"fleetmcp/tools/redact"
)

type logCount struct {
	Message string `json:"message"`
	Count   int    `json:"count"`
}

type logList struct {
	Logs       []journal.Entry    `json:"logs"`
	Messages   []logCount         `json:"messages"`
	Patterns   []patterns.Pattern `json:"patterns"`
	Total      int                `json:"total"`
	AtLeast    bool               `json:"total_is_minimum"`
	Truncated  bool               `json:"truncated"`
	NextCursor string             `json:"next_cursor"`
	Notes      []string           `json:"notes"`
	Summary    struct {
		ByUnit     map[string]int `json:"counts_by_unit"`
		ByPriority map[string]int `json:"counts_by_priority"`
		Top        []logCount     `json:"top_messages"`
		Hotspots   []struct {
			Unit   string `json:"unit"`
			Errors int    `json:"error_count"`
		} `json:"error_hotspots"`
	} `json:"summary"`
}

func messagesOf(entries []journal.Entry) (messages []string) {
	for _, e := range entries {
		messages = append(messages, e.Message)
	}
	return messages
}

// journalctlEntries returns what journalctl prints with these arguments, for entries of plain text.
func journalctlEntries(t *testing.T, h *testhost.Host, args string) []journal.Entry {
	t.Helper()
	entries := []journal.Entry{}
	for line := range strings.Lines(h.Run(t, "journalctl --all -o json "+args)) {
		var e struct {
			Micros     int64  `json:"__REALTIME_TIMESTAMP,string"`
			Unit       string `json:"_SYSTEMD_UNIT"`
			About      string `json:"UNIT"`
			Identifier string `json:"SYSLOG_IDENTIFIER"`
			Priority   *int   `json:"PRIORITY,string"`
			PID        int    `json:"_PID,string"`
			Message    string `json:"MESSAGE"`
		}
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Fatal(err)
		}
		if e.PID == 1 && e.About != "" {
			e.Unit = e.About
		}
		entries = append(entries, journal.Entry{Time: time.UnixMicro(e.Micros), Unit: e.Unit, Identifier: e.Identifier, Priority: e.Priority, PID: e.PID, Message: e.Message})
	}
	return entries
}

// A pastJournal is entries at chosen times, which only a journal file made for the purpose can hold.
type pastJournal struct{ export []byte }

func pastStart() time.Time { return time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC) }

// pastWindow is the hour from pastStart.
const pastWindow = `"start_utc":"2020-01-01T00:00:00Z","end_utc":"2020-01-01T01:00:00Z"`

func (j *pastJournal) add(after time.Duration, unit string, priority int, messages ...string) {
	at := pastStart().Add(after).UnixMicro()
	j.export = fmt.Appendf(j.export, "__REALTIME_TIMESTAMP=%d\n__MONOTONIC_TIMESTAMP=%d\n_BOOT_ID=%032x\n_SYSTEMD_UNIT=%s.service\n_PID=42\nPRIORITY=%d\nN=%d\n",
		at, at, 1, unit, priority, len(j.export))
	for _, m := range messages {
		j.export = append(binary.LittleEndian.AppendUint64(append(j.export, "MESSAGE\n"...), uint64(len(m))), m+"\n"...)
	}
	j.export = append(j.export, '\n')
}

func (j *pastJournal) install(t *testing.T, h *testhost.Host) {
	h.WriteFile(t, "/root/past.export", string(j.export), 0o600)
	h.Run(t, `/lib/systemd/systemd-journal-remote -o "/var/log/journal/$(cat /etc/machine-id)/past.journal" /root/past.export`)
}

func TestLogsAgreeWithJournalctl(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 3, nil)
	for _, h := range f.Hosts {
		writeUnits(t, h, "/etc/systemd/system", map[string]string{
			"talker.service": `[Service]|ExecStart=sh -c 'for i in 1 2 3; do echo "<3>error $$i on %H"; echo info $$i; done; exec sleep infinity'`,
		})
		for _, lines := range []string{"3", "6"} {
			h.Run(t, "systemctl restart talker")
			h.Await(t, `[ "$(journalctl -u talker | grep -c ' info ')" = "$1" ]`, lines)
		}
		for members, flags := range map[string]string{
			`"since":"1h","unit":"talker"`:                                    "-u talker -r",
			`"boot":0,"unit":"talker","order":"asc"`:                          "-u talker",
			`"since":"1h","unit":"talker","limit":2`:                          "-u talker -r -n 2",
			`"since":"1h","unit":"talker","priority":"err"`:                   "-u talker -r -p 3",
			`"since":"1h","unit":"talker","grep":"/^info [12]$/"`:             "-u talker -r -g '^info [12]$'",
			`"since":"1h","grep":"/(INFO|Error) 3/i"`:                         "-r -g '(info|error) 3'",
			`"since":"1h","unit":"sshd"`:                                      "-u ssh -r",
			`"since":"1h","grep":"error 2 on"`:                                "-r -g 'error 2 on'",
			`"since":"1h","grep":"never . logged"`:                            "-u absent",
			`"since_last_start":true,"unit":"talker","where":"identifier=sh"`: "-u talker -t sh -r -n 6",
		} {
			got := testfleet.Run[logList](t, f.Admin, "list_logs", `{"host":"`+h.Name+`",`+members+`}`)
			wantSame(t, h.Name+" "+members, journalctlEntries(t, h, flags), got.Logs)
		}
	}
	testfleet.Fail(t, f.Admin, "list_logs", `{"since":"1h","unit":"taker"}`, "unit_not_found")

	t.Run("a previous boot", func(t *testing.T) {
		testfleet.Fail(t, f.Admin, "list_logs", `{"host":"host-3","boot":-1}`, "invalid_time_range")
		f.Reboot(t, f.Hosts[2])
		want := journalctlEntries(t, f.Hosts[2], "-b -1 -u talker -r")
		wantSame(t, "pages", want, logPages(t, f, `"host":"host-3","boot":-1,"unit":"talker","limit":5`))
		wantSame(t, "this boot", 0, testfleet.Run[logList](t, f.Admin, "list_logs", `{"host":"host-3","boot":0,"unit":"talker"}`).Total)
	})
	t.Run("an account outside the journal's groups", func(t *testing.T) {
		const errors = `{"run_as":"deploy","since":"1h","priority":"err"}`
		testfleet.Fail(t, f.Admin, "list_logs", errors, "journal_access_denied")
		f.Hosts[0].Run(t, "setpriv --reuid deploy logger -p info mine; journalctl --sync")
		testfleet.Fail(t, f.Admin, "list_logs", errors, "journal_access_denied")
		own := testfleet.Run[logList](t, f.Admin, "list_logs", `{"run_as":"deploy","since":"1h"}`)
		if !slices.Equal(messagesOf(own.Logs), []string{"mine"}) || !strings.Contains(fmt.Sprint(own.Notes), "access is limited") {
			t.Errorf("got %+v", own)
		}
		described := testfleet.Run[map[string]any](t, f.Admin, "get_service", `{"run_as":"deploy","unit":"talker"}`)
		if !strings.Contains(fmt.Sprint(described["note"]), "systemd-journal") {
			t.Errorf("get_service does not say that its log lines are missing: %v", described)
		}
	})
	t.Run("a host without a journal", func(t *testing.T) {
		f.Hosts[1].WriteFile(t, "/etc/systemd/journald.conf", "[Journal]\nStorage=none\n", 0o644)
		f.Hosts[1].Run(t, "systemctl restart systemd-journald; rm -rf /{var,run}/log/journal/*")
		testfleet.Fail(t, f.Admin, "list_logs", `{"host":"host-2","since":"1h"}`, "journal_unavailable")
	})
}

func logPages(t *testing.T, f *testfleet.Fleet, members string) (all []journal.Entry) {
	t.Helper()
	for cursor, pages := "", 0; pages < 100; pages++ {
		page := testfleet.Run[logList](t, f.Admin, "list_logs", `{`+members+`,"cursor":"`+cursor+`"}`)
		all = append(all, page.Logs...)
		if cursor = page.NextCursor; page.Truncated != (cursor != "") || page.AtLeast != page.Truncated {
			t.Errorf("page %d says truncated=%v, total_is_minimum=%v and next_cursor=%q", pages, page.Truncated, page.AtLeast, cursor)
		}
		if cursor == "" {
			break
		}
	}
	return all
}

func TestLogsOfAPlantedJournal(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, nil)
	h := f.Hosts[0]
	var past pastJournal
	past.add(-2*time.Hour, "web", 6, "long ago")
	past.add(-time.Minute, "web", 6, "request 1 took 5 ms")
	for i := range 100 { // in fives with one time, so that a page can end between equal times
		past.add(time.Duration(i/5)*time.Second, "web", 6, fmt.Sprintf("request %d took %d ms", i, i%7))
	}
	for i := range 7 {
		past.add(time.Minute+time.Duration(i), "db", 3, "disk is full")
	}
	past.add(2*time.Minute, "db", 4, "connecting with password=hunter2hunter2")
	long := strings.Repeat("long é ", 5000)
	odd := [][]string{{"two\nlines"}, {"bytes \x00\xff\x1b[31m"}, {"first", "second"}, {}, {long}, {strings.Repeat("é", 100_000) + " needle"}}
	for i, messages := range odd {
		past.add(2*time.Hour+time.Duration(i)*time.Second, "odd", 6, messages...)
	}
	past.install(t, h)
	list := func(members string) logList { return testfleet.Run[logList](t, f.Admin, "list_logs", `{`+members+`}`) }

	t.Run("paging", func(t *testing.T) {
		for order, flag := range map[string]string{"asc": "", "desc": "-r"} {
			want := journalctlEntries(t, h, flag+" -u web --since '2020-01-01 00:00' --until '2020-01-01 01:00'")
			wantSame(t, "entries", 100, len(want))
			wantSame(t, order, want, logPages(t, f, pastWindow+`,"unit":"web","limit":7,"order":"`+order+`"`))
		}
		for _, order := range []string{"asc", "desc"} {
			wantSame(t, "searched pages", 14, len(logPages(t, f, pastWindow+`,"grep":"took 5","limit":3,"order":"`+order+`"`)))
		}
		wantSame(t, "filtered pages", 14, len(logPages(t, f, pastWindow+`,"where":"message~took 3","limit":3`)))
		testfleet.Fail(t, f.Admin, "list_logs", `{`+pastWindow+`,"order":"asc","cursor":"`+list(pastWindow+`,"limit":1`).NextCursor+`"}`, "invalid_cursor")
	})
	t.Run("lines that a service logs before systemd notes its start", func(t *testing.T) {
		h.Run(t, `systemd-run --unit=early sleep infinity
			printf '%s\n' __REALTIME_TIMESTAMP=$(($(date +%s) - 600))000000 __MONOTONIC_TIMESTAMP=1 _BOOT_ID=$(printf %032d 2) MESSAGE=first \
				_SYSTEMD_UNIT=early.service _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID early) '' |
				/lib/systemd/systemd-journal-remote -o "/var/log/journal/$(cat /etc/machine-id)/early.journal" -`)
		wantSame(t, "lines", 1, list(`"since_last_start":true,"unit":"early","grep":"first"`).Total)
	})
	t.Run("long and binary messages", func(t *testing.T) {
		const window = `"start_utc":"2020-01-01T02:00:00Z","end_utc":"2020-01-01T03:00:00Z","order":"asc"`
		got := list(window).Logs
		wantSame(t, "messages", []string{"two\nlines", "bytes \x00\\xff\x1b[31m", "first\nsecond", "", long, strings.Repeat("é", 32<<10)}, messagesOf(got))
		wantSame(t, "whole size", 200_007, got[len(got)-1].MessageBytes)
		wantSame(t, "matches past the cut", 1, list(window+`,"grep":"needle"`).Total)
	})
	t.Run("searches see redacted text", func(t *testing.T) {
		if got := list(pastWindow + `,"grep":"password="`).Logs; len(got) != 1 || !redact.HasPlaceholder(got[0].Message) {
			t.Errorf("got %+v", got)
		}
		wantSame(t, "by the placeholder", 1, list(pastWindow+`,"grep":"[redacted:"`).Total)
		wantSame(t, "grep and where", 0, list(pastWindow+`,"grep":"hunter"`).Total+list(pastWindow+`,"where":"message~hunter"`).Total)
		if got := list(pastWindow + `,"group_by":"pattern","summary":true`); strings.Contains(fmt.Sprint(got), "hunter") {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("summary", func(t *testing.T) {
		got := list(pastWindow + `,"limit":1,"summary":true`)
		wantSame(t, "units", map[string]int{"web.service": 100, "db.service": 8}, got.Summary.ByUnit)
		wantSame(t, "priorities", map[string]int{"info": 100, "err": 7, "warning": 1}, got.Summary.ByPriority)
		wantSame(t, "the rest", "{disk is full 7} [{db.service 7}] 108 false", fmt.Sprint(got.Summary.Top[0], got.Summary.Hotspots, got.Total, got.AtLeast))
		wantSame(t, "without web", 8, list(pastWindow+`,"exclude_units":["web"]`).Total)
		wantSame(t, "the worst first", "disk is full", list(pastWindow + `,"sort":"priority","limit":1`).Logs[0].Message)
	})
	t.Run("groups", func(t *testing.T) {
		wantSame(t, "messages", []logCount{{"disk is full", 7}}, list(pastWindow+`,"group_by":"message","limit":1`).Messages)
		var got []string
		for _, p := range list(pastWindow + `,"group_by":"pattern","grep":"/request|disk/"`).Patterns {
			got = append(got, fmt.Sprint(strings.Fields(p.Pattern)[0], " ", p.Count, *p.New))
		}
		wantSame(t, "patterns", []string{"request 100 false", "disk 7 true"}, got)

		first := list(`"start_utc":"2019-12-31T21:00:00Z","end_utc":"2019-12-31T23:00:00Z","group_by":"pattern"`)
		if len(first.Patterns) != 1 || first.Patterns[0].New != nil || first.Notes == nil {
			t.Errorf("with no earlier entries nothing is known to be new: %+v", first)
		}
	})
}

func TestKernelLogAgreesWithDmesg(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, nil)
	h := f.Hosts[0]
	// Hosts share the kernel, whose log moves on: what is compared is older than a line that dmesg has shown.
	shown := h.Run(t, "dmesg --raw")
	got := testfleet.Run[logList](t, f.Admin, "list_kernel_logs", `{"run_as":"root","since":"10m","grep":"br0: port","priority":"info"}`).Logs
	if len(got) == 0 || !slices.IsSortedFunc(got, func(a, b journal.Entry) int { return b.Time.Compare(a.Time) }) {
		t.Fatalf("the lines about this test's own bridge are missing or out of order: %+v", got)
	}
	if oldest := got[len(got)-1]; *oldest.Priority != 6 || time.Since(oldest.Time) > 11*time.Minute || !strings.Contains(shown, "] "+oldest.Message) {
		t.Errorf("dmesg does not have %+v", oldest)
	}
	wantSame(t, "as errors", 0, testfleet.Run[logList](t, f.Admin, "list_kernel_logs", `{"run_as":"root","grep":"br0: port","priority":3}`).Total)
	if h.Run(t, "cat /proc/sys/kernel/dmesg_restrict") == "1" {
		testfleet.Fail(t, f.Admin, "list_kernel_logs", `{}`, "permission_denied")
	}
}

func TestLoginsAreThoseThatHappened(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, nil)
	h := f.Hosts[0]
	h.WriteFile(t, "/root/wrong", "#!/bin/sh\necho wrong\n", 0o755)
	h.Run(t, `ssh-keygen -q -t ed25519 -N '' -f /root/key; install -D -m 644 /root/key.pub ~deploy/.ssh/authorized_keys
		ssh='ssh -o StrictHostKeyChecking=no -o NumberOfPasswordPrompts=1'
		$ssh -tt -i /root/key deploy@127.0.0.1 true
		SSH_ASKPASS=/root/wrong SSH_ASKPASS_REQUIRE=force $ssh -o PubkeyAuthentication=no deploy@127.0.0.1 true 2>&1 | grep 'Permission denied'
		systemd-run $ssh -tt -i /root/key deploy@127.0.0.1 sleep infinity`)
	h.Await(t, "pgrep -u deploy -x sleep; journalctl --sync; journalctl -u ssh | grep 'Failed password'")

	check := func(source string) {
		for kind, count := range map[string]int{"current": 1, "success": 2, "failed": 1} {
			got := testfleet.Run[struct {
				Source string `json:"source"`
				Logins []struct {
					User  string    `json:"user"`
					TTY   string    `json:"tty"`
					From  string    `json:"from"`
					Login time.Time `json:"login_utc"`
				} `json:"logins"`
			}](t, f.Admin, "list_logins", `{"run_as":"root","user":"deploy","kind":"`+kind+`"}`)
			wantSame(t, kind+" in "+got.Source, []any{count, source == "files"}, []any{len(got.Logins), got.Source[0] == '/'})
			for _, l := range got.Logins {
				// Not every sshd tells logind the terminal.
				hasTTY := kind == "current" && (source == "files" || l.TTY != "")
				if l.User != "deploy" || l.From != "127.0.0.1" || time.Since(l.Login).Abs() > 5*time.Minute ||
					hasTTY && l.TTY != h.Run(t, "ps -o tty= -C sleep | tr -d ' '") {
					t.Errorf("%s in %s: %+v", kind, got.Source, l)
				}
			}
		}
	}
	if _, err := h.Try("test -e /run/utmp"); err == nil { // Debian 13 has only the second way
		check("files")
		testfleet.Fail(t, f.Admin, "list_logins", `{"kind":"failed"}`, "permission_denied")
		h.Run(t, "rm /run/utmp")
	}
	check("daemons")
}
