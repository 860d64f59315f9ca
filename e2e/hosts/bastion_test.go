//go:build hosts

package hosts

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/tool"
)

// bastionNodePolicy trusts the gateway, and lets the admin call the node directly too.
const bastionNodePolicy = `[users.admin]
keys = [{{key "admin"}}]
grants = ["reads"]
[grants.reads]
hosts = "all"
tools = ["@read"]
`

// bastionFleet has a gateway on which an operator works, and a laptop on the bridge.
type bastionFleet struct {
	*testfleet.Fleet
	sshConfig string
}

// shutIn lets a host exchange packets with these addresses only.
func shutIn(t *testing.T, h *testhost.Host, peers ...string) {
	h.Run(t, `nft -f - <<<"$1"`, fmt.Sprintf(`table inet wall { chain in { type filter hook input priority 0; iif lo accept; ip saddr { %s } accept; meta l4proto tcp reject with tcp reset; drop; }; }`,
		strings.Join(peers, ", ")))
}

// describeSSHD lets the gateway log in to a host as "ops", and adds it to hosts.toml.
func (f *bastionFleet) describeSSHD(t *testing.T, table string, h *testhost.Host, more string) {
	key := h.Run(t, `useradd --create-home --groups sudo ops; echo ops:sesame | chpasswd; cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub`)
	f.Gateway.Run(t, `echo "$1" >>/etc/fleetmcp/hosts.toml`, fmt.Sprintf("[%s]\naddress=%q\nuser='ops'\npassword_file='word'\nhost_key=%q\n%s", table, h.Addr, key, more))
}

// operate runs fleetctl on the gateway's machine.
func (f *bastionFleet) operate(args ...string) *exec.Cmd {
	return f.Gateway.Command("fleetctl", append([]string{"--gateway=127.0.0.1:2200", "--identity=/root/admin", "--known-hosts=/etc/fleetmcp/gateway_known_hosts"}, args...)...)
}

// ssh runs OpenSSH's client on the laptop.
func (f *bastionFleet) ssh(args ...string) *exec.Cmd {
	return f.LAN.Command("ssh", append([]string{"-F", f.sshConfig}, args...)...)
}

// trust puts a node's key in the laptop's known_hosts.
func (f *bastionFleet) trust(t *testing.T, h *testhost.Host) {
	file, err := os.OpenFile(f.KnownHosts(), os.O_APPEND|os.O_WRONLY, 0)
	harness.Must(t, err)
	defer file.Close()
	fmt.Fprintln(file, h.Name, h.Run(t, "cat /var/lib/fleetmcp/node/host_key.pub"))
}

func bastionReads(t *testing.T, c *client.Client, host string) {
	t.Helper()
	harness.Eventually(t, host+" answers", func() bool {
		result, failure := harness.Try(t, c, "read_file", harness.Args{"host": host, "path": "/etc/hostname"})
		return failure == nil && strings.Contains(string(result.JSON), `"`+host+`\n"`)
	})
}

