//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
)

// BenchmarkDelay has a second link to each node, through a proxy that delays it.
// What a call takes longer on those is its round trips, and the proxy's own work.
func BenchmarkDelay(b *testing.B) {
	const hosts, roundTrip = 100, 20 * time.Millisecond
	fleet := harness.Start(b, harness.Options{Nodes: hosts, Policy: harness.Everything})
	var entries strings.Builder
	for i, node := range fleet.Nodes {
		key, err := node.HostKey()
		harness.Must(b, err)
		entries.WriteString(planted.Alias(fmt.Sprint("far-", i+1), harness.StartProxy(b, node.Address, roundTrip).Address, key))
	}
	harness.Edit(b, fleet.Gateway, "hosts.toml", func(string) string { return entries.String() })
	harness.Call[any](b, fleet.Client, "reload_config", nil)

	for _, count := range []int{1, hosts} {
		for name, args := range map[string]harness.Args{"read_file": {"path": "/etc/os-release"}, "run_command": {"argv": []string{"true"}}} {
			var times [2][]time.Duration
			for range 15 {
				for i, prefix := range []string{"node", "far"} {
					args["host"] = fmt.Sprintf("%s-[1-%d]", prefix, count)
					times[i] = append(times[i], timeOf(call(b, fleet.Client, name, args, fmt.Sprintf(`"ok":%d,`, count))))
				}
			}
			near, far := median(times[0]), median(times[1])
			figure(fmt.Sprintf("%s on %d, with 20 ms on each link", name, count), "%s, and %s without: %.2f round trips (goal 1)",
				millis(far), millis(near), float64(far-near)/float64(roundTrip))
		}
	}
}
