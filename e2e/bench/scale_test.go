//go:build bench

package bench

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/e2e/testhost/testfleet"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/fleet/state"
	"fleetmcp/node"
	"fleetmcp/sshauth"
)

// BenchmarkScale gives one real gateway 200 hosts and another 2,000. Each host is the real node code
// with its own key, port, policy and audit log; all run in this process, and 200 share a worker.
func BenchmarkScale(b *testing.B) {
	const few, many = 200, 2000
	small, large := harness.Start(b, harness.Options{}), harness.Start(b, harness.Options{})
	entries := swarm(b, many, small.Gateway, large.Gateway)
	empty := memoryOf(b, large.Gateway.PID()).resident
	for fleet, hosts := range map[*harness.Fleet]int{small: few, large: many} {
		harness.Edit(b, fleet.Gateway, "hosts.toml", func(string) string { return strings.Join(entries[:hosts], "") })
		harness.Call[any](b, fleet.Client, "reload_config", nil)
		awaitHosts(b, fleet.Client, builtin.Up, hosts)
	}

	read := func(c *client.Client, hosts int) func() {
		return call(b, c, "read_file", harness.Args{"host": "all", "path": "/etc/os-release"}, fmt.Sprintf(`"ok":%d,`, hosts))
	}
	var times, spent [2][]time.Duration
	for range 5 {
		for i, fleet := range []*harness.Fleet{small, large} {
			const calls = 4
			once, before := read(fleet.Client, []int{few, many}[i]), cpuOf(b, fleet.Gateway.PID())
			for range calls {
				times[i] = append(times[i], timeOf(once))
			}
			spent[i] = append(spent[i], (cpuOf(b, fleet.Gateway.PID())-before)/calls)
		}
	}
	for what, of := range map[string][2][]time.Duration{"time": times, "gateway's CPU": spent} {
		figure("read_file on 200 and 2,000 hosts: "+what, "%s and %s, %.1f times as much (goal 10)",
			millis(median(of[0])), millis(median(of[1])), float64(median(of[1]))/float64(median(of[0])))
	}
	small.Gateway.Stop(syscall.SIGTERM)

	const rest = 6 * time.Second
	before := cpuOf(b, large.Gateway.PID())
	time.Sleep(rest)
	figure("a gateway with 2,000 idle hosts, after those calls", "%.0f KB for each (goal 250), and %.1f%% of a core in all",
		(memoryOf(b, large.Gateway.PID()).resident-empty)*1024/many, 100*(cpuOf(b, large.Gateway.PID())-before).Seconds()/rest.Seconds())

	large.Gateway.Stop(syscall.SIGKILL)
	linking := timeOf(func() {
		harness.Must(b, large.Gateway.Start(b.Context()))
		awaitHosts(b, large.Connect(b, large.Gateway, demo.User), builtin.Up, many)
	})
	figure("2,000 hosts linked again after the gateway's restart", "%.1f s (goal 15)", linking.Seconds())
}

func timeOf(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// awaitHosts waits until so many hosts are in a state.
func awaitHosts(b *testing.B, c *client.Client, in builtin.State, count int) {
	type page struct {
		Total int `json:"total"`
	}
	harness.Eventually(b, fmt.Sprintf("%d hosts are %s", count, in), func() bool {
		return harness.Call[page](b, c, "list_hosts", harness.Args{"where": "state=" + string(in), "limit": 1}).Total == count
	})
}

// swarm runs nodes that let these gateways read, and returns their entries for hosts.toml.
func swarm(b *testing.B, nodes int, gateways ...*demo.Daemon) (entries []string) {
	const perWorker = 200
	// In memory, or one disk would take the flushes of a whole fleet.
	dir, err := os.MkdirTemp("/dev/shm", "fleetmcp-swarm-")
	harness.Must(b, err)
	harness.Must(b, os.Chmod(dir, 0o755))
	ctx, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	level := slog.SetLogLoggerLevel(slog.LevelWarn)
	b.Cleanup(func() {
		stop()
		serving.Wait()
		slog.SetLogLoggerLevel(level)
		os.RemoveAll(dir)
	})
	var keys []string
	for _, gateway := range gateways {
		key, err := gateway.HostKey()
		harness.Must(b, err)
		keys = append(keys, "'"+key+"'")
	}
	policy := "[users.gateway]\nkeys = [" + strings.Join(keys, ",") + "]\ngateway = true\ngrants = ['read']\n[grants.read]\nhosts = 'all'\ntools = ['@read']\n"

	var lender *node.Node
	for i := range nodes {
		name := fmt.Sprint("host-", i+1)
		dirs := state.Dirs{Config: filepath.Join(dir, name), State: filepath.Join(dir, name, "state")}
		address, port, err := demo.Reserve()
		harness.Must(b, err)
		harness.Must(b, os.Mkdir(dirs.Config, 0o711))
		harness.Must(b, os.WriteFile(dirs.Path("policy.toml"), []byte(policy), 0o600))
		harness.Must(b, os.WriteFile(dirs.Path(node.SettingsFile), fmt.Appendf(nil, "listen = %q\ngossip = ''\naccount = 'nobody'\n", address), 0o600))
		n, err := node.Open(ctx, dirs)
		harness.Must(b, err)
		if i%perWorker == 0 {
			lender = n
		}
		n.ShareWorkers(lender)
		ready := make(chan error, 2)
		serving.Go(func() {
			defer n.Close()
			ready <- n.Serve(ctx, func() { ready <- nil })
		})
		harness.Must(b, <-ready)
		port.Close()
		key, err := sshauth.LoadKey(filepath.Join(node.StateDir(dirs), "host_key"))
		harness.Must(b, err)
		entries = append(entries, planted.Alias(name, address, sshauth.KeyLine(key.PublicKey())))
	}
	return entries
}

// BenchmarkMembership times how soon the gateway knows what has become of a test host.
func BenchmarkMembership(b *testing.B) {
	f := testfleet.Start(b, 1, nil)
	h := f.LAN.Boot(b, "new")
	testfleet.InstallNode(b, h)
	figure("a new host, from invite to its first answer", "%.2f s (goal 3)", timeOf(func() {
		h.Run(b, `fleet-node join - <<<"$1"`, harness.Succeeds(b, f.Fleetctl(testfleet.AdminUser, "invite", h.Name)))
		f.AwaitNode(b, h)
	}).Seconds())
	figure("a stopped node is shown as left", "%.2f s", timeOf(func() {
		h.Run(b, "systemctl stop fleet-node")
		awaitHosts(b, f.Admin, builtin.Left, 1)
	}).Seconds())
	figure("a host without power is shown as down", "%.1f s (goal 15)", timeOf(func() {
		f.Hosts[0].CutPower(b)
		awaitHosts(b, f.Admin, builtin.Down, 1)
	}).Seconds())
}
