//go:build chaos

// Package chaos is "make chaos": it breaks a real fleet under load, and then judges every call.
//
// A stage is a fleet with its faults; there is one on loopback and one on test
// hosts. Each run has a storm, in which all faults of hosts and clients strike
// at once. For the rest of its duration they strike one at a time, with a quiet
// spell before each. The seed fixes the faults' order and length and each client's
// calls, but not how they interleave.
package chaos

import (
	"flag"
	"hash/fnv"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"fleetmcp/e2e/harness"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of faults and calls")
	duration = flag.Duration("duration", 0, "how long to go on with single faults after the storm")
)

const (
	quiet = 1500 * time.Millisecond
	// stormLength lets a link's keepalive give up.
	stormLength = 12 * time.Second
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// long reports whether this run lasts long enough to judge latency and memory, which are noisy.
func long() bool { return *duration >= 5*time.Minute }

// dice returns the seed's random numbers for one purpose.
func dice(purpose string) *rand.Rand {
	hash := fnv.New64()
	hash.Write([]byte(purpose))
	return rand.New(rand.NewPCG(*seed, hash.Sum64()))
}

func between(r *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(r.Int64N(int64(most-least)))
}

// A fault is one way to break a fleet.
type fault struct {
	name string
	// hosts and jobs are the calls that it excuses; no jobs means all.
	hosts []string
	jobs  []string
	// longest is how long it may last, if not as long as a storm.
	longest time.Duration
	// central faults are the gateway's own. They stay out of storms, where they would excuse everything.
	central bool
	// strike breaks something, waits, and undoes it.
	strike func(t *testing.T, r *rand.Rand, wait func())
}

type period struct{ from, to time.Time }

func (p period) overlaps(q period) bool { return p.from.Before(q.to) && q.from.Before(p.to) }

func periodOf(f func()) period {
	from := time.Now()
	f()
	return period{from, time.Now()}
}

// An outage is a fault, from its start until its hosts answered again.
type outage struct {
	*fault
	period
}

// A trial has the latency of calm hosts just before a fault, and during it.
type trial struct {
	name           string
	before, during period
}

// A run is one stage's history.
type run struct {
	*stage
	trials []trial

	mu      sync.Mutex // guards the rest
	outages []outage
	calls   []*call
}

func (s *stage) play(t *testing.T) {
	r, order := &run{stage: s}, dice("order")
	t.Logf("SEED=%d DURATION=%s", *seed, *duration)
	// What restarts a daemon comes first, or it would hide that daemon's leaks.
	r.underLoad(t, func() {
		for range 1 + int(*duration/(2*time.Minute)) {
			time.Sleep(quiet / 2)
			for _, f := range s.openers {
				r.inflict(t, f, order.Uint64(), between(order, 0, time.Second))
			}
		}
		// Each host gets its workers, and they their connections.
		for _, job := range s.jobs() {
			for _, host := range slices.Concat(s.calm, s.victims) {
				if only := s.onlyOn[job]; (only == "" || only == host) && !r.works(t, host, []string{job}) {
					t.Errorf("%s: %s does not work to begin with", host, job)
				}
			}
		}
	})
	before := s.atRest(t)

	r.underLoad(t, func() {
		end := time.Now().Add(*duration)
		r.try("the storm", func() {
			var storm sync.WaitGroup
			for _, f := range s.faults {
				if roll, delay := order.Uint64(), between(order, 0, time.Second); !f.central {
					storm.Go(func() { time.Sleep(delay); r.inflict(t, f, roll, stormLength) })
				}
			}
			storm.Wait()
		})
		for _, f := range s.faults {
			if f.central {
				r.inflict(t, f, order.Uint64(), between(order, time.Second, 2*time.Second))
			}
		}
		for deck := []int{}; time.Now().Before(end) && !t.Failed(); deck = deck[1:] {
			if len(deck) == 0 {
				deck = order.Perm(len(s.faults))
			}
			f := s.faults[deck[0]]
			strike := func() { r.inflict(t, f, order.Uint64(), between(order, time.Second, max(f.longest, stormLength))) }
			if f.central {
				strike()
			} else {
				r.try(f.name, strike)
			}
		}
	})

	r.judgeCalls(t)
	r.judgeLatency(t)
	s.judgeLeaks(t, before)
}

func (r *run) try(name string, strike func()) {
	r.trials = append(r.trials, trial{name, periodOf(func() { time.Sleep(quiet) }), periodOf(strike)})
}

func (r *run) inflict(t *testing.T, f *fault, roll uint64, length time.Duration) {
	during := periodOf(func() {
		t.Run(f.name, func(t *testing.T) {
			f.strike(t, rand.New(rand.NewPCG(*seed, roll)), func() { time.Sleep(length) })
			harness.Eventually(t, "the fleet has healed", func() bool {
				return !slices.ContainsFunc(f.hosts, func(host string) bool { return !r.works(t, host, f.jobs) })
			})
		})
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outages = append(r.outages, outage{f, during})
}
