//go:build hosts

package hosts

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/journal"
	"fleetmcp/tools/systemd"
)

type serviceList struct {
	Services  []systemd.Service `json:"services"`
	Total     int               `json:"total"`
	Truncated bool              `json:"truncated"`
	Note      string            `json:"note"`
	Summary   struct {
		State  string         `json:"system_state"`
		Counts map[string]int `json:"counts_by_active_state"`
		Failed []string       `json:"failed_units"`
		Hint   string         `json:"degraded_hint"`
	} `json:"summary"`
}

func (l serviceList) names() (names []string) {
	for _, s := range l.Services {
		names = append(names, s.Unit)
	}
	return names
}

// writeUnits installs unit files in dir, each given as lines joined by "|".
func writeUnits(t *testing.T, h *testhost.Host, dir string, units map[string]string) {
	t.Helper()
	for name, text := range units {
		h.WriteFile(t, dir+"/"+name, strings.ReplaceAll(text, "|", "\n")+"\n", 0o644)
	}
}

// systemctlShow returns the properties of each unit that systemctl shows with these arguments.
func systemctlShow(t *testing.T, h *testhost.Host, args string) map[string]map[string]string {
	t.Helper()
	units := map[string]map[string]string{}
	for block := range strings.SplitSeq(h.Run(t, "systemctl show --all "+args), "\n\n") {
		properties := map[string]string{}
		for line := range strings.SplitSeq(block, "\n") {
			name, value, _ := strings.Cut(line, "=")
			properties[name] = value
		}
		units[properties["Id"]] = properties
	}
	return units
}

func systemctlTime(text string) time.Time {
	parsed, _ := time.Parse("Mon 2006-01-02 15:04:05 MST", text) // "" and "n/a" are the zero time
	return parsed
}

