package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/fleet/merge"
	"fleetmcp/sshauth"
	"fleetmcp/tools/tool"
)

func readEverywhere(t *testing.T, c *client.Client, selector string) merge.Answer {
	t.Helper()
	return harness.Call[merge.Answer](t, c, "read_file", harness.Args{"host": selector, "path": "/etc/os-release"})
}

// hostRow returns what list_hosts says of one host, which is nothing if it has gone.
func hostRow(t *testing.T, c *client.Client, name string) builtin.Host {
	t.Helper()
	for _, host := range harness.Call[builtin.HostList](t, c, "list_hosts", nil).Hosts {
		if host.Name == name {
			return host
		}
	}
	return builtin.Host{}
}

func awaitState(t *testing.T, c *client.Client, name string, state builtin.State) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s is %q", name, state), func() bool { return hostRow(t, c, name).State == state })
}

// unprivilegedAccount returns that of a harness's nodes.
func unprivilegedAccount() string {
	if me, err := user.Current(); err == nil && me.Uid != "0" {
		return me.Username
	}
	return "nobody"
}

func TestKilledNodeIsUnreachableAndComesBack(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3})
	if answer := readEverywhere(t, f.Client, "all"); len(answer.Groups) != 1 || answer.Groups[0].Hosts != "node-[1-3]" {
		t.Fatalf("identical results are not one group: %+v", answer)
	}

	f.Nodes[1].Stop(syscall.SIGKILL)
	for range 2 { // before and after the gateway has noticed
		harness.Fails(t, f.Client, "unreachable", "get_system", harness.Args{"host": "node-2", "run_as": unprivilegedAccount()})
	}
	answer := readEverywhere(t, f.Client, "all")
	if answer.Counts != (merge.Counts{Selected: 3, OK: 2, Unreachable: 1}) || answer.Errors[0].Hosts != "node-2" || answer.Groups[0].Hosts != "node-[1,3]" {
		t.Fatalf("with node-2 killed: %+v", answer)
	}
	awaitState(t, f.Client, "node-2", builtin.Down)
	harness.Must(t, f.Nodes[1].Start(t.Context()))
	harness.Eventually(t, "all answer", func() bool { return readEverywhere(t, f.Client, "all").Counts.OK == 3 })

	f.Nodes[2].Stop(syscall.SIGTERM)
	awaitState(t, f.Client, "node-3", builtin.Left)
	f.Gateway.Stop(syscall.SIGTERM)
	harness.Must(t, f.Gateway.Start(t.Context()))
	c := f.Connect(t, f.Gateway, demo.User)
	if row := hostRow(t, c, "node-3"); row.State != builtin.Left || row.LastSeen.IsZero() || row.Labels.String() != "role=db" {
		t.Errorf("a restarted gateway remembers %+v", row)
	}
	if counts := readEverywhere(t, c, "all").Counts; counts.OK != 2 {
		t.Errorf("right after a restart: %+v", counts)
	}
}

func TestFrozenNodeLeavesAChangeUnknownAndNeverRepeatsIt(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2, Policy: harness.Everything})
	dir := harness.TempDir(t)
	harness.Must(t, f.Nodes[0].Signal(syscall.SIGSTOP))
	answer := harness.Call[merge.Answer](t, f.Client, "run_command", harness.Args{"host": "all", "argv": []string{"mktemp", "-p", dir}})
	if answer.Counts != (merge.Counts{Selected: 2, OK: 1, Unknown: 1}) {
		t.Fatalf("with node-1 frozen: %+v", answer)
	}
	if failure := harness.Fails(t, f.Client, "unreachable", "get_system", harness.Args{"host": "node-1"}); failure.Status != tool.StatusUnreachable {
		t.Errorf("a host that is down gives %+v", failure)
	}
	harness.Must(t, f.Nodes[0].Signal(syscall.SIGCONT))
	awaitState(t, f.Client, "node-1", builtin.Up)
	sent := 0
	for _, line := range harness.Audit(t, f.Nodes[0]) {
		if line.Event == "start" {
			sent++
		}
	}
	if made, _ := os.ReadDir(dir); sent > 1 || len(made) > 2 {
		t.Errorf("node-1 began the change %d times, and it ran %d times in all", sent, len(made))
	}
}

func TestCrashedWorkerIsReplaced(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	harness.Fails(t, f.Client, "outcome_unknown", "execute_shell", harness.Args{"host": "node-1", "command": "kill -9 $PPID; sleep 5"})
	if counts := readEverywhere(t, f.Client, "all").Counts; counts.OK != 1 {
		t.Errorf("after the worker died: %+v", counts)
	}
}

