//go:build hosts

package hosts

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/testhost"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/tools/network"
)

func machineIP[T any](t *testing.T, h *testhost.Host, args string) (entries []T) {
	t.Helper()
	if err := json.Unmarshal([]byte(h.Run(t, "ip -j "+args)), &entries, json.MatchCaseInsensitiveNames(true)); err != nil {
		t.Fatal(err)
	}
	return entries
}

func testMachineNetwork(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.Run(t, `ip -batch - <<-END
		link add v.1 mtu 1400 type veth peer name v[2]
		link add idle type veth peer name off
		link set v.1 addrgenmode none up
		link set v[2] addrgenmode none up
		link set idle up
		addr add 10.78.0.1/24 dev v.1
		addr add 10.78.9.1 peer 10.78.9.2 dev v[2]
		addr add fd78::1/64 dev v.1 nodad
		route add 10.79.0.0/16 via 10.78.0.2 metric 5 proto static
		route add default via 10.78.0.2 table 700
		route add blackhole 10.80.0.0/16
		route add 10.81.0.0/16 nexthop via 10.78.0.2 nexthop via 10.78.0.3
		route add fd79::/48 via fd78::2
		neigh add 10.78.0.2 lladdr 02:00:00:00:00:02 dev v.1
		neigh add fd78::2 lladdr 02:00:00:00:00:03 dev v.1
	END
	printf 'nameserver 127.0.0.1\nsearch a.test\n' >/etc/resolv.conf`)
	h.Await(t, `ip link show v.1 | grep 'state UP' && ip link show 'v[2]' | grep 'state UP' && ip link show idle | grep LOWERLAYERDOWN`)
	got := testfleet.Run[network.Network](t, f.Admin, "get_network", `{}`)
	wantSame(t, "resolvers", &network.Resolvers{Nameservers: []string{"127.0.0.1"}, Search: []string{"a.test"}}, got.Resolvers)

	var theirs, ours strings.Builder
	for _, i := range machineIP[struct {
		IfName, Address, OperState string
		MTU                        int
		AddrInfo                   []struct {
			Local     string
			PrefixLen int
		}
	}](t, h, "addr") {
		var addresses []string
		for _, a := range i.AddrInfo {
			addresses = append(addresses, fmt.Sprint(a.Local, "/", a.PrefixLen))
		}
		state := cmp.Or(map[string]string{"DOWN": "down", "LOWERLAYERDOWN": "no-carrier"}[i.OperState], "up")
		fmt.Fprintln(&theirs, i.IfName, state, i.MTU, strings.TrimPrefix(i.Address, "00:00:00:00:00:00"), addresses)
	}
	for _, i := range got.Interfaces {
		fmt.Fprintln(&ours, i.Name, i.State, i.MTU, i.MAC, i.Addresses)
	}

	type hop struct{ Gateway, Dev string }
	for _, r := range machineIP[struct {
		Dst, Gateway, Dev, Table, Type, Protocol string
		Metric                                   int
		NextHops                                 []hop
	}](t, h, "route show table all") {
		if r.NextHops == nil {
			r.NextHops = []hop{{r.Gateway, r.Dev}}
		}
		if single, err := netip.ParseAddr(r.Dst); err == nil {
			r.Dst = netip.PrefixFrom(single, single.BitLen()).String()
		}
		for _, via := range r.NextHops {
			if r.Table != "local" {
				fmt.Fprintln(&theirs, strings.Replace(r.Dst, "default", "0.0.0.0/0", 1), via.Gateway, via.Dev, r.Metric, cmp.Or(r.Table, "0"), r.Type, cmp.Or(r.Protocol, "boot"))
			}
		}
	}
	for _, r := range got.Routes {
		fmt.Fprintln(&ours, r.Destination, r.Gateway, r.Interface, r.Metric, r.Table, r.Type, r.Protocol)
	}

	for _, n := range machineIP[struct{ Dst, Dev, LLAddr string }](t, h, "neigh show nud permanent") {
		fmt.Fprintln(&theirs, n.Dst, n.Dev, n.LLAddr)
	}
	for _, n := range got.Neighbours {
		if n.State == "permanent" { // the others age
			fmt.Fprintln(&ours, n.Address, n.Interface, n.MAC)
		}
	}
	machineAgree(t, "interfaces, routes and neighbours", theirs.String(), ours.String())
	wantSame(t, "a name with brackets", 1, len(testfleet.Run[network.Network](t, f.Admin, "get_network", `{"interface":"v[2]"}`).Interfaces))
}

