package testhost

import (
	"context"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
)

// BridgeAddr is the address at which a LAN's hosts reach what Command starts.
const BridgeAddr = subnet + "1"

const subnet = "10.77.0."

// A LAN is a private network of hosts. Its methods are safe for concurrent use.
type LAN struct {
	base   string
	space  *workspace
	bridge netns
	booted atomic.Int32
}

// NewLAN makes an empty network that is removed, with its hosts, when t ends.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("test hosts need root: run sudo make test-hosts")
	}
	var lan LAN
	var err error
	lan.base, err = base()
	check(t, err)
	lan.space, err = newWorkspace()
	check(t, err)
	t.Cleanup(func() { check(t, lan.space.remove()) })
	lan.bridge, err = newNetns()
	check(t, err)
	t.Cleanup(func() { check(t, lan.bridge.Close()) })
	check(t, lan.bridge.ip(
		"link set lo up",
		"link add name br0 address 02:77:00:00:00:01 type bridge", // else it changes as hosts come and go
		"addr add "+BridgeAddr+"/24 dev br0",
		"link set br0 up"))
	return &lan
}

// Command returns a command that runs one of this machine's programs on the
// bridge, at BridgeAddr. The process that it starts is the program itself.
func (lan *LAN) Command(name string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + lan.bridge.path(), "--", name}, args...)...)
}

// Dial connects from the bridge to a numeric address, such as a host's or the bridge's own loopback.
func (lan *LAN) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = lan.bridge.do(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
