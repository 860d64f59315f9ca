//go:build hosts

package hosts

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/membership"
	"fleetmcp/inventory"
)

// memberRow returns what list_hosts says of a host, which is nothing if the caller cannot see it.
func memberRow(t *testing.T, c *client.Client, h *testhost.Host) builtin.Host {
	t.Helper()
	for _, row := range harness.Call[builtin.HostList](t, c, "list_hosts", harness.Args{"host": "all"}).Hosts {
		if row.Name == h.Name {
			return row
		}
	}
	return builtin.Host{}
}

// memberBecomes only watches, since a call would have the gateway dial.
func memberBecomes(t *testing.T, c *client.Client, h *testhost.Host, state builtin.State) {
	t.Helper()
	harness.Eventually(t, h.Name+" is "+string(state), func() bool { return memberRow(t, c, h).State == state })
}

func memberHostname(h *testhost.Host) harness.Args {
	return harness.Args{"host": h.Name, "path": "/etc/hostname"}
}

// memberAnswers checks that a call to a host is answered by that very machine.
func memberAnswers(t *testing.T, c *client.Client, h *testhost.Host) {
	t.Helper()
	type file struct {
		Content string `json:"content"`
	}
	if got := harness.Call[file](t, c, "read_file", memberHostname(h)).Content; got != h.Name+"\n" {
		t.Fatalf("a call to %s was answered by %q", h.Name, got)
	}
}

func memberMoves(t *testing.T, h *testhost.Host, to string) {
	t.Helper()
	h.Run(t, `ip addr flush dev eth0; ip addr add "$1/24" dev eth0`, to)
	h.Addr = to
}

// The other faults happen while one host sits out its minute of partition.
func TestMembershipFollowsEachHost(t *testing.T) {
	t.Parallel()
	f := testfleet.StartPolicy(t, 3, "[users.dba]\nkeys = [{{key \"dba\"}}]\ngrants = ['db']\n[grants.db]\nhosts = 'role=db'\ntools = ['@read']\n")
	apart, db, other := f.Hosts[0], f.Hosts[1], f.Hosts[2]
	for _, h := range f.Hosts {
		memberAnswers(t, f.Admin, h)
	}
	heal, minute := apart.Drop(t, ""), time.After(time.Minute)

	t.Run("a stopped node has left, and a host without power is down", func(t *testing.T) {
		restore := db.CutPower(t)
		other.Run(t, "systemctl stop fleet-node")
		memberBecomes(t, f.Admin, other, builtin.Left)
		memberBecomes(t, f.Admin, db, builtin.Down)
		harness.Fails(t, f.Admin, "unreachable", "read_file", memberHostname(db))
		if row := memberRow(t, f.Admin, other); row.State != builtin.Left {
			t.Errorf("the goodbye was forgotten: %+v", row)
		}
		restore()
		other.Run(t, "systemctl start fleet-node")
		memberBecomes(t, f.Admin, db, builtin.Up)
		memberBecomes(t, f.Admin, other, builtin.Up)
	})

	t.Run("a running host that gets another address is followed", func(t *testing.T) {
		memberMoves(t, other, "10.77.0.200")
		harness.Eventually(t, "the new address is known", func() bool {
			return memberRow(t, f.Admin, other).Address == net.JoinHostPort(other.Addr, inventory.NodePort)
		})
		memberAnswers(t, f.Admin, other)
	})

	t.Run("an impostor with the gossip key gets nothing", func(t *testing.T) { memberImpostor(t, f, db, other) })

	if row := memberRow(t, f.Admin, apart); row.State != builtin.Down || row.LastSeen.IsZero() {
		t.Errorf("behind a partition: %+v", row)
	}
	<-minute
	heal()
	memberBecomes(t, f.Admin, apart, builtin.Up)
	memberAnswers(t, f.Admin, apart)
	// Only gossip can tell of a new address, so this shows that it has healed too.
	memberMoves(t, apart, "10.77.0.201")
	apart.Run(t, "systemctl restart fleet-node")
	f.AwaitNode(t, apart)
}

