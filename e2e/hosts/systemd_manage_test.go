//go:build hosts

package hosts

import (
	"fmt"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/journal"
	"fleetmcp/tools/systemd"
)

type managedService struct {
	systemd.Service
	OK      bool            `json:"ok"`
	Problem string          `json:"problem"`
	Changes []string        `json:"changes"`
	Logs    []journal.Entry `json:"logs"`
	Notes   []string        `json:"notes"`
}

func TestManageServiceReportsWhatReallyHappened(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 1, nil)
	h := f.Hosts[0]
	const dying = "[Service]|ExecStart=sh -c 'echo cannot bind port; sleep 1; exit 1'"
	writeUnits(t, h, "/etc/systemd/system", map[string]string{
		"dies.service":    dying,
		"loops.service":   dying + "|Restart=always|RestartSec=1ms",
		"refuses.service": "[Service]|Type=oneshot|ExecStart=sh -c 'echo cannot bind port; sleep 0.2; exit 1'",
		"quits.service":   "[Service]|ExecStart=true",
		"skipped.service": "[Unit]|ConditionPathExists=/absent|[Service]|Type=oneshot|ExecStart=true",
		"needs.service":   "[Unit]|Requires=refuses.service|After=refuses.service|[Service]|ExecStart=sleep infinity",
		"once.service":    "[Service]|Type=oneshot|ExecStart=touch /run/once",
		"good.service":    "[Service]|ExecStart=sleep infinity|ExecReload=touch /run/reloaded|[Install]|WantedBy=multi-user.target",
	})
	manage := func(action, unit, settle string) (got managedService) {
		args := harness.Args{"action": action, "unit": unit}
		if settle != "" {
			args["settle"] = settle
		}
		result, err := harness.Try(t, f.Admin, "manage_service", args)
		if err != nil || result.Decode(&got) != nil || result.IsError == got.OK {
			t.Fatalf("%v: %v, isError=%v, %s", args, err, result.IsError, result.JSON)
		}
		return got
	}

	// A failure ends the watch, so a long settle costs nothing and a slow machine changes nothing.
	for _, c := range []struct{ unit, problem, line string }{
		{"dies", "it failed after it had started", "cannot bind port"},
		{"loops", "it died after it had started", "cannot bind port"},
		{"refuses", `job ended as "failed"`, "cannot bind port"},
		{"needs", `job ended as "dependency"`, "Dependency failed"},
		{"quits", "no longer running", "Started"},
		{"skipped", "conditions is not met", "skipped"},
	} {
		got := manage("restart", c.unit, "1m")
		// Between two looks a loop may be seen dying rather than waiting.
		explained := strings.Contains(got.Problem, c.problem) || c.unit == "loops" && strings.Contains(got.Problem, "after it had started")
		if got.OK || !explained || !strings.Contains(strings.Join(messagesOf(got.Logs), "\n"), c.line) {
			t.Errorf("restarting %s: %+v", c.unit, got)
		}
	}

	t.Run("fleetctl fails and shows the lines", func(t *testing.T) {
		out := harness.Run(t, f.Fleetctl(testfleet.AdminUser, "restart", "service", "dies", "-H", h.Name, "--settle", "1m"))
		if out.Code != 1 || !strings.Contains(out.Stdout, "cannot bind port") {
			t.Errorf("got %+v", out)
		}
	})

	for _, c := range []struct{ action, unit, check string }{
		{"stop", "loops", "! systemctl is-active loops"},
		{"start", "once", "test -e /run/once"},
		{"start", "good", "systemctl is-active good"},
		{"reload", "good", "test -e /run/reloaded"},
		{"enable", "good", "systemctl is-enabled good"},
		{"disable", "good", "! systemctl is-enabled good"},
		{"reset-failed", "dies", "! systemctl is-failed dies"},
		{"reset-failed", "once", "true"},
	} {
		got := manage(c.action, c.unit, "200ms")
		if !got.OK || strings.HasSuffix(c.action, "able") != (len(got.Changes) == 1) {
			t.Errorf("%s %s: %+v", c.action, c.unit, got)
		}
		h.Run(t, c.check)
		wantSame(t, c.action+" "+c.unit, h.Run(t, `systemctl show -P ActiveState "$1"; systemctl show -P UnitFileState "$1"`, c.unit), got.ActiveState+"\n"+got.UnitFileState)
	}

	h.Run(t, `printf '[Unit]\nDescription=Edited\n' >>/etc/systemd/system/good.service`)
	if got := manage("restart", "good", "0s"); !strings.Contains(fmt.Sprint(got.Notes), "daemon-reload") {
		t.Errorf("an edited unit is not pointed out: %+v", got)
	}
	if got := manage("daemon-reload", "good", ""); got.Description != "Edited" || got.Notes != nil {
		t.Errorf("after daemon-reload: %+v", got)
	}

	for args, code := range map[string]string{
		`{"action":"start","unit":"absent"}`:                "unit_not_found",
		`{"action":"start","unit":"systemd-sysctl"}`:        "unit_masked",
		`{"action":"enable","unit":"once"}`:                 "unit_static",
		`{"action":"reload","unit":"once"}`:                 "systemd_refused",
		`{"action":"stop","unit":"good","run_as":"deploy"}`: "permission_denied",
	} {
		testfleet.Fail(t, f.Admin, "manage_service", args, code)
	}
	for _, name := range []string{"--help", "*", "a$(touch x)", "../good"} {
		for called, more := range map[string]string{"manage_service": `,"action":"stop"`, "get_service": ``, "list_logs": `,"boot":0`} {
			testfleet.Fail(t, f.Admin, called, `{"unit":"`+name+`"`+more+`}`, "invalid_unit")
		}
	}
	h.Run(t, "systemctl is-active good")
}
