//go:build linux

// Package testfleet puts the real gateway and nodes on test hosts as an operator would:
// under the shipped unit files, enrolled with "fleetctl invite" and "fleet-node join".
//
//	f := testfleet.Start(t, 2, nil)
//	testfleet.Run[any](t, f.Admin, "manage_service", `{"host":"host-2","unit":"cron","action":"restart"}`)
//
// The package that uses it must run its tests through harness.Main.
package testfleet

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/fleet/client"
)

// AdminUser is in every policy. It may do everything: reads run as the nodes'
// unprivileged account and all else as root, unless run_as names another account.
const AdminUser = "admin"

const adminPolicy = `
[users.admin]
keys = [{{key "admin"}}]
admin = true
grants = ["admin-reads", "everything"]

[grants.admin-reads]
hosts = "all"
tools = ["@read"]
` + harness.Everything + `run_as = ["root", "*"]
`

// A Fleet is a gateway and its nodes, each on a host of its own. It ends with its test.
type Fleet struct {
	LAN     *testhost.LAN
	Gateway *testhost.Host
	// Hosts are host-1, the gateway's default_host, and so on. Each trusts the
	// gateway fully, and has an ordinary account called deploy.
	Hosts []*testhost.Host
	// Admin is connected to the gateway as AdminUser.
	Admin *client.Client

	// home holds the users' keys and known_hosts.
	home string
}

// Grants has, for each user, the settings of that user's one grant on all hosts.
type Grants map[string]string

// Start returns a fleet in which every node answers.
func Start(t testing.TB, hosts int, grants Grants) *Fleet {
	t.Helper()
	var policy strings.Builder
	for _, user := range slices.Sorted(maps.Keys(grants)) {
		fmt.Fprintf(&policy, "[users.%[1]s]\nkeys = [{{key %[1]q}}]\ngrants = [%[1]q]\n[grants.%[1]s]\nhosts = 'all'\n%s\n", user, grants[user])
	}
	return StartPolicy(t, hosts, policy.String())
}

// StartPolicy is Start with the text of the gateway's policy, to which AdminUser
// is added. In it, {{key "bob"}} is the public key of bob.
func StartPolicy(t testing.TB, hosts int, policy string) *Fleet {
	t.Helper()
	f := &Fleet{LAN: testhost.NewLAN(t), home: t.TempDir()}
	f.Gateway = f.LAN.Boot(t, "gateway")
	InstallGateway(t, f.Gateway)
	f.Gateway.WriteFile(t, "/root/policy.toml", harness.ExpandKeys(t, policy+adminPolicy, f.Key), 0o600)
	knownHosts := f.Gateway.Run(t, `cd /etc/fleetmcp
		fleet-gateway init --gateways "$1" >&2
		cat /root/policy.toml >policy.toml
		sed -i '1i default_host = "host-1"' gateway.toml
		systemctl enable --now fleet-gateway
		cat gateway_known_hosts`, f.Gateway.Addr)
	harness.Must(t, os.WriteFile(f.KnownHosts(), []byte(knownHosts+"\n"), 0o600))
	f.Admin = f.As(t, AdminUser)

	for i := range hosts {
		h := f.LAN.Boot(t, fmt.Sprint("host-", i+1))
		h.Run(t, "useradd --create-home --shell /bin/bash deploy")
		InstallNode(t, h)
		token := harness.Succeeds(t, f.Fleetctl(AdminUser, "invite", h.Name))
		h.Run(t, `fleet-node join --trust full - <<<"$1"`, token)
		f.Hosts = append(f.Hosts, h)
	}
	for _, h := range f.Hosts {
		f.AwaitNode(t, h)
	}
	return f
}

// InstallGateway gives a host what the gateway's package does: the program, its account and its unit.
func InstallGateway(t testing.TB, h *testhost.Host) {
	t.Helper()
	install(t, h, "fleet-gateway")
	h.Run(t, "useradd --system fleetmcp-gateway; mkdir -p /etc/fleetmcp")
}

// InstallNode gives a host what the node's package does: the program, the unprivileged account and its unit.
func InstallNode(t testing.TB, h *testhost.Host) {
	t.Helper()
	install(t, h, "fleet-node")
	h.Run(t, "useradd --system --groups systemd-journal fleetmcp")
}

func install(t testing.TB, h *testhost.Host, daemon string) {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	unit, err := os.ReadFile(filepath.Join(filepath.Dir(source), "../../../cmd", daemon, daemon+".service"))
	harness.Must(t, err)
	h.WriteFile(t, "/usr/lib/systemd/system/"+daemon+".service", string(unit), 0o644)
	h.Install(t, harness.Program(daemon), "/usr/bin/"+daemon)
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := h.Try(`journalctl --quiet --output=cat --lines=15 --unit="$1"`, daemon) // the host may be off
			t.Logf("%s on %s:\n%s", daemon, h.Name, log)
		}
	})
}

// AwaitNode waits until a host's node answers through the gateway.
func (f *Fleet) AwaitNode(t testing.TB, h *testhost.Host) {
	t.Helper()
	harness.Eventually(t, h.Name+" answers", func() bool {
		_, err := harness.Try(t, f.Admin, "read_file", harness.Args{"host": h.Name, "path": "/etc/hostname"})
		return err == nil
	})
}

// Reboot reboots a node's host, and waits until it answers again.
func (f *Fleet) Reboot(t testing.TB, h *testhost.Host) {
	t.Helper()
	h.Reboot(t)
	f.AwaitNode(t, h)
}