// memberImpostor has an enrolled node take its victim's name, labels and address, and then announce its death.
func memberImpostor(t *testing.T, f *testfleet.Fleet, victim, impostor *testhost.Host) {
	harness.Succeeds(t, f.Fleetctl(testfleet.AdminUser, "label", victim.Name, "role=db"))
	dba := f.As(t, "dba")
	triedAt := func(h *testhost.Host) {
		t.Helper()
		harness.Eventually(t, "the gateway refuses the key at "+h.Addr, func() bool {
			for problem := range strings.SplitSeq(memberRow(t, dba, victim).Problem, "; ") {
				if strings.Contains(problem, h.Addr) && strings.Contains(problem, "has changed") {
					return true
				}
			}
			return false
		})
		harness.Fails(t, dba, "host_key_mismatch", "read_file", memberHostname(victim))
	}
	victim.Run(t, "systemctl kill --signal KILL fleet-node; systemctl stop fleet-node")
	impostor.Run(t, `sed -i -E "s/\"name\": ?\"$1\"/\"name\":\"$2\",\"labels\":{\"role\":[\"db\"]}/" /var/lib/fleetmcp/node/enrolment.json
		systemctl restart fleet-node`, impostor.Name, victim.Name)
	triedAt(impostor)
	memberBecomes(t, f.Admin, impostor, builtin.Up)
	harness.Fails(t, dba, "unknown_host", "read_file", memberHostname(impostor))

	const lend = `ip addr "$1" "$2/24" dev eth0`
	victim.Run(t, lend, "del", victim.Addr)
	impostor.Run(t, lend, "add", victim.Addr)
	f.Gateway.Run(t, "ip neigh flush all")
	triedAt(victim)
	impostor.Run(t, lend, "del", victim.Addr)
	victim.Run(t, lend, "add", victim.Addr)
	f.Gateway.Run(t, "ip neigh flush all")

	// With its gossip port closed, all that is said of the victim is the impostor's goodbye.
	victim.Drop(t, "meta l4proto { tcp, udp } th dport "+membership.Port)
	victim.Run(t, "systemctl start fleet-node")
	memberBecomes(t, dba, victim, builtin.Up)
	impostor.Run(t, "systemctl stop fleet-node")
	for range 25 {
		memberAnswers(t, dba, victim)
		if row := memberRow(t, dba, victim); row.State == builtin.Left || row.State == builtin.Down {
			t.Fatalf("a rumour outranks a live link: %+v", row)
		}
		time.Sleep(200 * time.Millisecond)
	}
	if log := impostor.ReadFile(t, "/var/lib/fleetmcp/node/audit/audit.log"); strings.Contains(log, `"dba"`) {
		t.Errorf("the impostor got a call:\n%s", log)
	}
}

func TestMembershipOutlivesItsGateways(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t, 2, nil)
	first, second := f.Gateway, f.LAN.Boot(t, "second")
	allAnswer := func(gateway *testhost.Host) {
		t.Helper()
		f.Gateway = gateway
		gateway.Await(t, "systemctl is-active fleet-gateway")
		c := f.As(t, testfleet.AdminUser)
		for _, h := range f.Hosts {
			memberBecomes(t, c, h, builtin.Up)
			memberAnswers(t, c, h)
		}
	}

	testfleet.InstallGateway(t, second)
	second.WriteFile(t, "/root/ca_key", first.ReadFile(t, "/var/lib/fleetmcp/gateway/ca_key"), 0o600)
	known := second.Run(t, `cd /etc/fleetmcp
		fleet-gateway init --gateways "$1,$2" --ca /root/ca_key >&2
		echo "$3" >policy.toml
		systemctl enable --now fleet-gateway
		cat gateway_known_hosts`, first.Addr, second.Addr, first.ReadFile(t, "/etc/fleetmcp/policy.toml"))
	harness.Must(t, os.WriteFile(f.KnownHosts(), []byte(first.ReadFile(t, "/etc/fleetmcp/gateway_known_hosts")+known+"\n"), 0o600))
	first.Run(t, `sed -i "s/^gateways = .*/gateways = ['$1', '$2']/" /etc/fleetmcp/gateway.toml; systemctl reload fleet-gateway`, first.Addr, second.Addr)
	allAnswer(second)

	t.Log("one of two gateways is lost")
	restores := []func(){first.CutPower(t)}
	allAnswer(second)
	moved := f.Hosts[0]
	moved.Await(t, `grep -qF "$1" /var/lib/fleetmcp/node/enrolment.json`, second.Addr)
	moved.Run(t, "systemctl stop fleet-node")
	memberMoves(t, moved, "10.77.0.200")
	moved.Run(t, "systemctl start fleet-node")
	f.Admin = f.As(t, testfleet.AdminUser)
	f.AwaitNode(t, moved)

	t.Log("everything restarts, with the gossip port closed, and one gateway has an old address of a host")
	for _, h := range []*testhost.Host{second, f.Hosts[0], f.Hosts[1]} {
		h.Drop(t, "meta l4proto { tcp, udp } th dport "+membership.Port)
		restores = append(restores, h.CutPower(t))
	}
	for _, restore := range restores {
		restore()
	}
	second.Run(t, "nft list table inet lost") // the rules have outlasted the boot
	allAnswer(first)
	allAnswer(second)
}
