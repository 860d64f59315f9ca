//go:build hosts

package hosts

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/command"
)

func TestRolloutsOnRealHosts(t *testing.T) {
	t.Parallel()
	// The operator may not even read, so the default check must do with the grant of the change.
	f := testfleet.Start(t, 3, testfleet.Grants{"operator": "tools = ['manage_service']\nrun_as = ['root']\nunits = ['app-*']"})
	operator := f.As(t, "operator")
	for _, h := range f.Hosts {
		unit := func(life, more string) string {
			return "[Service]|ExecStart=/bin/sh -c 'date +%%s%%N >>/run/%N.starts; sleep " + life + "; exit 1'|" + more
		}
		writeUnits(t, h, "/etc/systemd/system", map[string]string{
			"app-good.service": unit("infinity", ""), "app-crash.service": unit("2", ""), "app-loop.service": unit("2", "Restart=always"),
		})
		h.Run(t, "systemctl daemon-reload")
	}
	restart := func(t *testing.T, unit, watch, settle string) (job harness.Job, starts []string) {
		id := testfleet.Run[builtin.Started](t, operator, "start_rollout", fmt.Sprintf(
			`{"host":"all","tool":"manage_service","arguments":{"unit":%q,"action":"restart"%s}%s}`, unit, watch, settle)).JobID
		job = harness.AwaitJob(t, operator, id)
		for _, h := range f.Hosts {
			starts = append(starts, h.Run(t, `head -n1 "/run/$1.starts" 2>/dev/null || true`, unit))
		}
		return job, starts
	}

	t.Run("services", func(t *testing.T) {
		for name, c := range map[string]struct{ unit, watch, code string }{
			"one that crashes after two seconds touches the canary only": {"app-crash", "", "failed"},
			"so does one that comes back each time, seen by the check":   {"app-loop", `,"settle":"0s"`, "unhealthy"},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				job, starts := restart(t, c.unit, c.watch, "")
				if job.Progress.Counts != (merge.Counts{Selected: 3, Failed: 1, Skipped: 2}) || job.Progress.Errors[0].Code != c.code || starts[0] == "" || starts[1]+starts[2] != "" {
					t.Errorf("started at %q: %+v", starts, job)
				}
			})
		}
		t.Run("a healthy one completes in order", func(t *testing.T) {
			t.Parallel()
			if job, starts := restart(t, "app-good", `,"settle":"200ms"`, `,"settle":"500ms"`); job.State != "succeeded" || starts[0] == "" || starts[0] >= starts[1] || starts[1] >= starts[2] {
				t.Errorf("started at %q: %+v", starts, job)
			}
		})
	})

	t.Run("a background command has a scope of its own", func(t *testing.T) {
		id := testfleet.Run[command.Result](t, f.Admin, "execute_shell",
			`{"host":"host-2","background":true,"command":"until [ -e /run/gate ]; do sleep 0.1; done; cat /proc/self/cgroup"}`).JobID
		f.Hosts[1].Run(t, "systemctl restart fleet-node; touch /run/gate")
		f.AwaitNode(t, f.Hosts[1])
		if job := harness.AwaitJob(t, f.Admin, id); job.State != "succeeded" || !strings.Contains(job.Output, "fleetmcp-job-") {
			t.Errorf("%+v", job)
		}
	})

	t.Run("the gateway is killed fifty times", func(t *testing.T) {
		f.Gateway.Run(t, `mkdir /etc/systemd/system/fleet-gateway.service.d
			printf '[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestartSec=0\n' >/etc/systemd/system/fleet-gateway.service.d/quick.conf
			systemctl daemon-reload`)
		random, admin := rand.New(rand.NewPCG(9, 9)), f.Admin
		for round := range 10 {
			id := testfleet.Run[builtin.Started](t, admin, "start_rollout", fmt.Sprintf(
				`{"host":"all","tool":"execute_shell","arguments":{"command":"echo %d >>/run/steps; sleep 0.1"},"settle":"50ms"}`, round)).JobID
			for range 5 {
				time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond)
				f.Gateway.Run(t, `pid=$(systemctl show -P MainPID fleet-gateway); kill -9 $pid
					while [ -e /proc/$pid ]; do sleep 0.01; done; systemctl start fleet-gateway`)
			}
			admin = f.As(t, testfleet.AdminUser)
			if job := harness.AwaitJob(t, admin, id); job.Progress.Counts != (merge.Counts{Selected: 3, OK: 3}) {
				t.Fatalf("round %d: %+v", round, job)
			}
		}
		for _, h := range f.Hosts {
			if steps := strings.Join(strings.Fields(h.ReadFile(t, "/run/steps")), ""); steps != "0123456789" {
				t.Errorf("%s had the steps %s", h.Name, steps)
			}
		}
	})
}
