//go:build bench

package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
)

// BenchmarkFleetctl times whole processes, as a person at a shell meets them.
// fleetctl starts and logs in on every run; its peers find every connection open.
func BenchmarkFleetctl(b *testing.B) {
	const hosts, file, want = 100, "/etc/os-release", "PRETTY_NAME"
	fleet := harness.Start(b, harness.Options{Nodes: hosts})
	config, names := warmMasters(b, hosts), fmt.Sprintf("node-[1-%d]", hosts)

	// run checks that the output has the file and, so many times, a mark of the hosts.
	run := func(command func() *exec.Cmd, mark string, times int) func() {
		return func() {
			cmd := command()
			if out := harness.Succeeds(b, cmd); !strings.Contains(out, want) || strings.Count(out, mark) != times {
				b.Fatalf("%s printed %.500s", cmd, out)
			}
		}
	}
	fleetctl := func(flags ...string) func() {
		return run(func() *exec.Cmd { return fleet.Fleetctl(b, append(flags, "get", "file", file)...) }, names+" (100 hosts)", 1)
	}
	pdsh := run(func() *exec.Cmd {
		cmd := exec.Command("pdsh", "-R", "ssh", "-S", "-f", fmt.Sprint(hosts), "-w", names, "cat", file)
		cmd.Env = append(os.Environ(), "PDSH_SSH_ARGS_APPEND=-F "+config)
		return cmd
	}, want, hosts)
	clush := run(func() *exec.Cmd {
		return exec.Command("clush", "-b", "-n", "-S", "-f", fmt.Sprint(hosts), "-o", "-F "+config, "-w", names, "cat", file)
	}, names+" (100)", 1)
	inventory := filepath.Join(filepath.Dir(config), "inventory")
	harness.Must(b, os.WriteFile(inventory, fmt.Appendf(nil, "node-[1:%d]\n", hosts), 0o600))
	// Its module raw is the fastest, since it starts no Python on the host.
	ansible := run(func() *exec.Cmd {
		cmd := exec.Command("ansible", "all", "-i", inventory, "-f", "20", "-m", "raw", "-a", "cat "+file)
		cmd.Env = append(os.Environ(), "ANSIBLE_SSH_ARGS=-F "+config, "ANSIBLE_SSH_USETTY=false", "LC_ALL=C.UTF-8", "HOME="+filepath.Dir(config))
		return cmd
	}, want, hosts)

	const job, warm = "fleetctl get file, 100 hosts", " with warm ControlMaster"
	compare(job, "pdsh"+warm, 15, fleetctl(), pdsh)
	compare(job, "clush -b"+warm, 15, fleetctl(), clush)
	compare(job, "ansible -m raw"+warm, 15, fleetctl(), ansible)
	// An alias costs one more process, ssh -G.
	compare(job+", by an ssh_config alias", "pdsh"+warm, 15, fleetctl("--gateway", "gateway", "--ssh-config", fleet.SSHConfig), pdsh)
}

// warmMasters opens an OpenSSH master connection for each of node-1 and so on, and returns their ssh_config.
func warmMasters(b *testing.B, hosts int) string {
	sshd, dir := harness.StartSSHD(b), harness.TempDir(b)
	address, port, _ := net.SplitHostPort(sshd.Address)
	config := filepath.Join(dir, "config")
	harness.Must(b, os.WriteFile(filepath.Join(dir, "known_hosts"), []byte("* "+sshd.HostKeys[0]+"\n"), 0o600))
	harness.Must(b, os.WriteFile(config, fmt.Appendf(nil,
		"HostName %s\nPort %s\nUser %s\nIdentityFile %s\nUserKnownHostsFile %s/known_hosts\nControlPath %[5]s/%%n\nBatchMode yes\n",
		address, port, sshd.User, sshd.IdentityFile, dir), 0o600))
	for i := range hosts {
		name := fmt.Sprint("node-", i+1)
		master := exec.CommandContext(b.Context(), "ssh", "-F", config, "-M", "-N", name)
		master.Stderr, master.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
		harness.Must(b, master.Start())
		b.Cleanup(func() { _ = master.Wait() })
		harness.Eventually(b, name+" has a master", func() bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err == nil
		})
	}
	// With no key left, a peer that missed its master would fail, not just seem slow.
	harness.Must(b, os.Remove(sshd.IdentityFile))
	return config
}
