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

// BenchmarkDelay has links to each node through proxies that delay them, or do not. What a call takes longer
// on the former is its round trips. With 200 ms, the work of 100 hosts on one machine no longer blurs them.
func BenchmarkDelay(b *testing.B) {
	const hosts = 100
	delays := []time.Duration{0, 20 * time.Millisecond, 200 * time.Millisecond}
	fleet := harness.Start(b, harness.Options{Nodes: hosts, Policy: harness.Everything})
	var entries strings.Builder
	for i, node := range fleet.Nodes {
		key, err := node.HostKey()
		harness.Must(b, err)
		for _, delay := range delays {
			entries.WriteString(planted.Alias(fmt.Sprintf("at-%s-%d", delay, i+1), harness.StartProxy(b, node.Address, delay).Address, key))
		}
	}
	harness.Edit(b, fleet.Gateway, "hosts.toml", func(string) string { return entries.String() })
	harness.Call[any](b, fleet.Client, "reload_config", nil)

	for _, count := range []int{1, hosts} {
		for name, args := range map[string]harness.Args{"read_file": {"path": "/etc/os-release"}, "run_command": {"argv": []string{"true"}}} {
			times := map[time.Duration][]time.Duration{}
			for range 11 {
				for _, delay := range delays {
					args["host"] = fmt.Sprintf("at-%s-[1-%d]", delay, count)
					times[delay] = append(times[delay], timeOf(call(b, fleet.Client, name, args, fmt.Sprintf(`"ok":%d,`, count))))
				}
			}
			for _, delay := range delays[1:] {
				near, far := median(times[0]), median(times[delay])
				figure(fmt.Sprintf("%s, %d host(s), %s on each link", name, count, delay), "%s, and %s without: %.2f round trips (goal 1)",
					millis(far), millis(near), float64(far-near)/float64(delay))
			}
		}
	}
}
