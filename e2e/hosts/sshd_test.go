//go:build hosts

package hosts

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/testhost"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

const sshdPolicy = `
[users.me]
grants = ["reads", "everything"]
[users.narrow]
grants = ["ls"]
[users.unnamed]
grants = ["no-account"]

[grants.reads]
hosts = "all"
tools = ["@read"]
[grants.ls]
hosts = "all"
tools = ["run_command", "execute_shell"]
run_as = ["deploy"]
commands = [["ls", "*"], ["printenv", "**"]]
reveal_secrets = true
[grants.no-account]
hosts = "all"
tools = ["run_command"]
commands = [["**"]]
` + harness.Everything + `run_as = ["deploy", "root", "*"]`

// sshdAccounts makes an account for each way to log in. $1 is a key, $2 an authority, and $3 the key in the agent.
const sshdAccounts = `for name in deploy certified worded agented; do useradd --create-home --shell /bin/bash $name; done
echo 'worded:open sesame' | chpasswd
authorise() { install -d -o $1 $(eval echo ~$1)/.ssh; echo "$2" >$(eval echo ~$1)/.ssh/authorized_keys; }
authorise deploy "$1"; authorise root "$1"; authorise certified "cert-authority $2"; authorise agented "$3"
sed -i '1i echo Welcome; echo Beware >&2; export LEAK=1' ~deploy/.bashrc`

// A stockHost runs only OpenSSH, and no daemon of ours runs anywhere.
type stockHost struct {
	*testhost.Host
	lan *testhost.LAN
	dir string
	env []string
}

func bootStockHost(t *testing.T) *stockHost {
	lan, keys := testhost.NewLAN(t), t.TempDir()
	h := &stockHost{Host: lan.Boot(t, "stock"), lan: lan, env: append(os.Environ(), "SSH_AUTH_SOCK="+keys+"/socket", "WORD=open sesame")}
	agent := exec.CommandContext(t.Context(), "ssh-agent", "-D", "-a", keys+"/socket")
	harness.Must(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() })
	prepare := exec.Command("sh", "-ec", `for name in key ca certified agented; do ssh-keygen -q -t ed25519 -N '' -f $name; done
		ssh-keygen -q -s ca -I test -n certified certified.pub
		echo 'open sesame' >word; echo guess >wrong
		until ssh-add -q agented; do sleep 0.1; done; cat key.pub ca.pub agented.pub`)
	prepare.Dir, prepare.Env = keys, h.env
	public := strings.Split(harness.Succeeds(t, prepare), "\n")
	h.Run(t, sshdAccounts, public[:3]...)
	hostKey := h.Await(t, "ssh-keyscan 127.0.0.1 >&2; cut -d' ' -f1,2 /etc/ssh/ssh_host_ed25519_key.pub")
	harness.Must(t, os.WriteFile(keys+"/known_hosts", []byte(h.Addr+" "+hostKey+"\n"), 0o600))

	var hosts strings.Builder
	for name, login := range map[string]string{
		"key":         "user='deploy'; identity_file='@/key'; known_hosts='@/known_hosts'",
		"root":        "user='root'; identity_file='@/key'; host_key='" + hostKey + "'",
		"certificate": "user='certified'; identity_file='@/certified'; certificate_file='@/certified-cert.pub'; known_hosts='@/known_hosts'",
		"file":        "user='worded'; password_file='@/word'; known_hosts='@/known_hosts'",
		"variable":    "user='worded'; password_env='WORD'; known_hosts='@/known_hosts'; node_path='~/odd place/agent'",
		"agent":       "user='agented'; known_hosts='@/known_hosts'",
		"guess":       "user='worded'; password_file='@/wrong'; known_hosts='@/known_hosts'",
		"impostor":    "user='worded'; password_file='@/word'; host_key='" + public[0] + "'",
		"stranger":    "user='worded'; password_file='@/word'",
	} {
		fmt.Fprintf(&hosts, "[hosts.%s]\nvia='sshd'\naddress=%q\n%s\n", name, h.Addr, strings.NewReplacer("; ", "\n", "'@", "'"+keys).Replace(login))
	}
	h.dir = harness.LoneGateway(t, sshdPolicy, hosts.String())
	return h
}