func TestBastions(t *testing.T) {
	t.Parallel()
	f := &bastionFleet{Fleet: testfleet.Start(t, 0, nil), sshConfig: filepath.Join(t.TempDir(), "config")}
	gateway := f.Gateway
	edge, middle, stock, deep, near, hidden := f.LAN.Boot(t, "edge"), f.LAN.Boot(t, "middle"), f.LAN.Boot(t, "stock"), f.LAN.Boot(t, "deep"), f.LAN.Boot(t, "near"), f.LAN.Boot(t, "hidden")
	shutIn(t, middle, edge.Addr, stock.Addr, deep.Addr)
	shutIn(t, stock, middle.Addr)
	shutIn(t, deep, middle.Addr)
	shutIn(t, near, gateway.Addr)

	key, err := os.ReadFile(f.Key(t, testfleet.AdminUser))
	harness.Must(t, err)
	gateway.WriteFile(t, "/root/admin", string(key), 0o600)
	gateway.WriteFile(t, "/root/node-policy.toml", harness.ExpandKeys(t, bastionNodePolicy, f.Key), 0o600)
	gateway.Install(t, harness.Program("fleetctl"), "/usr/bin/fleetctl")
	dist := "/root/dist/linux_" + gateway.Run(t, "dpkg --print-architecture")
	gateway.Run(t, `mkdir -p "$1"; echo sesame | install -o fleetmcp-gateway -m 600 /dev/stdin /etc/fleetmcp/word`, dist)
	gateway.Install(t, harness.Program("fleet-node"), dist+"/fleet-node")
	const behind = "via='sshd'\njump=['edge', 'middle']\nlabels={zone='inner'}"
	f.describeSSHD(t, "jumps.edge", edge, "")
	f.describeSSHD(t, "jumps.middle", middle, "")
	f.describeSSHD(t, "hosts.stock", stock, behind)
	f.describeSSHD(t, "hosts.deep", deep, behind)
	f.describeSSHD(t, "hosts.near", near, "via='sshd'")
	harness.Succeeds(t, f.operate("reload", "config"))
	harness.Must(t, os.WriteFile(f.sshConfig, fmt.Appendf(nil, "Host gateway\n HostName %s\n Port 2200\nHost *\n BatchMode yes\n IdentityFile %s\n UserKnownHostsFile %s\n",
		gateway.Addr, f.Key(t, testfleet.AdminUser), f.KnownHosts()), 0o600))
	install := func(args ...string) *exec.Cmd {
		return f.operate(append([]string{"install", "--from", "/root/dist"}, args...)...)
	}
	via := func(host string) string {
		return harness.Call[builtin.HostList](t, f.Admin, "list_hosts", harness.Args{"host": host}).Hosts[0].Via
	}

	var waiting sync.WaitGroup // it mostly waits, so it runs beside the others
	defer waiting.Wait()
	waiting.Go(func() { t.Run("a node behind NAT", func(t *testing.T) { f.behindNAT(t, edge, hidden) }) })

	t.Run("a service whose port is closed is undone", func(t *testing.T) {
		harness.Refuses(t, install("near", "--service"), "add --sudo")
		harness.Refuses(t, install("near", "--service", "--sudo", "--policy", "/etc/hostname"), "would not load")
		near.Run(t, "nft insert rule inet wall in tcp dport 2201 reject with tcp reset")
		harness.Refuses(t, install("near", "--service", "--sudo"), "the enrolment was undone")
		if said := harness.Succeeds(t, f.operate("invites")); strings.Contains(said, "near") {
			t.Errorf("a token is left:\n%s", said)
		}
		near.Run(t, "! systemctl is-active fleet-node && nft flush ruleset")
		shutIn(t, near, gateway.Addr)
		if bastionReads(t, f.Admin, "near"); via("near") != "sshd" {
			t.Errorf("near is reached by %s", via("near"))
		}
	})
	testfleet.InstallNode(t, deep)
	harness.Succeeds(t, install("near,deep", "--service", "--sudo", "--trust", "full", "--policy", "/root/node-policy.toml"))
	deep.Run(t, "test ! -e /usr/local/bin/fleet-node; test ! -e /etc/systemd/system/fleet-node.service") // its package's are used
	near.Run(t, `systemctl is-enabled fleet-node; id -nG fleetmcp | grep -q systemd-journal; ! ls -d /var/tmp/.fleet-node* && ! journalctl | grep -e fmcpjoin -e sesame`)

	t.Run("only the gateway is exposed", func(t *testing.T) {
		harness.Refuses(t, f.ssh("-p", "2201", "-s", near.Addr, "mcp"), "refused")
		if bastionReads(t, harness.Stdio(t, f.ssh("-s", "gateway", "mcp")), "near"); via("near") != "node" {
			t.Errorf("near is reached by %s", via("near"))
		}
		pid := near.MainPID(t, "fleet-node")
		if said := harness.Succeeds(t, install("near", "--service", "--sudo")); !strings.Contains(said, "unchanged") || near.MainPID(t, "fleet-node") != pid {
			t.Errorf("a second install says:\n%s", said)
		}
		near.Run(t, "cd /usr/local/bin; cp fleet-node old; echo >>old; mv old fleet-node")
		if harness.Succeeds(t, install("near", "--service", "--sudo")); near.MainPID(t, "fleet-node") == pid {
			t.Error("a new program was not started")
		}
	})

	t.Run("a chain of jump hosts", func(t *testing.T) {
		gateway.Run(t, `for address; do ! ssh-keyscan "$address" | grep . || exit 1; done`, middle.Addr, stock.Addr, deep.Addr)
		if said := harness.Succeeds(t, f.operate("exec", "-H", "stock", "--run-as", "ops", "--", "hostname")); !strings.Contains(said, "stock") {
			t.Errorf("without the agent: %s", said)
		}
		if said := harness.Succeeds(t, f.operate("can-i", "exec", "-H", "stock", "--run-as", "ops", "--", "touch", "/tmp/asked")); !strings.Contains(said, "yes") {
			t.Errorf("can-i says: %s", said)
		}
		stock.Run(t, "test ! -e /tmp/asked")
		harness.Succeeds(t, install("stock"))
		bastionReads(t, f.Admin, "stock")
		if bastionReads(t, f.Admin, "deep"); via("deep&zone=inner") != "node through edge, middle" {
			t.Errorf("deep is reached by %s", via("deep"))
		}
		edge.Await(t, `test $(ss -Htn state established sport = :22 | wc -l) = 1`)
		// One process of a session may end with the other, before its own signal.
		middle.Run(t, `pids=$(ss -Htnp state established sport = :22 | grep -o 'pid=[0-9]*' | cut -d= -f2); test -n "$pids"; kill $pids || true`)
		bastionReads(t, f.Admin, "stock")
		bastionReads(t, f.Admin, "deep")
	})

	t.Run("ssh -J", func(t *testing.T) {
		for _, h := range []*testhost.Host{near, deep} {
			f.trust(t, h)
			bastionReads(t, f.Admin, h.Name)
			bastionReads(t, harness.Stdio(t, f.ssh("-J", "gateway", "-s", h.Name, "mcp")), h.Name)
		}
		for _, elsewhere := range []string{"stock:22", near.Addr + ":22", edge.Addr + ":22"} {
			harness.Refuses(t, f.ssh("-W", elsewhere, "gateway"), "no node that you have a grant on")
		}
	})

	t.Run("removed, and installed again to dial out", func(t *testing.T) {
		near.Run(t, "echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops")
		harness.Succeeds(t, f.operate("remove", "near"))
		if bastionReads(t, f.Admin, "near"); via("near") != "sshd" {
			t.Errorf("near is reached by %s", via("near"))
		}
		harness.Succeeds(t, install("near", "--service", "--sudo", "--dial-out"))
		if bastionReads(t, f.Admin, "near"); via("near") != "tunnel" {
			t.Errorf("near is reached by %s", via("near"))
		}
	})
}

