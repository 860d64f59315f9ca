//go:build linux

package testfleet

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/ssh"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

// Address returns the address of the gateway's SSH server, on the LAN.
func (f *Fleet) Address() string { return net.JoinHostPort(f.Gateway.Addr, inventory.GatewayPort) }

// KnownHosts returns the file that has the gateway's host key.
func (f *Fleet) KnownHosts() string { return filepath.Join(f.home, "known_hosts") }

func (f *Fleet) keyFile(user string) string { return filepath.Join(f.home, user+".key") }

// Key returns the file of a user's private key, which it makes if need be.
func (f *Fleet) Key(t testing.TB, user string) string {
	t.Helper()
	_, err := sshauth.EnsureKey(f.keyFile(user))
	harness.Must(t, err)
	return f.keyFile(user)
}

// Login opens an SSH connection to the gateway as a user of the policy.
func (f *Fleet) Login(t testing.TB, user string) *dial.Conn {
	t.Helper()
	key, err := sshauth.LoadKey(f.keyFile(user))
	harness.Must(t, err)
	transport, err := f.LAN.Dial(t.Context(), "tcp", f.Address())
	harness.Must(t, err)
	target := dial.Target{Address: f.Address(), User: user, Signers: []ssh.Signer{key}, HostKeys: dial.HostKeys{KnownHosts: []string{f.KnownHosts()}}}
	conn, err := target.Over(t.Context(), transport)
	harness.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// As opens MCP over SSH to the gateway as a user of the policy.
func (f *Fleet) As(t testing.TB, user string) *client.Client {
	t.Helper()
	c, err := client.OverSSH(t.Context(), f.Login(t, user))
	harness.Must(t, err)
	return c
}

// Fleetctl returns a command of fleetctl as a user of the policy. It runs on the LAN, and sees this machine's files.
func (f *Fleet) Fleetctl(user string, args ...string) *exec.Cmd {
	cmd := f.LAN.Command(harness.Program("fleetctl"), args...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + f.home,
		"FLEET_GATEWAY=" + f.Address(), "FLEET_IDENTITY=" + f.keyFile(user), "FLEET_KNOWN_HOSTS=" + f.KnownHosts(),
	}
	return cmd
}