func (h *stockHost) command(program string, args ...string) *exec.Cmd {
	cmd := h.lan.Command(harness.Program(program), append(args, "--config-dir", h.dir)...)
	cmd.Env = h.env
	return cmd
}

func (h *stockHost) as(t *testing.T, user string) *client.Client {
	return harness.Stdio(t, h.command("fleet-gateway", "stdio", "--user", user))
}

func TestStockSSHD(t *testing.T) {
	t.Parallel()
	h := bootStockHost(t)
	c := h.as(t, "me")
	logins := map[string]string{"key": "deploy", "root": "root", "certificate": "certified", "file": "worded", "variable": "worded", "agent": "agented"}
	whoRuns := func(host, runAs string) string {
		return strings.TrimSpace(harness.Call[command.Result](t, c, "run_command", harness.Args{"host": host, "run_as": runAs, "argv": []string{"id", "-un"}}).Stdout)
	}
	hostname := func(host string) harness.Args { return harness.Args{"host": host, "path": "/etc/hostname"} }

	for host, account := range logins {
		if got := whoRuns(host, account); got != account {
			t.Errorf("on %s a command runs as %q", host, got)
		}
	}
	harness.Fails(t, c, "login_refused", "read_file", hostname("guess"))
	harness.Fails(t, c, "host_key_mismatch", "read_file", hostname("impostor"))
	harness.Fails(t, c, "host_key_mismatch", "read_file", hostname("stranger"))
	if failure := harness.Fails(t, c, "agent_missing", "read_file", hostname("key")); !strings.Contains(failure.Message, "fleetctl install") {
		t.Errorf("another tool says %q", failure.Message)
	}
	if tries := h.Await(t, "journalctl -u ssh | grep -c 'Failed password'"); tries != "1" {
		t.Errorf("a wrong password was tried %s times", tries)
	}
	t.Run("results", func(t *testing.T) { sshdResults(t, c) })
	t.Run("grants", func(t *testing.T) { sshdGrants(t, h, c) })
	t.Run("endings", func(t *testing.T) { sshdEndings(t, h, c) })
	for _, shell := range []string{"busybox", "bash"} {
		t.Run("sh is "+shell, func(t *testing.T) {
			h.Run(t, `ln -sf "$1" /bin/sh`, shell)
			sshdResults(t, c)
			sshdTimeout(t, h, c, "in")
		})
	}
	t.Run("refused installs", func(t *testing.T) { sshdRefusedInstalls(t, h) })

	t.Log("the gateway takes up the agent without a restart, and a command that is running goes on")
	var running sync.WaitGroup
	running.Go(func() {
		result, failure := harness.Try(t, c, "execute_shell", harness.Args{"host": "key", "timeout": 300, "command": "touch ~/began; until [ -e /tmp/go-on ]; do sleep 0.1; done"})
		if failure != nil || result.IsError {
			t.Errorf("the command ended with %s", result.JSON)
		}
	})
	h.Await(t, "test -e ~deploy/began")
	said := harness.Succeeds(t, h.command("fleetctl", "install", "key,root,variable"))
	for _, want := range []string{"/home/deploy/.local/bin/fleet-node", "/usr/local/bin/fleet-node", "/home/worded/odd place/agent"} {
		if h.Run(t, `test -x "$1" && test "$(ls -A "${1%/*}")" = "${1##*/}"`, want); !strings.Contains(said, want) {
			t.Errorf("install does not name %s:\n%s", want, said)
		}
	}
	for host := range logins { // the others find root's
		harness.Call[any](t, c, "read_file", hostname(host))
	}
	h.Run(t, "touch /tmp/go-on")
	running.Wait()
	if said := harness.Succeeds(t, h.command("fleetctl", "install", "key")); !strings.Contains(said, "unchanged") {
		t.Errorf("a second install says:\n%s", said)
	}
	if row := harness.Call[builtin.HostList](t, c, "list_hosts", harness.Args{"host": "key"}).Hosts[0]; row.State != builtin.Up || row.Agent == "none" || row.OS == "" {
		t.Errorf("the host is listed as %+v", row)
	}

	t.Log("a root login runs calls as the grant's account, and another login only as itself")
	if got := whoRuns("root", "worded"); got != "worded" {
		t.Errorf("a command runs as %q", got)
	}
	if got := harness.Call[command.Result](t, h.as(t, "unnamed"), "run_command", harness.Args{"host": "root", "argv": []string{"id", "-un"}}); got.Stdout != "nobody\n" {
		t.Errorf("a grant with no run_as gives %+v", got)
	}
	harness.Fails(t, c, "permission_denied", "read_file", harness.Args{"host": "root", "path": "/etc/shadow"})
	harness.Fails(t, c, "account_unavailable", "run_command", harness.Args{"host": "key", "run_as": "root", "argv": []string{"id"}})

	t.Log("an agent that does not start is named, and commands still work")
	h.Run(t, `cd ~worded/odd*; rm agent; printf '#!/bin/sh\necho out of order >&2' >agent; chmod 755 agent`)
	c = h.as(t, "me")
	if failure := harness.Fails(t, c, "agent_missing", "read_file", hostname("variable")); !strings.Contains(failure.Message, "out of order") || whoRuns("variable", "worded") != "worded" {
		t.Errorf("a broken agent gives %q", failure.Message)
	}
}

