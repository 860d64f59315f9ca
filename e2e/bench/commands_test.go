//go:build bench

package bench

import (
	"testing"

	"fleetmcp/e2e/harness"
)

// BenchmarkCommand is the peer's own ground: both sides start one program on each host.
func BenchmarkCommand(b *testing.B) {
	const hosts = 100
	fleet := harness.Start(b, harness.Options{Nodes: hosts, Policy: harness.Everything})
	conns := keptConnections(b, "peer", hosts)
	run := func(host, want string) func() {
		return call(b, fleet.Client, "run_command", harness.Args{"host": host, "argv": []string{"uname", "-s"}}, want)
	}
	compare("run_command, 1 host", "uname"+keptSSH, 1, run("node-1", "Linux"), command(b, conns[:1], "uname -s", "Linux"))
	compare("run_command, 100 hosts", "uname"+keptSSH, 1, run("all", `"ok":100,`), command(b, conns, "uname -s", "Linux"))
}
