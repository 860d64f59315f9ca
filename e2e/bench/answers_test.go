//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
)

// BenchmarkAnswerSizes asks the five planted questions of 100 hosts. Simulate says which parts are real.
func BenchmarkAnswerSizes(b *testing.B) {
	for _, q := range planted.Questions() {
		merged, unmerged := q.Simulate(b)
		q.Check(b, merged)
		figure("100 simulated hosts, "+q.What, "%d bytes (goal %d); unmerged %d, %.0f times as much",
			len(merged), q.Most, len(unmerged), float64(len(unmerged))/float64(len(merged)))
	}
}

// BenchmarkManyLargeAnswers has 2,000 links, to four real nodes, each bring the gateway another megabyte.
func BenchmarkManyLargeAnswers(b *testing.B) {
	const hosts, nodes = 2000, 4
	fleet := harness.Start(b, harness.Options{Nodes: nodes, Policy: harness.Everything})
	var entries strings.Builder
	for i := range hosts {
		node := fleet.Nodes[i%nodes]
		key, err := node.HostKey()
		harness.Must(b, err)
		entries.WriteString(planted.Alias(fmt.Sprint("alias-", i), node.Address, key))
	}
	harness.Edit(b, fleet.Gateway, "hosts.toml", func(string) string { return entries.String() })
	harness.Call[any](b, fleet.Client, "reload_config", nil)
	harness.Eventually(b, "every link is up", func() bool {
		return harness.Call[merge.Answer](b, fleet.Client, "get_system", harness.Args{"host": "alias-*", "sections": "hostname"}).Counts.OK == hosts
	})
	before := memoryOf(b, fleet.Gateway.PID())

	var serial atomic.Int64
	page := strings.Repeat("the same line of a long page, on every host of the fleet\n", 1<<20/57)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, serial.Add(1))
		_, _ = io.WriteString(w, page)
	}))
	defer server.Close()
	spent := cpuOf(b, fleet.Gateway.PID())
	answer := harness.Call[merge.Answer](b, fleet.Client, "http_request",
		harness.Args{"host": "alias-*", "url": server.URL, "timeout": 300}, client.Budget(tool.DefaultBudget))
	if answer.Counts.OK != hosts || len(answer.Groups) < 2 || answer.Groups[0].Count > 1 {
		b.Fatalf("got %+v, %+v", answer.Counts, answer.Errors)
	}
	figure("2,000 different answers of 1 MB", "the gateway peaks at %.0f MB (goal 500), from %.0f MB, and uses %.0f s of CPU",
		memoryOf(b, fleet.Gateway.PID()).peak, before.resident, (cpuOf(b, fleet.Gateway.PID()) - spent).Seconds())
}
