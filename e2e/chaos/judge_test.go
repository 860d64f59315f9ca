//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools/tool"
)

func (r *run) judgeCalls(t *testing.T) {
	ran := map[string][]string{} // where each change did; "" is a host that was killed under it
	for line := range strings.Lines(r.readLedger(t)) {
		name, mark, _ := strings.Cut(line, " ")
		ran[name] = append(ran[name], r.hostOf(mark))
	}
	wrong, tally := 0, map[string]int{}
	for _, c := range r.calls {
		if err := errors.Join(r.judgeAnswer(c), judgeChange(c, ran[c.want])); err != nil {
			if wrong++; wrong <= 10 {
				t.Errorf("%s, client %d, %s on %v, after %s: %v", c.from.Format(time.StampMilli), c.client, c.job, c.hosts, c.to.Sub(c.from), err)
			}
		}
		if c.lost != nil {
			tally["lost with the gateway"]++
		}
		for _, o := range c.outcomes {
			tally[string(o.status)]++
		}
	}
	t.Logf("%d calls, %d of them wrong; %d changes ran; outcomes: %v", len(r.calls), wrong, len(ran), tally)
	if len(ran) == 0 || tally[string(tool.StatusOK)] == 0 || tally[string(tool.StatusUnreachable)] == 0 {
		t.Error("the load or the faults had no effect")
	}
}

// judgeAnswer wants a timely outcome for each host that was asked: the right result, or a fault to blame.
func (r *run) judgeAnswer(c *call) error {
	if c.lost != nil {
		restarted := slices.ContainsFunc(r.outages, func(o outage) bool { return slices.Contains(r.openers, o.fault) && o.overlaps(period{c.proven, c.to}) })
		if !restarted || errors.Is(c.lost, context.DeadlineExceeded) || errors.Is(c.lost, errMalformed) {
			return fmt.Errorf("no answer: %w", c.lost)
		}
		return nil
	}
	var named []string
	for _, o := range c.outcomes {
		named = append(named, o.host)
		switch liar := slices.Contains(r.liars, o.host); {
		case o.status != tool.StatusOK:
			if !r.excused(c, o.host) && (!liar || !strings.Contains(o.message, liarsCode)) {
				return fmt.Errorf("%s is %s with no fault to blame: %s", o.host, o.status, o.message)
			}
			if o.status == tool.StatusUnknown && c.job != makeChange {
				return fmt.Errorf("a read on %s is unknown: %s", o.host, o.message)
			}
		case liar:
			return fmt.Errorf("the nonsense of %s counts as a result", o.host)
		case !strings.HasPrefix(o.text, c.want):
			return fmt.Errorf("%s answers another call: %q, not %q", o.host, o.text, c.want)
		case (c.job == readSelf || c.job == makeChange) && r.hostOf(o.text) != o.host:
			return fmt.Errorf("the answer of %q is shown as that of %s: %.200q", r.hostOf(o.text), o.host, o.text)
		}
	}
	if slices.Sort(named); !slices.Equal(named, slices.Sorted(slices.Values(c.hosts))) {
		return fmt.Errorf("the answer is about %v", named)
	}
	return nil
}

func (r *run) excused(c *call, host string) bool {
	return slices.ContainsFunc(r.outages, func(o outage) bool {
		return o.overlaps(c.period) && slices.Contains(o.hosts, host) && (o.jobs == nil || slices.Contains(o.jobs, c.job))
	})
}

// judgeChange wants a change to have run once where it is ok, at most once where it is unknown, and nowhere else.
func judgeChange(c *call, ranOn []string) error {
	if c.job != makeChange {
		return nil
	}
	var doubtful []string
	if c.lost != nil {
		doubtful = slices.Clone(c.hosts)
	}
	rest := slices.Clone(ranOn)
	strike := func(from *[]string, host string) bool {
		i := slices.Index(*from, host)
		if i >= 0 {
			*from = slices.Delete(*from, i, i+1)
		}
		return i >= 0
	}
	for _, o := range c.outcomes {
		if o.status == tool.StatusUnknown {
			doubtful = append(doubtful, o.host)
		} else if o.status == tool.StatusOK && !strike(&rest, o.host) {
			return fmt.Errorf("it is ok on %s, but ran on %q", o.host, ranOn)
		}
	}
	rest = slices.DeleteFunc(rest, func(host string) bool { return strike(&doubtful, host) })
	if len(rest) > len(doubtful) || slices.ContainsFunc(rest, func(host string) bool { return host != "" }) {
		return fmt.Errorf("it ran on %q, which is more than the answer admits: %q", ranOn, c.outcomes)
	}
	return nil
}

// judgeLatency compares the calm clients' median during each kind of fault with that just before.
func (r *run) judgeLatency(t *testing.T) {
	times := map[string]*[2][]time.Duration{}
	for _, trial := range r.trials {
		if times[trial.name] == nil {
			times[trial.name] = new([2][]time.Duration)
		}
		for _, c := range r.calls {
			for i, p := range []period{trial.before, trial.during} {
				if c.client < calmClients && c.job == readPiece && p.overlaps(period{c.from, c.from}) {
					times[trial.name][i] = append(times[trial.name][i], c.to.Sub(c.from))
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(times)) {
		before, during := median(times[name][0]), median(times[name][1])
		report, ratio := t.Logf, float64(during)/float64(before)
		if ratio >= 2 && long() && name != "the storm" {
			report = t.Errorf
		}
		report("latency of the others, %s: %.2f times as long (%s, then %s)", name, ratio, before.Round(time.Microsecond), during.Round(time.Microsecond))
	}
}

func median(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[len(times)/2]
}