func systemctlNumber(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func wantSame(t *testing.T, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantServicesAsSystemctl(t *testing.T, h *testhost.Host, flags string, got []systemd.Service) {
	t.Helper()
	shown := systemctlShow(t, h, flags+` '*.service'`)
	wantSame(t, "number of services", len(shown), len(got))
	for _, s := range got {
		p := shown[s.Unit]
		since := map[string]string{"active": "ActiveEnter", "activating": "InactiveExit", "inactive": "InactiveEnter", "failed": "InactiveEnter"}[s.ActiveState]
		wantSame(t, h.Name+" "+s.Unit, systemd.Service{
			Unit: p["Id"], Scope: s.Scope, Description: p["Description"], LoadState: p["LoadState"], ActiveState: p["ActiveState"],
			SubState: p["SubState"], UnitFileState: p["UnitFileState"], Since: systemctlTime(p[since+"Timestamp"]), Result: p["Result"],
			MainPID: systemctlNumber(t, p["MainPID"]), ExecMainStatus: new(systemctlNumber(t, p["ExecMainStatus"])), RestartCount: new(systemctlNumber(t, p["NRestarts"])),
		}, s)
	}
}

func TestServicesAgreeWithSystemctl(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 3, nil)
	for i, h := range f.Hosts {
		writeUnits(t, h, "/etc/systemd/system", map[string]string{
			"broken.service":  fmt.Sprintf("[Unit]|Description=Breaks é|[Service]|Type=oneshot|ExecStart=sh -c 'echo no database; exit %d'", 200+i),
			"looping.service": "[Unit]|StartLimitBurst=4|[Service]|ExecStart=false|Restart=always|RestartSec=10ms",
			"waiting.service": "[Service]|ExecStart=sh -c 'kill -9 $$$$'|Restart=always|RestartSec=1h",
			"needy.service":   "[Unit]|Wants=broken.service absent.service|After=broken.service|[Service]|ExecStart=sleep infinity",
		})
		h.Run(t, "systemctl start looping waiting needy")
	}
	for _, h := range f.Hosts {
		h.Await(t, "systemctl is-failed looping; systemctl show waiting | grep -x SubState=auto-restart")
		list := testfleet.Run[serviceList](t, f.Admin, "list_services", `{"host":"`+h.Name+`","summary":true}`)
		wantServicesAsSystemctl(t, h, "", list.Services)
		wantSame(t, "failed units", []string{"broken.service", "looping.service"}, list.Summary.Failed)
		wantSame(t, "state", h.Run(t, "systemctl is-system-running || true"), list.Summary.State)
	}

	t.Run("a summary covers more than the page", func(t *testing.T) {
		list := testfleet.Run[serviceList](t, f.Admin, "list_services", `{"limit":1,"summary":true}`)
		if len(list.Services) != 1 || !list.Truncated || list.Summary.Counts["failed"] != 2 || list.Summary.Counts["activating"] != 1 || list.Summary.Hint == "" {
			t.Errorf("got %+v", list)
		}
	})
	t.Run("filters", func(t *testing.T) {
		for args, want := range map[string][]string{
			`{"state":"failed","order":"desc"}`:      {"looping.service", "broken.service"},
			`{"name_contains":"NEED"}`:               {"needy.service"},
			`{"where":"restart_count>1"}`:            {"looping.service"},
			`{"sort":"-exec_main_status","limit":1}`: {"broken.service"},
			`{"where":"unit=broken"}`:                {"broken.service"},
		} {
			wantSame(t, args, want, testfleet.Run[serviceList](t, f.Admin, "list_services", args).names())
		}
	})
	t.Run("across the fleet", func(t *testing.T) {
		type row struct {
			Unit  string `json:"unit"`
			Hosts string `json:"hosts"`
		}
		merged := testfleet.Run[struct {
			Rows []row `json:"rows"`
		}](t, f.Admin, "list_services", `{"host":"all","name_contains":"looping"}`)
		wantSame(t, "rows", []row{{"looping.service", "host-[1-3]"}}, merged.Rows)
	})
	t.Run("get_service", func(t *testing.T) { testGetService(t, f) })
	t.Run("a user's units", func(t *testing.T) { testUserUnits(t, f) })
	t.Run("D-Bus restarts or stops", func(t *testing.T) {
		h := f.Hosts[0]
		h.Run(t, "systemctl restart dbus")
		h.Await(t, "busctl status org.freedesktop.systemd1")
		wantSame(t, "after a restart", 1, testfleet.Run[serviceList](t, f.Admin, "list_services", `{"name_contains":"needy"}`).Total)

		h.Run(t, "systemctl mask --runtime --now dbus.socket dbus.service")
		testfleet.Fail(t, f.Admin, "list_services", `{}`, "systemd_unavailable")
		testfleet.Run[any](t, f.Admin, "manage_service", `{"unit":"needy","action":"restart","settle":"0s"}`) // root needs no bus
		h.Run(t, "mv /run/systemd/system /run/systemd/gone")
		if err := testfleet.Fail(t, f.Admin, "list_timers", `{}`, "systemd_unavailable"); !strings.Contains(err.Message, "does not run systemd") {
			t.Error(err)
		}
	})
}

func testGetService(t *testing.T, f *testfleet.Fleet) {
	type detail struct {
		systemd.Service
		UnitFile     string    `json:"unit_file"`
		Aliases      []string  `json:"aliases"`
		Started      time.Time `json:"started_utc"`
		Memory       *int64    `json:"memory_bytes"`
		Dependencies []struct {
			Unit string `json:"unit"`
		} `json:"failed_dependencies"`
		Transitions []journal.Entry `json:"recent_transitions"`
		Logs        []journal.Entry `json:"logs"`
	}
	get := func(unit string) detail {
		return testfleet.Run[detail](t, f.Admin, "get_service", `{"unit":"`+unit+`"}`)
	}
	h := f.Hosts[0]
	needy, shown := get("needy"), systemctlShow(t, h, "needy")["needy.service"]
	wantSame(t, "needy", []any{shown["FragmentPath"], systemctlTime(shown["ActiveEnterTimestamp"]), shown["MemoryCurrent"] == "[not set]", "[{broken.service}]"},
		[]any{needy.UnitFile, needy.Started, needy.Memory == nil, fmt.Sprint(needy.Dependencies)})

	broken := get("broken")
	wantSame(t, "log lines", h.Run(t, "journalctl -u broken -o cat"), strings.Join(messagesOf(broken.Logs), "\n"))
	wantSame(t, "transitions", h.Run(t, "journalctl -u broken -o cat _PID=1"), strings.Join(messagesOf(broken.Transitions), "\n"))
	wantSame(t, "status", 200, *broken.ExecMainStatus)

	// It waits, or systemd's line about its start could come after its own.
	h.Run(t, "systemd-run --unit=chatty sh -c 'until test -e /run/chat; do sleep 0.05; done; seq 500; exec sleep infinity'")
	h.Await(t, "journalctl -u chatty -o cat _PID=1 | grep ^Started && touch /run/chat")
	h.Await(t, "journalctl -u chatty -o cat | grep -x 500")
	chatty := get("chatty")
	wantSame(t, "many log lines", h.Run(t, "seq 481 500"), strings.Join(messagesOf(chatty.Logs), "\n"))
	wantSame(t, "transitions before them", h.Run(t, "journalctl -u chatty -o cat _PID=1"), strings.Join(messagesOf(chatty.Transitions), "\n"))

	ssh := get("sshd")
	wantSame(t, "an alias", "ssh.service [sshd.service]", fmt.Sprint(ssh.Unit, " ", ssh.Aliases))
	if socket := get("dbus.socket"); socket.ActiveState != "active" || socket.RestartCount != nil {
		t.Errorf("a socket is %+v", socket.Service)
	}
	if err := testfleet.Fail(t, f.Admin, "get_service", `{"unit":"neddy"}`, "unit_not_found"); !strings.Contains(err.Message, `"needy"`) {
		t.Errorf("no suggestion in %q", err)
	}
}

func testUserUnits(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[1]
	as := func(members string) string { return `{"host":"host-2","run_as":"deploy",` + members + `}` }
	testfleet.Fail(t, f.Admin, "list_services", as(`"scope":"user"`), "no_user_manager")
	if both := testfleet.Run[serviceList](t, f.Admin, "list_services", as(`"scope":"both"`)); both.Note == "" || both.Total == 0 {
		t.Errorf("without a user manager, both gives %d rows and the note %q", both.Total, both.Note)
	}

	writeUnits(t, h, "/etc/systemd/user", map[string]string{
		"mine.service": "[Service]|ExecStart=sh -c 'echo mine is up; exec sleep infinity'",
		"mine.timer":   "[Timer]|OnActiveSec=1h",
	})
	h.Run(t, `loginctl enable-linger deploy; systemctl start "user@$(id -u deploy)"`)
	for _, unit := range []string{"mine", "mine.timer"} {
		testfleet.Run[any](t, f.Admin, "manage_service", as(`"scope":"user","action":"start","settle":"0s","unit":"`+unit+`"`))
	}
	wantServicesAsSystemctl(t, h, "--user -M deploy@", testfleet.Run[serviceList](t, f.Admin, "list_services", as(`"scope":"user"`)).Services)
	both := testfleet.Run[serviceList](t, f.Admin, "list_services", as(`"scope":"both","where":"unit=mine.service|needy.service"`))
	wantSame(t, "scopes", "user system", fmt.Sprint(both.Services[0].Scope, " ", both.Services[1].Scope))
	wantSame(t, "timers", "mine.timer", testfleet.Run[timerList](t, f.Admin, "list_timers", as(`"scope":"user","name_contains":"mine"`)).Timers[0].Unit)

	h.Await(t, "journalctl _SYSTEMD_USER_UNIT=mine.service | grep 'is up'")
	want := h.Run(t, "setpriv --reuid deploy --regid deploy --init-groups journalctl -q --user-unit mine -o cat")
	for _, members := range []string{`"scope":"user","unit":"mine"`, `"scope":"both","unit":"mine"`, `"scope":"user","where":"unit=mine.service"`} {
		logs := testfleet.Run[logList](t, f.Admin, "list_logs", as(`"since":"1h","order":"asc",`+members))
		wantSame(t, members, want, strings.Join(messagesOf(logs.Logs), "\n"))
	}
}

type timerRow struct {
	Unit        string    `json:"unit"`
	Trigger     string    `json:"trigger_unit"`
	Schedule    []string  `json:"schedule"`
	ActiveState string    `json:"active_state"`
	SubState    string    `json:"sub_state"`
	Next        time.Time `json:"next_run_utc"`
	Last        time.Time `json:"last_run_utc"`
	UntilNext   *int      `json:"time_until_next_sec"`
	Result      string    `json:"result"`
	Persistent  *bool     `json:"persistent"`
}

type timerList struct {
	Timers  []timerRow `json:"timers"`
	Summary struct {
		Soon     []string `json:"next_due_soon"`
		Problems []string `json:"failed_or_problem_timers"`
	} `json:"summary"`
}

func TestTimersAgreeWithSystemctl(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 3, nil)
	timers := map[string]struct{ settings, schedule, command string }{
		"t-calendar": {"OnCalendar=2099-02-03 04:05|Persistent=true", "OnCalendar=2099-02-03 04:05:00", "true"},
		"t-boot":     {"OnBootSec=3650d", "OnBootSec=3650d", "true"},
		"t-repeat":   {"OnActiveSec=1ms|OnUnitActiveSec=90min|AccuracySec=1us", "OnActiveSec=1ms OnUnitActiveSec=1h 30min", "false"},
		"t-spent":    {"OnActiveSec=1ms|AccuracySec=1us", "OnActiveSec=1ms", "true"},
	}
	for _, h := range f.Hosts {
		for name, timer := range timers {
			writeUnits(t, h, "/etc/systemd/system", map[string]string{
				name + ".timer": "[Timer]|" + timer.settings, name + ".service": "[Service]|Type=oneshot|ExecStart=" + timer.command,
			})
		}
		h.Run(t, "systemctl start t-{calendar,boot,repeat,spent}.timer")
		h.Await(t, "systemctl is-failed t-repeat; systemctl show t-spent.timer | grep -x SubState=elapsed")

		var listed []struct {
			Unit      string `json:"unit"`
			Activates string `json:"activates"`
			Next      int64  `json:"next"`
		}
		if err := json.Unmarshal([]byte(h.Run(t, "systemctl list-timers --all -o json 't-*'")), &listed); err != nil {
			t.Fatal(err)
		}
		shown := systemctlShow(t, h, "'t-*'")
		got := testfleet.Run[timerList](t, f.Admin, "list_timers", `{"host":"`+h.Name+`","where":"unit=t-*","sort":"next","summary":true}`)
		if len(got.Timers) != len(timers) || len(listed) != len(timers) {
			t.Fatalf("got %+v, and systemctl %+v", got, listed)
		}
		for i, l := range listed { // systemctl too lists the next to run first
			row, p := got.Timers[i], shown[l.Unit]
			want := timerRow{
				Unit: l.Unit, Trigger: l.Activates, ActiveState: p["ActiveState"], SubState: p["SubState"], Persistent: new(p["Persistent"] == "yes"),
				Last: systemctlTime(p["LastTriggerUSec"]), Result: "success", Schedule: row.Schedule,
			}
			if l.Unit == "t-repeat.timer" {
				want.Result = shown[l.Activates]["Result"]
			}
			// Each side converts the monotonic clock at its own moment.
			if next := time.UnixMicro(l.Next); row.UntilNext != nil && row.Next.Sub(next).Abs() < 2*time.Second && (time.Until(next)-time.Duration(*row.UntilNext)*time.Second).Abs() < time.Minute {
				want.Next, want.UntilNext = row.Next, row.UntilNext
			} else if l.Next != 0 {
				want.Next = next
			}
			wantSame(t, l.Unit, want, row)
			wantSame(t, "schedule", timers[strings.TrimSuffix(l.Unit, ".timer")].schedule, strings.Join(row.Schedule, " "))
		}
		wantSame(t, "due soon", []string{"t-repeat.timer", "t-boot.timer", "t-calendar.timer"}, got.Summary.Soon)
		wantSame(t, "problems", []string{"t-repeat.timer"}, got.Summary.Problems)
	}
	wantSame(t, "overdue", 0, len(testfleet.Run[timerList](t, f.Admin, "list_timers", `{"overdue_only":true}`).Timers))
	if plain := testfleet.Run[timerList](t, f.Admin, "list_timers", `{"include_persistent":false}`).Timers; slices.ContainsFunc(plain, func(r timerRow) bool { return r.Persistent != nil }) {
		t.Errorf("persistent is still shown: %+v", plain)
	}
}
