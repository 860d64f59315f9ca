//go:build bench

package bench

import (
	"os"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"fleetmcp/e2e/harness"
)

// BenchmarkReadFile is the headline: one small file, through the gateway, with grants, redaction and audit on.
func BenchmarkReadFile(b *testing.B) {
	const hosts, file, want = 100, "/etc/os-release", "PRETTY_NAME"
	fleet := harness.Start(b, harness.Options{Nodes: hosts})
	conns := keptConnections(b, "peer", hosts)
	one := call(b, fleet.Client, "read_file", harness.Args{"host": "node-1", "path": file}, want)
	all := call(b, fleet.Client, "read_file", harness.Args{"host": "all", "path": file}, `"ok":100,`)

	compare("read_file, 1 host", "cat"+keptSSH, 6, one, command(b, conns[:1], "cat "+file, want))
	compare("read_file, 100 hosts", "cat"+keptSSH, 10, all, command(b, conns, "cat "+file, want))
	compare("read_file, 1 host", "the floor: a bare SSH echo", 0, one, echo(b, 1, 300))
	compare("read_file, 100 hosts", "the floor: a bare SSH echo", 0, all, echo(b, hosts, 300))
}

// BenchmarkIdleNode measures a node of a gossiping fleet after some calls, while its worker is still kept.
func BenchmarkIdleNode(b *testing.B) {
	const rest = 20 * time.Second
	fleet := harness.Start(b, harness.Options{Nodes: 10})
	read := call(b, fleet.Client, "read_file", harness.Args{"host": "all", "path": "/etc/os-release"}, `"ok":10,`)
	for range 1000 {
		read()
	}
	pid := fleet.Nodes[0].PID()
	before := cpuOf(b, pid)
	time.Sleep(rest)
	figure("an idle node with its worker: CPU", "%.3f%% of a core (goal 0.2%%)", 100*(cpuOf(b, pid)-before).Seconds()/rest.Seconds())
	used := memoryOf(b, pid)
	figure("an idle node with its worker: memory", "%.1f MB as the sum of both (goal 30), %.1f MB with shared pages once (goal 20)", used.resident, used.together)
	program, err := os.Stat(harness.Program("fleet-node"))
	harness.Must(b, err)
	figure("fleet-node, stripped", "%.1f MB (goal 20)", float64(program.Size())/(1<<20))
}

// cpuOf returns how long every thread of a process and its children has run.
func cpuOf(b *testing.B, pid int) (total time.Duration) {
	for _, member := range append(harness.Children(pid), pid) {
		threads, err := procfs.AllThreads(member)
		harness.Must(b, err)
		for _, thread := range threads {
			stat, err := thread.Schedstat()
			harness.Must(b, err)
			total += time.Duration(stat.RunningNanoseconds)
		}
	}
	return total
}
