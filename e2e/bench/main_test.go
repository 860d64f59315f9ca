//go:build bench

// Package bench is "make bench": the real programs beside their peers, as ratios from one run.
package bench

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"fleetmcp/e2e/harness"
	"fleetmcp/node/worker"
	"fleetmcp/tools"
)

// A race is one job, done by fleetmcp and by a peer.
type race struct {
	job, peer    string
	ours, theirs time.Duration
	// goal is the ratio to reach, or 0.
	goal float64
}

func (r race) ratio() float64 { return float64(r.theirs) / float64(r.ours) }

// report gathers the whole run, to print it sorted at the end.
var report struct {
	races   []race
	figures [][2]string
}

func TestMain(m *testing.M) {
	if os.Getenv(echoVariable) != "" {
		serveEcho()
	}
	if len(os.Args) > 1 && os.Args[1] == worker.Arg { // of a node that runs in this process
		if err := worker.Main(tools.Host()); err != nil {
			log.Fatal(err)
		}
		return
	}
	code := harness.Main(m)
	slices.SortFunc(report.races, func(a, b race) int { return cmp.Compare(a.ratio(), b.ratio()) })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nJOB\tFLEETMCP\tPEER\t\tRATIO\tGOAL")
	for _, r := range report.races {
		goal := ""
		if r.goal > r.ratio() {
			goal = fmt.Sprintf("%.2g, missed", r.goal)
		} else if r.goal > 0 {
			goal = fmt.Sprintf("%.2g", r.goal)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\t%s\n", r.job, millis(r.ours), millis(r.theirs), r.peer, r.ratio(), goal)
	}
	fmt.Fprintln(table)
	for _, figure := range report.figures {
		fmt.Fprintf(table, "%s\t%s\n", figure[0], figure[1])
	}
	table.Flush()
	os.Exit(code)
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// compare times two ways to do a job, and reports their medians. They take
// turns, so that both meet the same noise. Each must check its own result.
func compare(job, peer string, goal float64, ours, theirs func()) {
	const rounds, slice = 5, 200 * time.Millisecond
	ways := [2]func(){ours, theirs}
	var times [2][]time.Duration
	ours()
	theirs()
	for range rounds {
		for i, way := range ways {
			for turn := time.Now(); time.Since(turn) < slice; {
				start := time.Now()
				way()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	report.races = append(report.races, race{job, peer, median(times[0]), median(times[1]), goal})
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// figure reports what is no time: a size, a rate, or memory.
func figure(what, format string, args ...any) {
	report.figures = append(report.figures, [2]string{what, fmt.Sprintf(format, args...)})
}
