//go:build hosts

package hosts

import (
	"fmt"
	"strings"
	"testing"

	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/machine"
	"fleetmcp/tools/process"
	"fleetmcp/tools/tool"
)

func TestSysctlsLimit(t *testing.T) {
	f := testfleet.Start(t, 1, testfleet.Grants{"tuner": `tools = ["*_sysctl*"]
		run_as = ["root"]
		sysctls = ["net.ipv4.ip_forward", "net.ipv4.tcp_rmem"]`})
	h, tuner := f.Hosts[0], f.As(t, "tuner")
	h.Run(t, `sysctl net.ipv4.ip_forward=0 net.ipv4.ip_forward_use_pmtu=0 net.ipv4.tcp_rmem='4096 8192 16384'`)
	set := func(key, value string) string { return fmt.Sprintf(`{"key":%q,"value":%q}`, key, value) }

	t.Run("allowed", func(t *testing.T) {
		got := testfleet.Run[machine.SysctlChange](t, tuner, "set_sysctl", set("net/ipv4/ip_forward", "1"))
		wantSame(t, "old, new and real", "0 1 1", *got.OldValue+" "+*got.Value+" "+h.Run(t, "sysctl -n net.ipv4.ip_forward"))
		wantSame(t, "listed", 2, testfleet.Run[machine.Sysctls](t, tuner, "list_sysctls", `{}`).Total)
	})
	t.Run("refused", func(t *testing.T) {
		for _, key := range []string{"net.ipv4.ip_forward_use_pmtu", "/proc/sys/net/ipv4/ip_forward_use_pmtu"} {
			testfleet.Fail(t, tuner, "set_sysctl", set(key, "1"), tool.CodeOutsideLimit)
			testfleet.Fail(t, tuner, "list_sysctls", `{"key":"`+key+`"}`, tool.CodeOutsideLimit)
		}
		testfleet.Fail(t, tuner, "set_sysctl", set("net/ipv4/ip_forward/../ip_forward_use_pmtu", "1"), "invalid_key")
		testfleet.Fail(t, f.Admin, "set_sysctl", `{"key":"net.ipv4.ip_forward_use_pmtu","value":"1","run_as":"deploy"}`, "permission_denied")
		wantSame(t, "value", "0", h.Run(t, "sysctl -n net.ipv4.ip_forward_use_pmtu"))
	})
	t.Run("a value that the kernel takes in part is undone", func(t *testing.T) {
		for _, value := range []string{"5000 nonsense", "5000 9000 20000 1", ""} {
			testfleet.Fail(t, tuner, "set_sysctl", set("net.ipv4.tcp_rmem", value), "value_refused")
			wantSame(t, value, "4096\t8192\t16384", h.Run(t, "sysctl -n net.ipv4.tcp_rmem"))
		}
	})
}

func TestPrivilegedProcessToolsObeyUnitsAndContainers(t *testing.T) {
	const processTools = "tools = ['*_process', 'list_processes']\nrun_as = ['root']\n"
	f := testfleet.Start(t, 1, testfleet.Grants{
		"some":           processTools + "units = ['web']\ncontainers = ['app']",
		"all-units":      processTools + "units = ['*']",
		"all-containers": processTools + "containers = ['*']",
	})
	h := f.Hosts[0]
	h.Run(t, `mkdir /image; cp /bin/busybox /image; tar -C /image -c . | docker import - image`)
	pids := map[string]string{}
	for _, name := range []string{"web", "web-old"} {
		pids[name] = h.Run(t, `systemd-run -q -u $1 --service-type exec sleep infinity; systemctl show -P MainPID $1`, name)
	}
	for _, name := range []string{"app", "app-old"} {
		pids[name] = h.Run(t, `docker run -d --network none --name $1 image /busybox sleep 1000 >/dev/null; docker inspect -f '{{.State.Pid}}' $1`, name)
	}
	get := func(name string) string { return `{"pid":` + pids[name] + `,"views":["status","environ"]}` }
	kill := func(name string) string { return `{"pid":` + pids[name] + `,"signal":"KILL"}` }

	for _, c := range []struct{ limit, own, other, otherKind string }{
		{"units", "web", "web-old", "all-containers"},
		{"containers", "app", "app-old", "all-units"},
	} {
		t.Run(c.limit+" refused", func(t *testing.T) {
			for user, name := range map[string]string{"some": c.other, c.otherKind: c.own} {
				testfleet.Fail(t, f.As(t, user), "get_process", get(name), tool.CodeOutsideLimit)
				testfleet.Fail(t, f.As(t, user), "signal_process", kill(name), tool.CodeOutsideLimit)
				// A signal that had been sent would have ended it, or would still be pending.
				h.Run(t, `grep -Pzq '(?s)State:\s+[SRD].*ShdPnd:\s+0+\n' /proc/$1/status`, pids[name])
			}
		})
		t.Run(c.limit+" allowed", func(t *testing.T) {
			some := f.As(t, "some")
			d := testfleet.Run[process.Details](t, some, "get_process", get(c.own))
			if d.Environ["PATH"] == "" || d.Status.Unit != c.own+".service" && d.Status.Container != c.own {
				t.Errorf("%+v %+v", d, d.Status)
			}
			testfleet.Run[process.Signalled](t, some, "signal_process", kill(c.own))
			h.Await(t, `[ ! -e /proc/$1 ]`, pids[c.own])
		})
	}
	t.Run("listings name the container", func(t *testing.T) {
		got := testfleet.Run[process.List](t, f.As(t, "some"), "list_processes", `{"where":"container=app-old"}`).Processes
		if len(got) != 1 || fmt.Sprint(got[0].PID) != pids["app-old"] {
			t.Errorf("%+v", got)
		}
	})
	t.Run("never PID 1 or the agent", func(t *testing.T) {
		// WINCH would harm none of them if it did arrive.
		testfleet.Run[any](t, f.Admin, "get_system", `{}`)
		agents := strings.Fields(h.Run(t, `cat /sys/fs/cgroup/system.slice/fleet-node.service/cgroup.procs`))
		if len(agents) < 3 {
			t.Fatalf("want the node and two workers, not %q", agents)
		}
		for _, pid := range append(agents, "1") {
			for _, account := range []string{"fleetmcp", "root"} {
				testfleet.Fail(t, f.Admin, "signal_process", `{"signal":"WINCH","pid":`+pid+`,"run_as":"`+account+`"}`, "protected_process")
			}
		}
		testfleet.Fail(t, f.Admin, "signal_process", `{"run_as":"fleetmcp","pid":`+pids["web-old"]+`}`, "permission_denied")
	})
}