func TestStaticHostIsPinnedByItsKey(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{})
	node, err := f.NewNode("static")
	harness.Must(t, err)
	gatewayKey, err := f.Gateway.HostKey()
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(filepath.Join(node.Dir, "policy.toml"), fmt.Appendf(nil,
		"[users.gw]\nkeys = [%q]\ngateway = true\ngrants = [\"read\"]\n[grants.read]\nhosts = \"all\"\ntools = [\"@read\"]\n", gatewayKey), 0o600))
	harness.Must(t, node.Start(t.Context()))
	nodeKey, err := node.HostKey()
	harness.Must(t, err)
	other, err := sshauth.LoadKey(f.Key(t, "other"))
	harness.Must(t, err)

	harness.Edit(t, f.Gateway, "hosts.toml", func(string) string {
		const entry = "[hosts.%s]\naddress = %q\nhost_key = %q\n"
		return fmt.Sprintf(entry, "right", node.Address, nodeKey) + fmt.Sprintf(entry, "changed", node.Address, sshauth.KeyLine(other.PublicKey())) +
			fmt.Sprintf("[hosts.unpinned]\naddress = %q\n", node.Address)
	})
	harness.Call[builtin.Reloaded](t, f.Client, "reload_config", nil)
	if counts := readEverywhere(t, f.Client, "all").Counts; counts != (merge.Counts{Selected: 3, OK: 1, Unreachable: 2}) {
		t.Errorf("counts: %+v", counts)
	}
	for host, want := range map[string]string{"changed": "has changed", "unpinned": "is unknown"} {
		if failure := harness.Fails(t, f.Client, "host_key_mismatch", "get_system", harness.Args{"host": host}); !strings.Contains(failure.Message, want) {
			t.Errorf("%s: %s", host, failure.Message)
		}
	}
	if failure := harness.Fails(t, f.Client, "unknown_host", "get_system", harness.Args{"host": "rihgt"}); !strings.Contains(failure.Message, `"right"`) {
		t.Errorf("no suggestion in: %s", failure.Message)
	}
}

func TestBadConfigurationIsNamed(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	harness.Refuses(t, f.Gateway.Command(t.Context(), "serve"), "already serves")
	harness.Refuses(t, f.Gateway.Command(t.Context(), "init"), "has been set up")
	for d, file := range map[*demo.Daemon]string{f.Gateway: "gateway.toml", f.Nodes[0]: "node.toml"} {
		harness.Edit(t, d, file, func(text string) string { return "# a slip\nlisen = ':1'\n" + text })
		harness.Refuses(t, d.Command(t.Context(), "serve"), file+":2")
		if failure := harness.Fails(t, f.Connect(t, d, demo.User), "invalid_config", "reload_config", nil); !strings.Contains(failure.Message, `"listen"`) {
			t.Errorf("no suggestion in: %s", failure.Message)
		}
	}
	if counts := readEverywhere(t, f.Client, "all").Counts; counts.OK != 1 {
		t.Errorf("the daemons do not go on serving: %+v", counts)
	}
}

func TestTheFirstCallToAGatewayWithNoDaemonSeesItsHosts(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	account := unprivilegedAccount()
	for want, params := range map[string]string{
		`"counts_by_state":{"up":1}`: `{"name":"list_hosts"}`,
		`"hostname":`:                `{"name":"get_system","arguments":{"host":"node-1","sections":"hostname","run_as":"` + account + `"}}`,
	} {
		stdio := f.Gateway.Command(t.Context(), "stdio")
		stdio.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":` + params + "}\n")
		if out := harness.Succeeds(t, stdio); !strings.Contains(out, want) {
			t.Errorf("%s: %s", params, out)
		}
	}
}

func TestANodeWithNoPolicyNamesTheFlagThatAllowsACall(t *testing.T) {
	t.Parallel()
	me, err := user.Current()
	harness.Must(t, err)
	stdio := exec.CommandContext(t.Context(), harness.Program("fleet-node"), "stdio", "--config-dir", t.TempDir(), "--user", me.Username)
	stdio.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_command","arguments":{"argv":["true"]}}}`)
	if out := harness.Succeeds(t, stdio); !strings.Contains(out, "not_granted") || !strings.Contains(out, "--tools @all") {
		t.Error(out)
	}
}
