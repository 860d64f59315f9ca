package membership

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"
	"time"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// run returns the function that stops the member.
func run(t *testing.T, config Config, seeds ...string) func() {
	t.Helper()
	config.Seeds = func() []string { return seeds }
	m, err := New(config, [][]byte{bytes.Repeat([]byte{1}, 32)})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

func TestGatewayHearsEachArrivalAndGoodbye(t *testing.T) {
	gateway, heard := freeAddress(t), make(chan Rumour, 100)
	run(t, Config{Listen: gateway, Hear: func(r Rumour) { heard <- r }})
	await := func(want Rumour) {
		t.Helper()
		for late := time.After(time.Minute); ; {
			select {
			case r := <-heard:
				if r == want {
					return
				} else if !r.Alive && !r.Left {
					t.Fatalf("a goodbye is taken for a crash: %+v", r)
				}
			case <-late:
				t.Fatalf("nothing is heard of %+v", want)
			}
		}
	}
	for range 3 {
		stop := run(t, Config{Name: "web-1", Listen: freeAddress(t), SSHPort: 22}, gateway)
		await(Rumour{Name: "web-1", Alive: true, Address: "127.0.0.1:22"})
		stop()
		await(Rumour{Name: "web-1", Left: true, Address: "127.0.0.1:22"})
	}
}

func TestAMemberWithoutSeedsAnnouncesTheAddressThatLeadsToItsNeighbour(t *testing.T) {
	m := Member{config: Config{Seeds: func() []string { return nil }, Neighbour: func() string { return "127.0.0.1:2201" }}}
	if address, err := m.ownAddress(&net.UDPAddr{}); err != nil || !address.IsLoopback() {
		t.Errorf("got %s, %v", address, err)
	}
}
