//go:build bench

package bench

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
)

// A machineJob is a call, and the usual command that answers the same question.
type machineJob struct {
	name, tool string
	args       harness.Args
	want       string
	// theirWant is what the command's output must contain.
	command, theirWant string
}

// raceAsRoot lets both sides see every process, and so do all of the work. It returns the node's PID.
func raceAsRoot(b *testing.B, goal float64, jobs []machineJob) int {
	fleet := harness.Start(b, harness.Options{Nodes: 1, Policy: harness.Everything + `run_as = ["root"]`})
	conns := keptConnections(b, "root", 1)
	for _, job := range jobs {
		job.args["host"] = "node-1"
		program, _, _ := strings.Cut(job.command, " ")
		compare(job.tool+job.name, program+keptSSH, goal,
			call(b, fleet.Client, job.tool, job.args, job.want, client.Budget(0)), command(b, conns, job.command, job.theirWant))
	}
	return fleet.Nodes[0].PID()
}

// BenchmarkMachine reads this machine as it is. diagnose_host and
// probe_network have no row: their time is the sample's and the network's.
func BenchmarkMachine(b *testing.B) {
	type args = harness.Args
	raceAsRoot(b, 2, []machineJob{
		{"", "get_system", args{}, `"kernel"`, "uname -a; cat /etc/os-release; uptime; free", "Mem:"},
		{"", "list_processes", args{}, "fleet-node", "ps aux", "fleet-node"},
		{", one", "list_processes", args{"pid": 1}, `"pid":1,`, "ps u -p 1", "root"},
		{"", "get_process", args{"pid": 1, "views": "status,cmdline,limits"}, "open_files", "cat /proc/1/status /proc/1/cmdline /proc/1/limits", "open files"},
		{"", "list_filesystems", args{}, `"mountpoint":"/"`, "df -T", " /\n"},
		{"", "list_disks", args{}, `"type":"disk"`, "lsblk", "disk"},
		{"", "list_devices", args{"kind": "pci"}, `"devices"`, "lspci -k", ""},
		{", one", "list_packages", args{"name": "dpkg"}, `"name":"dpkg"`, "dpkg-query -W dpkg", "dpkg"},
		{"", "list_packages", args{"limit": 1000}, `"name":"dpkg"`, "dpkg-query -W", "dpkg"},
		{"", "list_users", args{}, `"name":"root"`, "getent passwd; getent group", "root"},
		{", one", "list_sysctls", args{"key": "vm.swappiness"}, `"value"`, "sysctl vm.swappiness", "="},
		{"", "list_sysctls", args{"key": "net.ipv4", "limit": 1000}, "ip_forward", "sysctl net.ipv4", "ip_forward"},
		{"", "get_network", args{}, "127.0.0.1/8", "ip -s addr; ip route; ip neigh", "127.0.0.1/8"},
		{"", "list_connections", args{"state": "listen"}, "fleet-gateway", "ss -tulnp", "fleet-gateway"},
	})
}

// BenchmarkManyProcesses has a second job whose filter makes the node read every command line.
func BenchmarkManyProcesses(b *testing.B) {
	const last = "601999"
	for i := range 2000 {
		sleeper := exec.Command("sleep", fmt.Sprintf("60%04d", i))
		sleeper.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		harness.Must(b, sleeper.Start())
		b.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
	}
	node := raceAsRoot(b, 1, []machineJob{
		{", 1,000 of 2,000", "list_processes", harness.Args{"limit": 1000}, `"returned":1000`, "ps aux --sort=-pcpu | head -1001", "sleep"},
		{", one of 2,000", "list_processes", harness.Args{"where": "command~" + last}, "sleep " + last, "ps aux | grep " + last, "sleep " + last},
	})
	figure("a node with its worker, listing 2,000 processes: peak memory", "%.1f MB (goal 100)", memoryOf(b, node).peak)
}

// BenchmarkManySockets has a second job whose filter makes the node find every socket's owner.
func BenchmarkManySockets(b *testing.B) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	harness.Must(b, err)
	defer listener.Close()
	for range 5000 {
		near, err := net.Dial("tcp", listener.Addr().String())
		harness.Must(b, err)
		far, err := listener.AcceptTCP()
		harness.Must(b, err)
		harness.Must(b, far.SetLinger(0)) // so that none waits on, to slow a later job
		b.Cleanup(func() { _, _ = far.Close(), near.Close() })
	}
	node := raceAsRoot(b, 1, []machineJob{
		{", 1,000 of 10,000", "list_connections", harness.Args{"limit": 1000}, `"returned":1000`, "ss -tuanp | head -1001", "bench"},
		{", a process's of 10,000", "list_connections", harness.Args{"where": "process=fleet-gateway"}, "fleet-gateway", "ss -tuanp | grep fleet-gateway", "fleet-gateway"},
	})
	figure("a node with its worker, listing 10,000 sockets: peak memory", "%.1f MB (goal 100)", memoryOf(b, node).peak)
}
