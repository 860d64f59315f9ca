package network

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"fleetmcp/tools/tool/tooltest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestInterfacesAgreeWithTheStandardLibrary(t *testing.T) {
	call := tooltest.NewCall(t)
	got := tooltest.Run[Network](t, call, getNetwork, `{"interface":"lo"}`)
	lo := must(net.InterfaceByName("lo"))
	var addresses []string
	for _, a := range must(lo.Addrs()) {
		addresses = append(addresses, a.String())
	}
	if i := got.Interfaces; len(i) != 1 || i[0].State != "up" || int(i[0].MTU) != lo.MTU || !slices.Equal(i[0].Addresses, addresses) || i[0].Sent == nil {
		t.Errorf("%+v, want the addresses %v", i, addresses)
	}
	if got := tooltest.Run[Network](t, call, getNetwork, `{"sections":"routes"}`); got.Interfaces != nil || got.Resolvers != nil || got.Routes == nil {
		t.Errorf("%+v", got)
	}
	tooltest.Fail(t, call, getNetwork, `{"interface":"no-such-one"}`, "interface_not_found")
}

func TestSectionsAreBounded(t *testing.T) {
	var n Network
	for range maxEntries + 3 {
		add(&n, "routes", &n.Routes, Route{})
	}
	if len(n.Routes) != maxEntries || n.LeftOut["routes"] != 3 {
		t.Errorf("%d routes, %v left out", len(n.Routes), n.LeftOut)
	}
}

func TestResolvers(t *testing.T) {
	const text = "# made by hand\nnameserver 127.0.0.53 ; the stub\n\ndomain old.test\nsearch a.test\tb.test\noptions ndots:2\noptions edns0\n"
	stub, upstream := filepath.Join(t.TempDir(), "stub"), filepath.Join(t.TempDir(), "upstream")
	want := &Resolvers{[]string{"127.0.0.53"}, []string{"192.0.2.53"}, []string{"a.test", "b.test"}, []string{"ndots:2", "edns0"}}
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		must(0, os.WriteFile(stub, []byte(saved), 0o600))
		must(0, os.WriteFile(upstream, []byte("nameserver 192.0.2.53"), 0o600))
		if got := must(readResolvers(stub, upstream)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v", saved, got)
		}
	}
}

func TestSocketsHaveTheirProcess(t *testing.T) {
	list := func(args string, values ...any) Connections {
		return tooltest.Run[Connections](t, tooltest.NewCall(t), listConnections, fmt.Sprintf(args, values...))
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	client := must(net.Dial("tcp", listener.Addr().String()))
	defer client.Close()
	server := must(listener.Accept())
	defer server.Close()
	must(client.Write([]byte("12345")))
	must(server.Read(make([]byte, 1)))
	port, me := uint16(listener.Addr().(*net.TCPAddr).Port), os.Getpid()

	got := list(`{"port":%d,"where":"pid=%d,state=listen|established"}`, port, me)
	if got.Total != 3 || got.CountsByState["established"] != 2 || got.Connections[0].State != "listen" {
		t.Fatalf("%+v", got)
	}
	for _, c := range got.Connections[1:] {
		if unread := map[bool]uint32{true: 4}[c.LocalPort == port]; c.ReceiveQueue != unread || c.RemoteAddress != "127.0.0.1" || c.Process == "" || c.User == "" {
			t.Errorf("%+v", c)
		}
	}
	// Here the owner does not select, so it is found for the page alone.
	if got := list(`{"port":%d,"state":"listen","protocol":"tcp","where":"local_address=127.0.0.1"}`, port); got.Total != 1 || got.Connections[0].PID != me {
		t.Errorf("%+v", got)
	}

	datagrams := must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer datagrams.Close()
	if got := list(`{"port":%d,"protocol":"udp","state":"listen","where":"pid=%d"}`, datagrams.LocalAddr().(*net.UDPAddr).Port, me); got.Total != 1 {
		t.Errorf("%+v", got)
	}
	name := fmt.Sprintf("@fleetmcp test %d", me)
	local := must(net.Listen("unix", name))
	defer local.Close()
	if got := list(`{"protocol":"unix","state":"listen","where":"pid=%d"}`, me); got.Total != 1 || got.Connections[0].LocalAddress != name {
		t.Errorf("%+v", got)
	}
}

func TestTraceReachesLoopback(t *testing.T) {
	// A socket that is connected elsewhere holds the port, and leaves probes to be answered as closed.
	held := must(net.Dial("udp", "127.0.0.1:9"))
	defer held.Close()
	target := held.LocalAddr().String()
	got := tooltest.Run[Probe](t, callTo(t, target), probeNetwork, probeOf("trace", target))
	if !*got.Reached || len(got.Hops) != 1 || got.Hops[0].Address != "127.0.0.1" {
		t.Errorf("%+v", got)
	}
}