func (f *bastionFleet) behindNAT(t *testing.T, edge, hidden *testhost.Host) {
	edge.Run(t, `ip address add 192.168.77.1/24 dev eth0; sysctl -q net.ipv4.ip_forward=1 net.ipv4.conf.{all,eth0}.send_redirects=0
			nft 'table ip nat { chain out { type nat hook postrouting priority 100; ip saddr 192.168.77.0/24 masquerade; }; }'`)
	hidden.Run(t, "ip address flush dev eth0; ip address add 192.168.77.2/24 dev eth0; ip route add default via 192.168.77.1")
	testfleet.InstallNode(t, hidden)
	hidden.WriteFile(t, "/root/policy.toml", harness.ExpandKeys(t, bastionNodePolicy, f.Key), 0o600)
	hidden.Run(t, `fleet-node join --dial-out --trust full --policy /root/policy.toml - <<<"$1"`, harness.Succeeds(t, f.operate("invite", "hidden")))
	bastionReads(t, f.Admin, "hidden")
	f.Gateway.Run(t, `! ip route get 192.168.77.2 && ss -Htn state established sport = :2200 dst "$1" | grep .`, edge.Addr)
	f.trust(t, hidden)
	bastionReads(t, harness.Stdio(t, f.ssh("-J", "gateway", "-s", "hidden", "mcp")), "hidden")

	written := harness.Call[fileAnswer](t, f.Admin, "write_file", harness.Args{"host": "hidden", "path": "/etc/app.conf", "content": "new\n", "revert_after": "1h"})
	confirmation := harness.Args{"host": "hidden", "change_id": written.ChangeID}
	hidden.Run(t, `nft 'table inet t { chain out { type filter hook output priority 0; tcp dport 2200 tcp flags syn reject with tcp reset; }; }'`)
	if _, failure := harness.Try(t, f.Admin, "confirm_change", confirmation); failure == nil || failure.Status != tool.StatusUnreachable {
		t.Errorf("confirming while the host cannot dial out gives %v", failure)
	}
	hidden.Run(t, "nft flush ruleset")
	harness.Call[any](t, f.Admin, "confirm_change", confirmation)
}
