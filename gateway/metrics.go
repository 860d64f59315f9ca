package gateway

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"fleetmcp/fleet/builtin"
	"fleetmcp/sshauth/audit"
)

// newMetrics counts, and names no host: any token may read the result.
func (g *Gateway) newMetrics() *prometheus.Registry {
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "fleetmcp_calls_total", Help: "Calls, by tool and by how they ended."}, []string{"tool", "status"})
	g.router.Observe = func(e *audit.Entry) { calls.WithLabelValues(e.Tool, string(e.Status)).Inc() }
	registry := prometheus.NewRegistry()
	registry.MustRegister(calls, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, state := range []builtin.State{builtin.Up, builtin.Suspect, builtin.Down, builtin.Left} {
		options := prometheus.GaugeOpts{Name: "fleetmcp_hosts", Help: "Hosts, by state.", ConstLabels: prometheus.Labels{"state": string(state)}}
		registry.MustRegister(prometheus.NewGaugeFunc(options, func() (count float64) {
			for _, host := range g.View().Hosts {
				if g.Describe(host).State == state {
					count++
				}
			}
			return count
		}))
	}
	return registry
}