func sshdShell(t *testing.T, c *client.Client, script string, more harness.Args) command.Result {
	t.Helper()
	args := harness.Args{"host": "key", "command": script}
	maps.Copy(args, more)
	return harness.Call[command.Result](t, c, "execute_shell", args)
}

func sshdResults(t *testing.T, c *client.Client) {
	for _, stdin := range []string{"", "in"} {
		if r := sshdShell(t, c, `cat; pwd; echo "v1$LEAK" >&2; exit 3`, harness.Args{"cwd": "/usr", "stdin": stdin}); r.Stdout != stdin+"/usr\n" || r.Stderr != "v1\n" || *r.ExitCode != 3 || r.Note != "" {
			t.Errorf("with stdin %q: %+v", stdin, r)
		}
		if r := sshdShell(t, c, "kill -9 $$", harness.Args{"stdin": stdin}); *r.ExitCode != 137 || r.Stderr != "" || stdin == "" && r.Signal != "SIGKILL" {
			t.Errorf("killed, with stdin %q: %+v", stdin, r)
		}
	}
	if r := sshdShell(t, c, "wc -c", harness.Args{"stdin": strings.Repeat("%'\n\\", 1<<19)}); r.Stdout != "2097152\n" {
		t.Errorf("a long stdin: %+v", r)
	}
	if r := sshdShell(t, c, "seq 1000000", nil); !strings.HasPrefix(r.Stdout, "1\n") || !strings.HasSuffix(r.Stdout, "\n1000000\n") || r.StdoutDropped == 0 || len(r.Stdout) > command.MaxOutput+100 {
		t.Errorf("a long output has %d bytes, and %d were dropped", len(r.Stdout), r.StdoutDropped)
	}
	if r := sshdShell(t, c, "printf 'DB_PASSWORD=%s%s\n' hunter 2345 | tee /dev/stderr", nil); strings.Contains(r.Stdout+r.Stderr, "hunter") || !strings.HasPrefix(r.Stdout, "DB_PASSWORD=") {
		t.Errorf("a secret: %+v", r)
	}
	for code, args := range map[string]harness.Args{
		"command_not_found": {"argv": []string{"cd"}},
		"cannot_execute":    {"argv": []string{"A=b", "id"}},
		"invalid_cwd":       {"argv": []string{"id"}, "cwd": "/root"},
		"agent_missing":     {"argv": []string{"id"}, "background": true},
	} {
		args["host"] = "key"
		harness.Fails(t, c, code, "run_command", args)
	}
	var calls sync.WaitGroup
	for i := range 25 { // more than OpenSSH has sessions for
		calls.Go(func() {
			if result, failure := harness.Try(t, c, "execute_shell", harness.Args{"host": "key", "command": fmt.Sprint("sleep 0.2; echo call", i)}); !strings.Contains(string(result.JSON), fmt.Sprint("call", i, `\n`)) {
				t.Errorf("call %d: %s %v", i, result.JSON, failure)
			}
		})
	}
	calls.Wait()
}

