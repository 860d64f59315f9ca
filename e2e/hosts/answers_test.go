//go:build hosts

package hosts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// The gateway has 100 names, each with a link of its own, for two real hosts: a
// sound one, and one with every difference planted.
func TestPlantedDifferencesOnRealHosts(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 2, nil)
	odd := planted.Question{Odd: []int{17, 63}}
	var keys [2]string
	for i, h := range f.Hosts {
		isOdd := i == 1
		version, megabytes, program := "3.0.17-1~deb12u3", "1", "/bin/sleep 1000"
		if isOdd {
			version, megabytes, program = planted.OldVersion, "15", "/bin/false"
		}
		h.WriteFile(t, planted.ConfigFile, planted.Config(isOdd), 0o644)
		h.WriteFile(t, "/var/log/app.log", planted.Log(i, isOdd), 0o644)
		h.WriteFile(t, "/etc/systemd/system/app.service", "[Service]\nExecStart="+program+"\n", 0o644)
		h.WriteFile(t, "/tmp/deb/DEBIAN/control", "Package: openssl\nVersion: "+version+"\nArchitecture: all\nMaintainer: none\nDescription: empty\n", 0o644)
		keys[i] = h.Run(t, `{
			dpkg-deb --build /tmp/deb /tmp/openssl.deb; dpkg --install /tmp/openssl.deb
			mkdir /data; mount -t tmpfs -o size=16m data /data; head -c "$1"M /dev/zero >/data/fill
			systemctl daemon-reload; systemctl start app
			systemd-run --wait --unit=shop sh -c 'cat /var/log/app.log; sleep 0.2'; journalctl --sync
			} >/dev/null 2>&1
			cat /var/lib/fleetmcp/node/host_key.pub`, megabytes)
	}
	f.Hosts[1].Await(t, "systemctl is-failed app")
	var entries strings.Builder
	for host := 1; host <= planted.Hosts; host++ {
		i := 0
		if odd.IsOdd(host) {
			i = 1
		}
		entries.WriteString(planted.Alias(planted.Name(host), f.Hosts[i].Addr, keys[i]))
	}
	f.Gateway.Run(t, `printf %s "$1" >/etc/fleetmcp/hosts.toml`, entries.String())
	harness.Call[any](t, f.Admin, "reload_config", nil)
	harness.Eventually(t, "every link is up", func() bool {
		return testfleet.Run[merge.Answer](t, f.Admin, "get_system", `{"host":"web-*","sections":"hostname"}`).Counts.OK == planted.Hosts
	})

	questions := planted.Questions()
	journal := questions[len(questions)-1]
	journal.Tool, journal.Args = "list_logs", `{"since":"1h","unit":"shop","group_by":"pattern"}`
	for _, q := range append(questions, journal) {
		if q.Odd = odd.Odd; q.Tool == "list_filesystems" { // the hosts' other filesystems are this machine's, which may be full
			q.Args = strings.Replace(q.Args, ">90", ">90,type=tmpfs", 1)
		}
		result, err := f.Admin.Call(t.Context(), q.Tool, jsontext.Value(fmt.Sprint(`{"host":"web-*",`, q.Args[1:])), client.Budget(tool.DefaultBudget))
		harness.Must(t, err)
		q.Check(t, result.JSON)
		t.Logf("%s by %s: %d bytes", q.What, q.Tool, len(result.JSON))
	}
}
