package storage

import (
	"context"
	"sync"
	"time"

	"fleetmcp/tools/tool"
)

// patience is how long a mount may take to answer before it counts as stuck.
const patience = 2 * time.Second

var errStuck = tool.Failed("mount_stuck", "the mount does not answer")

// A system call on a dead mount cannot be cancelled, and keeps its thread. The
// threads belong to the process, and so must the record that keeps a second
// one from joining the first.
var (
	spaces probes[space]
	links  probes[string]
)

// probes runs at most one system call for each key at a time.
type probes[T any] struct{ running sync.Map }

type probe[T any] struct {
	deadline time.Time
	done     chan struct{} // closed once value and err are set
	value    T
	err      error
}

// start returns the probe that is running for key, or starts ask as a new one.
func (ps *probes[T]) start(key string, ask func() (T, error)) *probe[T] {
	p := &probe[T]{deadline: time.Now().Add(patience), done: make(chan struct{})}
	if earlier, ok := ps.running.LoadOrStore(key, p); ok {
		return earlier.(*probe[T])
	}
	go func() {
		p.value, p.err = ask()
		ps.running.Delete(key)
		close(p.done)
	}()
	return p
}

// wait gives up at the probe's own deadline, so a mount that is known to be
// stuck delays no later call.
func (p *probe[T]) wait(ctx context.Context) (value T, err error) {
	select {
	case <-p.done:
	case <-ctx.Done():
		return value, ctx.Err()
	case <-time.After(time.Until(p.deadline)):
	}
	select { // both may have been ready, after a wait for another probe
	case <-p.done:
		return p.value, p.err
	default:
		return value, errStuck
	}
}
