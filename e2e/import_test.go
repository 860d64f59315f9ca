package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/builtin"
	"fleetmcp/inventory"
)

// importInto returns a fleetctl import that obeys no ssh_config of this machine.
func importInto(t *testing.T, dir, inventory string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), harness.Program("fleetctl"),
		append([]string{"import", "-", "--config-dir", dir, "--ssh-config", os.DevNull, "--known-hosts", os.DevNull}, args...)...)
	cmd.Stdin = strings.NewReader(inventory)
	return cmd
}

func TestImportedHostsReachARunningGateway(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	silent, err := f.Reserve()
	harness.Must(t, err)
	// The node's SSH server stands in for a host that shows a key.
	ansible := fmt.Sprintf("[web]\nshows ansible_host=%s\nsilent ansible_host=%s\n[prod:children]\nweb\n",
		strings.Replace(f.Nodes[0].Address, ":", " ansible_port=", 1), strings.Replace(silent, ":", " ansible_port=", 1))
	out := harness.Run(t, importInto(t, f.Gateway.Dir, ansible, "--accept-new", "--label", "dc=eu"))
	if out.Code != 1 || !strings.Contains(out.Stdout, "SHA256:") || !strings.Contains(out.Stderr, "no host key is known for silent,") {
		t.Errorf("got %+v", out)
	}
	key, err := f.Nodes[0].HostKey()
	harness.Must(t, err)
	file, err := inventory.Load(filepath.Join(f.Gateway.Dir, "hosts.toml"))
	harness.Must(t, err)
	if pinned := file.Hosts[0].HostKeys; len(pinned) != 1 || !strings.HasPrefix(key, pinned[0]) {
		t.Errorf("%q is pinned, want %q", pinned, key)
	}

	harness.Succeeds(t, f.Fleetctl(t, "reload", "config"))
	listed := harness.Call[struct {
		Hosts []builtin.Host `json:"hosts"`
	}](t, f.Client, "list_hosts", harness.Args{"host": "group=prod&dc=eu"})
	if len(listed.Hosts) != 2 {
		t.Errorf("got %+v", listed)
	}
}

func TestImportOfSSHConfigAgreesWithSSH(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config, included := filepath.Join(dir, "config"), filepath.Join(dir, "more.conf")
	harness.Must(t, os.WriteFile(included, []byte("Host db\n  HostName 192.0.2.2\n  Port=2222\n"), 0o600))
	harness.Must(t, os.WriteFile(config, []byte("Include "+dir+"/*.conf\nHost web-1 web-2\n  HostName %h.example\n"+
		"Match final host web-2.example\n  User second\nMatch final all\n  User last\n"), 0o600))
	harness.Succeeds(t, exec.CommandContext(t.Context(), harness.Program("fleetctl"), "import", config, "--config-dir", dir))
	file, err := inventory.Load(filepath.Join(dir, "hosts.toml"))
	harness.Must(t, err)
	if got := inventory.Fold(inventory.Names(file.Hosts)); got != "db,web-[1-2]" {
		t.Fatalf("got %s", got)
	}
	for _, h := range file.Hosts {
		name, port, _ := strings.Cut(h.Address, ":")
		says := harness.Succeeds(t, exec.CommandContext(t.Context(), "ssh", "-TG", "-F", config, h.Name))
		if !strings.Contains(says, fmt.Sprintf("user %s\nhostname %s\nport %s\n", h.User, name, port)) {
			t.Errorf("%s is %s@%s, but ssh says %.100q", h.Name, h.User, h.Address, says)
		}
	}
}

func TestImportOfAFaultyInventoryChangesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.Refuses(t, importInto(t, dir, "[web]\nfine ansible_password=x\nw[9:1]\n"), "standard input:3:")
	harness.Refuses(t, importInto(t, dir, "fine", "--label", "role"), "KEY=VALUE")
	harness.Refuses(t, importInto(t, dir, "fine", "--only", "fin"), `"fine"`)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}
