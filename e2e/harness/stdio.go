//go:build linux

package harness

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"fleetmcp/fleet/client"
)

// Stdio starts a program that serves MCP on its standard streams. It is hung up on, and waited for, when the test ends.
func Stdio(t testing.TB, cmd *exec.Cmd) *client.Client {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	Must(t, err)
	stdout, err := cmd.StdoutPipe()
	Must(t, err)
	cmd.Stderr = t.Output()
	Must(t, cmd.Start())
	t.Cleanup(func() {
		stdin.Close()
		_ = cmd.Wait() // a test may have killed it
	})
	return client.OverStream(struct {
		io.Reader
		io.WriteCloser
	}{stdout, stdin})
}

// LoneGateway sets up a gateway with this policy and hosts.toml, and returns its configuration folder.
func LoneGateway(t testing.TB, policy, hosts string) string {
	t.Helper()
	dir := TempDir(t)
	init := exec.Command(Program("fleet-gateway"), "init", "--config-dir", dir, "--key", filepath.Join(dir, "id.pub"))
	Succeeds(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(dir, "id")))
	Succeeds(t, init)
	Must(t, os.WriteFile(filepath.Join(dir, "policy.toml"), []byte(policy), 0o600))
	Must(t, os.WriteFile(filepath.Join(dir, "hosts.toml"), []byte(hosts), 0o600))
	return dir
}
