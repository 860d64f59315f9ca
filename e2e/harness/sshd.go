//go:build linux

package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"fleetmcp/fleet/demo"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
)

// SSHD is Debian's OpenSSH server on loopback. Starting it needs root. It has a
// passwd file of its own, in which root and "peer", who has the ids of nobody,
// both have the shell /bin/sh and the same key.
type SSHD struct {
	// Login is that of "peer".
	inventory.Login
}

// StartSSHD returns a server that ends with the test.
func StartSSHD(t testing.TB) *SSHD {
	t.Helper()
	dir := TempDir(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	address, port, err := demo.Reserve()
	Must(t, err)
	t.Cleanup(func() { port.Close() })
	hostKey, err := sshauth.EnsureKey(in("host_key"))
	Must(t, err)
	_, err = sshauth.EnsureKey(in("id"))
	Must(t, err)
	for name, text := range map[string]string{
		"passwd": "root:*:0:0::/:/bin/sh\npeer:*:65534:65534::/:/bin/sh\nsshd:*:65533:65534::/run/sshd:/bin/false\n",
		"config": fmt.Sprintf("ListenAddress %s\nHostKey %s\nAuthorizedKeysFile %s\nStrictModes no\nUsePAM no\nPidFile none\n"+
			"MaxStartups 1000\nLogLevel ERROR\nSubsystem sftp internal-sftp\n", address, in("host_key"), in("id.pub")),
	} {
		Must(t, os.WriteFile(in(name), []byte(text), 0o644))
	}
	cmd := exec.Command("sh", "-ec", `mount --bind passwd /etc/passwd; mount -t tmpfs tmpfs /run; mkdir /run/sshd; exec /usr/sbin/sshd -D -e -f "$PWD/config"`)
	cmd.Dir, cmd.Stderr = dir, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGTERM}
	exited, err := demo.StartTied(cmd)
	Must(t, err)
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		<-exited
	})
	Eventually(t, "sshd listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return &SSHD{inventory.Login{Address: address, User: "peer", IdentityFile: in("id"), HostKeys: []string{sshauth.KeyLine(hostKey.PublicKey())}}}
}

// Dial logs in as "peer" or "root".
func (s *SSHD) Dial(t testing.TB, user string) *dial.Conn {
	t.Helper()
	target, err := dial.TargetOf(t.Context(), &s.Login)
	Must(t, err)
	target.User = user
	conn, err := target.Dial(t.Context())
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}
