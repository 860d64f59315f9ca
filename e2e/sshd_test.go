package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

func TestTheGatewaysOwnMachine(t *testing.T) {
	t.Parallel()
	const policy = `[users.me]
		grants = ["everything", "as-daemon"]
		[grants.as-daemon]
		hosts = "all"
		tools = ["run_command"]
		commands = [["**"]]
		run_as = ["daemon", "root"]` + harness.Everything
	// Started by root, the gateway's state may belong to another account.
	start := func(t *testing.T, owner string, as *syscall.Credential) (c *client.Client, caKey string) {
		dir := harness.LoneGateway(t, policy, "[hosts.self]\nvia = 'local'\n")
		if os.Geteuid() == 0 {
			harness.Succeeds(t, exec.Command("chown", "-R", owner, dir))
		}
		cmd := exec.Command(harness.Program("fleet-gateway"), "stdio", "--config-dir", dir)
		cmd.Env, cmd.SysProcAttr = append(os.Environ(), "HOST_PASSWORD=hunter2"), &syscall.SysProcAttr{Credential: as}
		return harness.Stdio(t, cmd), filepath.Join(dir, "state", "gateway", "ca_key")
	}

	var unprivileged *syscall.Credential
	if os.Geteuid() == 0 {
		unprivileged = &syscall.Credential{Uid: 65534, Gid: 65534}
	}
	c, _ := start(t, "65534", unprivileged)
	harness.Fails(t, c, "local_needs_root", "read_file", harness.Args{"host": "self", "path": "/etc/os-release"})
	if os.Geteuid() != 0 {
		t.Skip("the rest needs a gateway that runs as root")
	}

	c, caKey := start(t, "daemon", nil)
	run := func(runAs string, argv ...string) command.Result {
		return harness.Call[command.Result](t, c, "run_command", harness.Args{"host": "self", "argv": argv, "run_as": runAs})
	}
	if got := run("", "id", "-u").Stdout; got == "0\n" || got == "" {
		t.Errorf("a call that names no account runs as %q", got)
	}
	if got := run("", "cat", caKey); !strings.Contains(got.Stderr, "Permission denied") {
		t.Errorf("reading the CA's key gives %+v", got)
	}
	if got := run("root", "sh", "-c", `read -r _ _ _ agent _ </proc/$PPID/stat; cat /proc/$agent/environ`).Stdout; !strings.Contains(got, "PATH=") || strings.Contains(got, "HOST_PASSWORD") {
		t.Errorf("the agent's environment is %q", got)
	}
	harness.Fails(t, c, "account_unavailable", "run_command", harness.Args{"host": "self", "argv": []string{"cat", caKey}, "run_as": "daemon"})
	if _, failure := harness.Try(t, c, "read_file", harness.Args{"host": "self", "path": filepath.Join(caKey, "../../../id.pub")}); failure == nil || failure.Status != tool.StatusDenied {
		t.Errorf("reading in the gateway's folder gives %v", failure)
	}
}
