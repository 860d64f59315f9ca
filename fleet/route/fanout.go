package route

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/inventory"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/tools/tool"
)

const (
	// grace lets a host report its own timeout, with what output there was.
	grace = 8 * time.Second
	// One call's hosts may send unaskedBytes between them at once. Longer results
	// queue for roomBytes, which all calls share, so a large fleet cannot flood us.
	unaskedBytes = 32 << 20
	minUnasked   = 16 << 10
	roomBytes    = 48 << 20
)

// Run sends a call to every allowed host of its plan at once, and passes each
// host's outcome to add, from any goroutine. approved is the consent that has
// been obtained. A change is on disk in the audit log first, or does not start.
func (r *Router) Run(ctx context.Context, c *Call, approved sshauth.Approval, add func(merge.Outcome)) error {
	orders := c.orders(approved)
	if c.Input.Effect.Changes() && len(orders) > 0 {
		if err := r.Audit.Begin(c.Entry); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithTimeout(ctx, c.Input.Timeout+grace)
	defer cancel()
	t := tally{call: c, add: add}
	var sending sync.WaitGroup
	for i, target := range c.Plan.Targets {
		switch order := orders[target.Decision]; {
		case order == nil:
			t.count(merge.Outcome{Host: target.Host.Name, Err: tool.AsError(target.Refusal)})
		case i == len(c.Plan.Targets)-1:
			r.send(ctx, target.Host, order, &t) // the usual single host costs no goroutine
		default:
			sending.Go(func() {
				growStack()
				r.send(ctx, target.Host, order, &t)
			})
		}
	}
	sending.Wait()
	t.summarise()
	return nil
}

// growStack gives a new goroutine the stack that SSH needs while that is cheap:
// growing copies and adjusts every frame, and deep in a write there are many.
//
//go:noinline
func growStack() {
	var frame [5 << 10]byte
	runtime.KeepAlive(&frame)
}

func (c *Call) orders(approved sshauth.Approval) map[*sshauth.Decision]*link.Order {
	orders := map[*sshauth.Decision]*link.Order{}
	var grants []string
	for _, target := range c.Plan.Targets {
		if d := target.Decision; d != nil && orders[d] == nil {
			orders[d] = &link.Order{
				ID: c.ID, Caller: c.User, Tool: c.Tool.Name, Args: c.Args, Input: c.Input,
				Permits: d.Permits, Approved: approved, Kept: c.Kept,
			}
			for _, permit := range d.Permits {
				grants = append(grants, permit.Grant)
			}
		}
	}
	slices.Sort(grants)
	c.Entry.Grant, c.Entry.Account = strings.Join(slices.Compact(grants), ","), c.Input.RunAs
	return orders
}

func (r *Router) send(ctx context.Context, host *inventory.Host, order *link.Order, t *tally) {
	plan, progress := t.call.Plan, t.call.Progress
	options := link.Options{Unasked: min(tool.MaxResult, max(minUnasked, unaskedBytes/len(plan.Targets)))}
	var reserved int64
	options.Reserve = func(ctx context.Context, size int) error {
		r.roomOnce.Do(func() { r.room = semaphore.NewWeighted(roomBytes) })
		err := r.room.Acquire(ctx, int64(size))
		if err == nil {
			reserved = int64(size)
		}
		return err
	}
	if progress != nil && plan.Plain {
		options.Events = func(e tool.Event) {
			if e.Progress != nil {
				progress(*e.Progress)
			}
		}
	}

	out, err := r.Daemon.Send(ctx, host, order, options)
	outcome := merge.Outcome{Host: host.Name, Result: out.JSON, Failed: out.Failed}
	if err != nil {
		outcome.Err = Explain(err, order.Input.Effect)
	}
	t.count(outcome)
	if reserved > 0 {
		r.room.Release(reserved)
	}
}

// Explain gives the true status of a call that a link did not answer: a change
// that was sent may have happened, and is never sent again.
func Explain(err error, effect tool.Effect) *tool.Error {
	sent, late := errors.Is(err, link.ErrNoAnswer), errors.Is(err, context.DeadlineExceeded)
	switch {
	case sent && effect.Changes():
		return tool.Errorf(tool.StatusUnknown, "outcome_unknown", "the change was sent, but %v; check the host before you send it again", err)
	case sent && late:
		return tool.Errorf(tool.StatusUnreachable, "timeout", "the host did not answer in time")
	case sent, errors.Is(err, link.ErrNotSent):
		return tool.Errorf(tool.StatusUnreachable, "unreachable", "%v", err)
	}
	return tool.AsError(err)
}

// tally passes outcomes on, reports progress, and remembers those that were not ok.
type tally struct {
	call *Call
	add  func(merge.Outcome)

	mu    sync.Mutex // guards the rest, and keeps progress in order
	done  int
	notOK map[tool.Status][]string
	// refusal is the first, which stands for all in the audit log.
	refusal *tool.Error
}

func (t *tally) count(o merge.Outcome) {
	t.add(o)
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.Err != nil || o.Failed {
		status := tool.StatusFailed
		if o.Err != nil && slices.Contains([]tool.Status{tool.StatusDenied, tool.StatusUnreachable, tool.StatusUnknown}, o.Err.Status) {
			status = o.Err.Status
		}
		if t.notOK == nil {
			t.notOK = map[tool.Status][]string{}
		}
		t.notOK[status] = append(t.notOK[status], o.Host)
		if status == tool.StatusDenied && t.refusal == nil {
			t.refusal = o.Err
		}
	}
	if t.done++; t.call.Progress != nil && !t.call.Plan.Plain {
		t.call.Progress(tool.Progress{Done: float64(t.done), Total: float64(len(t.call.Plan.Targets))})
	}
}

// summarise notes in the audit entry which hosts were not ok.
func (t *tally) summarise() {
	entry := &t.call.Entry
	if t.notOK == nil {
		return
	}
	entry.Status, entry.Outcomes = tool.StatusFailed, map[tool.Status]string{}
	for status, hosts := range t.notOK {
		if entry.Outcomes[status] = inventory.Fold(hosts); len(hosts) == t.done {
			entry.Status = status
		}
	}
	if t.refusal != nil {
		entry.Code, entry.Message = t.refusal.Code, t.refusal.Message
	}
	if entry.Status == tool.StatusDenied {
		entry.Event = audit.Refused
	}
}