func testMachineSockets(t *testing.T, f *testfleet.Fleet) {
	h := f.Hosts[0]
	h.WriteFile(t, "/srv/talk", `exec 3<>/dev/tcp/127.0.0.1/7001 4<>/dev/tcp/::1/7002 5<>/dev/udp/127.0.0.1/7003; printf 12345 >&3; exec "/srv/a b)" infinity`, 0o755)
	h.Run(t, `cp /bin/sleep '/srv/a b)'
		systemd-run -u listen --socket-property={ListenStream={127.0.0.1:7001,[::1]:7002,'/run/a b.sock'},ListenDatagram=127.0.0.1:7003} sleep infinity
		systemd-run -u talk --uid deploy bash /srv/talk`)
	h.Await(t, `pgrep -x 'a b\)' && [ "$(systemctl is-active listen.service)" = active ]`)
	const planted = `"where":"local_port<=7003,local_port>=7001"`
	var ours strings.Builder
	for _, args := range []string{planted, `"where":"remote_port=7001|7002|7003"`, `"port":22,"state":"listen"`} {
		for _, c := range testfleet.Run[network.Connections](t, f.Admin, "list_connections", `{"run_as":"root",`+args+`}`).Connections {
			state := map[string]string{"tcp listen": "LISTEN", "udp listen": "UNCONN"}[c.Protocol+" "+c.State]
			fmt.Fprintln(&ours, c.Protocol, cmp.Or(state, strings.ToUpper(c.State[:5])), c.ReceiveQueue, c.SendQueue, c.LocalAddress, c.LocalPort, c.RemoteAddress, c.RemotePort, c.PID)
		}
	}
	// Of the processes that hold a socket, ss names the one with the lowest PID last.
	machineAgree(t, "sockets", h.Run(t, `ss -Htuanp 'sport = :22 or ( sport >= :7001 and sport <= :7003 ) or ( dport >= :7001 and dport <= :7003 )' |
		sed -E 's/users:.*pid=([0-9]+).*/\1/; t a; s/$/ 0/; :a; s/\S+:\* / 0 /; s/:([0-9]+) / \1 /g; s/[][]//g'`), ours.String())

	talk := testfleet.Run[network.Connections](t, f.Admin, "list_connections", `{"run_as":"deploy","where":"user=deploy,process=a b)"}`)
	wantSame(t, "deploy's own", 3, talk.Total)
	if got := testfleet.Run[network.Connections](t, f.Admin, "list_connections", `{"port":22}`); got.Connections[0].PID != 0 || len(got.Notes) != 1 {
		t.Errorf("an unprivileged call must say that it cannot name root's process: %+v", got)
	}
	local := testfleet.Run[network.Connections](t, f.Admin, "list_connections", `{"protocol":"unix","state":"listen","where":"local_address=/run/a b.sock"}`)
	wantSame(t, "unix", 1, local.Total)
}

// The route leads through two more network namespaces, made inside the host.
func testMachineTrace(t *testing.T, f *testfleet.Fleet) {
	f.Hosts[0].Run(t, `ip netns add router; ip netns add far
		ip link add near type veth peer name in netns router
		inside() { nsenter --net=/run/netns/$1 bash -ec "$2"; }
		inside router 'ip link add out type veth peer name in netns far; sysctl -q net.ipv4.ip_forward=1 net.ipv4.icmp_ratelimit=0
			ip addr add 10.82.0.2/24 dev in; ip addr add 10.83.0.1/24 dev out; ip link set in up; ip link set out up'
		inside far 'ip addr add 10.83.0.2/24 dev in; ip link set in up; ip route add default via 10.83.0.1'
		ip addr add 10.82.0.1/24 dev near; ip link set near up; ip route add 10.83.0.0/16 via 10.82.0.2`)
	f.Hosts[0].Await(t, `busybox ping -c 1 -W 1 10.83.0.2`)
	for target, want := range map[string]string{"10.83.0.2": "true 10.82.0.2 10.83.0.2", "10.83.1.1": "false 10.82.0.2 network is unreachable"} {
		got := testfleet.Run[network.Probe](t, f.Admin, "probe_network", `{"kind":"trace","target":"`+target+`"}`)
		route := []string{fmt.Sprint(*got.Reached)}
		for _, hop := range got.Hops {
			route = append(route, strings.TrimSpace(hop.Address+" "+hop.Problem))
		}
		wantSame(t, target, want, strings.Join(route, " "))
	}
}
