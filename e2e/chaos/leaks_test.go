//go:build chaos

package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"fleetmcp/e2e/harness"
)

// A gauge measures something that must be back where it began, once no client is logged in.
type gauge struct {
	name string
	read func(t *testing.T) float64
	// slack is what may come and go by itself.
	slack float64
	// noisy ones only count in a long run.
	noisy bool
}

func (s *stage) atRest(t *testing.T) (values []float64) {
	time.Sleep(quiet / 3) // for the daemons to notice that the clients have gone
	if long() {
		time.Sleep(2 * quiet) // and for the nodes to give memory back
	}
	for _, g := range s.gauges {
		values = append(values, g.read(t))
	}
	return values
}

func (s *stage) judgeLeaks(t *testing.T, before []float64) {
	// The collector runs at least every two minutes.
	patience := time.Now().Add(150 * time.Second)
	for i, g := range s.gauges {
		now, counts := g.read(t), long() || !g.noisy
		for ; counts && now > before[i]+g.slack && time.Now().Before(patience); now = g.read(t) {
			time.Sleep(500 * time.Millisecond)
		}
		report := t.Logf
		if counts && now > before[i]+g.slack {
			report = t.Errorf
		}
		report("%s: %.0f before, %.0f after", g.name, before[i], now)
	}
}

// processGauges measure daemons with all that they have started.
func processGauges(whose string, daemons func(t *testing.T) []int) []gauge {
	sum := func(measure func(procfs.Proc) float64) func(*testing.T) float64 {
		return func(t *testing.T) (total float64) {
			for _, p := range family(t, daemons(t)...) {
				total += measure(p)
			}
			return total
		}
	}
	// A process that ends while it is measured counts for nothing.
	return []gauge{
		{name: "processes of " + whose, read: sum(func(procfs.Proc) float64 { return 1 })},
		{name: "descriptors of " + whose, slack: 2, read: sum(func(p procfs.Proc) float64 {
			n, _ := p.FileDescriptorsLen()
			return float64(n)
		})},
		{name: "private megabytes of " + whose, slack: 24, noisy: true, read: sum(func(p procfs.Proc) float64 {
			status, _ := p.NewStatus()
			return float64(status.RssAnon) / (1 << 20)
		})},
	}
}

// family returns these processes and their descendants.
func family(t *testing.T, pids ...int) (members []procfs.Proc) {
	for ; len(pids) > 0; pids = pids[1:] {
		if p, err := procfs.NewProc(pids[0]); err == nil {
			members, pids = append(members, p), slices.Concat(pids, harness.Children(pids[0]))
		}
	}
	if len(members) == 0 {
		t.Fatal("the daemons have gone")
	}
	return members
}