func sshdGrants(t *testing.T, h *stockHost, me *client.Client) {
	run := func(argv ...string) harness.Args {
		return harness.Args{"host": "key", "cwd": "/home/deploy", "argv": argv}
	}
	h.Run(t, `cd ~deploy; printf '#!/bin/sh\ntouch x' >ls; chmod 755 ls; sed -i '1i PATH=.:$PATH' .bashrc`)
	narrow := h.as(t, "narrow")
	for _, word := range []string{"; touch x", "$(touch x)", "."} {
		harness.Call[any](t, narrow, "run_command", run("ls", word))
	}
	for _, argv := range [][]string{{"env", "touch", "x"}, {"./ls", "."}, {"ls", ".", "."}} {
		harness.Fails(t, narrow, tool.CodeOutsideLimit, "run_command", run(argv...))
	}
	harness.Fails(t, narrow, tool.CodeOutsideLimit, "execute_shell", harness.Args{"host": "key", "command": "ls ."})
	harness.Fails(t, h.as(t, "unnamed"), "account_unavailable", "run_command", run("touch", "x"))
	harness.Fails(t, me, "account_unavailable", "run_command", harness.Args{"host": "root", "argv": []string{"touch", "/home/deploy/x"}})
	h.Run(t, "test ! -e ~deploy/x")
}

const sshdStubborn = `trap '' TERM; echo a; setsid sleep 301 & sleep 301`

func sshdTimeout(t *testing.T, h *stockHost, c *client.Client, stdin string) {
	if r := sshdShell(t, c, sshdStubborn, harness.Args{"timeout": 1, "stdin": stdin}); !r.TimedOut || r.Stdout != "a\n" || r.ExitCode != nil {
		t.Errorf("out of time, with stdin %q: %+v", stdin, r)
	}
	h.Run(t, `! pgrep -fx 'sleep 301'`)
}

func sshdEndings(t *testing.T, h *stockHost, c *client.Client) {
	began := func() { h.Await(t, `test $(pgrep -cfx 'sleep 301') = 2`) }
	ended := func() { h.Await(t, `! pgrep -fx 'sleep 301'`) }
	sshdTimeout(t, h, c, "")
	sshdTimeout(t, h, c, "in")
	if r := sshdShell(t, c, "sleep 302 & echo started", nil); r.Stdout != "started\n" || !r.ChildrenRemain || r.Failed() {
		t.Errorf("with a child: %+v", r)
	}
	h.Run(t, `pgrep -fx 'sleep 302'`)

	call := func(ctx context.Context, c *client.Client) {
		_, _ = c.Call(ctx, "execute_shell", harness.Args{"host": "key", "command": sshdStubborn, "timeout": 300})
	}
	ctx, cancel := context.WithCancel(t.Context())
	go call(ctx, c)
	began()
	cancel()
	ended()

	gateway := h.command("fleet-gateway", "stdio", "--user", "me")
	go call(t.Context(), harness.Stdio(t, gateway))
	began()
	harness.Must(t, gateway.Process.Kill())
	ended()

	harness.Fails(t, c, "outcome_unknown", "execute_shell", harness.Args{"host": "key", "command": "kill -9 $PPID; " + sshdStubborn})
	ended()
}

func sshdRefusedInstalls(t *testing.T, h *stockHost) {
	program, err := os.ReadFile(harness.Program("fleet-node"))
	harness.Must(t, err)
	const machine = 18 // in the ELF header
	foreign := t.TempDir()
	program[machine] = 243
	harness.Must(t, os.WriteFile(filepath.Join(foreign, "fleet-node"), program, 0o755))
	harness.Refuses(t, h.command("fleetctl", "install", "key", "--from", foreign), "is for RISCV")
	harness.Refuses(t, h.command("fleetctl", "install", "impostor"), "host key")
	harness.Refuses(t, h.command("fleetctl", "install", "kee"), "key")
	harness.Refuses(t, h.command("fleetctl", "install", "key", "--sudo"), "needs --service")
	for options, message := range map[string]string{"size=1m": "disk full", "noexec": "noexec", "ro": "cannot write"} {
		h.Run(t, `mkdir -p ~agented/.local/bin; mount -t tmpfs -o "$1" tmpfs ~agented/.local/bin`, options)
		harness.Refuses(t, h.command("fleetctl", "install", "agent"), message)
		h.Run(t, `test -z "$(ls -A ~agented/.local/bin)"; umount ~agented/.local/bin`)
	}
}
