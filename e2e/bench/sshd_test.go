//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/sshauth/dial"
)

// BenchmarkSSHD has both sides go through the same stock OpenSSH server, with no daemon of ours.
func BenchmarkSSHD(b *testing.B) {
	sshd := harness.StartSSHD(b)
	var hosts []byte
	for name, path := range map[string]string{"linked": harness.Program("fleet-node"), "bare": "/nonexistent"} {
		hosts = fmt.Appendf(hosts, "[hosts.%s]\nvia='sshd'\naddress=%q\nuser='peer'\nidentity_file=%q\nhost_key=%q\nnode_path=%q\n", name, sshd.Address, sshd.IdentityFile, sshd.HostKeys[0], path)
	}
	dir := harness.LoneGateway(b, "[users.me]\ngrants = ['everything']"+harness.Everything+"run_as = ['peer']", string(hosts))
	gateway := harness.Stdio(b, exec.Command(harness.Program("fleet-gateway"), "stdio", "--config-dir", dir))
	kept := []*dial.Conn{sshd.Dial(b, "peer")}
	compare("read_file, via sshd", "cat"+keptSSH, 2,
		call(b, gateway, "read_file", harness.Args{"host": "linked", "path": "/etc/os-release"}, "NAME"), command(b, kept, "cat /etc/os-release", "NAME"))
	compare("run_command, via sshd, no agent", "uname"+keptSSH, 0,
		call(b, gateway, "run_command", harness.Args{"host": "bare", "argv": []string{"uname", "-s"}}, "Linux"), command(b, kept, "uname -s", "Linux"))
}
