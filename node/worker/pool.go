//go:build linux

package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/link/wire"
	"fleetmcp/node/hush"
	"fleetmcp/tools/command"
	"fleetmcp/tools/tool"
)

const (
	// lifetime is how long a worker takes new calls. So an idle one ends, and a
	// change to an account's groups takes effect.
	lifetime = 5 * time.Minute
	// A tool gets overtime to report its own timeout, and linger to stop after a
	// cancel. Together they stay below the grace that the gateway gives a host.
	overtime = 4 * time.Second
	linger   = 3 * time.Second
	// A result longer than unannounced says its size first, so that its buffer is made once.
	unannounced = 128 << 10
	// maxWorkers bounds a grant of run_as = ["*"], and a mount that hangs worker after worker.
	maxWorkers = 64
)

// Options are what a pool's workers have in common.
type Options struct {
	// Unprivileged is the account of a call that names none.
	Unprivileged string
	// StateDir holds a folder for each account; it may be empty.
	StateDir     string
	DockerSocket string
	// Protected are patterns of the paths that no grant opens.
	Protected []string
	// GatewayState is where a gateway on this machine would keep its keys. No worker becomes its owner, unless that is root.
	GatewayState string
}

// Pool starts workers on demand, and replaces those that crash or hang.
type Pool struct {
	running sync.WaitGroup
	rest    hush.Rest // of the node, whose every call comes by here

	mu      sync.Mutex // guards the rest, and each process's busy and retired
	options Options
	current map[string]*process // by account
	all     map[*process]struct{}
}

// NewPool returns a pool with no worker yet.
func NewPool(options Options) *Pool {
	return &Pool{options: options, current: map[string]*process{}, all: map[*process]struct{}{}}
}

// Protected returns the patterns of the paths that no grant opens.
func (p *Pool) Protected() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.options.Protected
}

// Run has the account's worker do a job. Its error is always a *tool.Error.
func (p *Pool) Run(ctx context.Context, account string, in *tool.Input, job *Job, events func(tool.Event)) (tool.Output, error) {
	defer p.rest.Stir()
	request := wire.Pack(job.fields)
	ctx, cancel := context.WithTimeout(ctx, in.Timeout+overtime)
	defer cancel()
	out, err := p.call(ctx, account, request, events)
	if errors.Is(err, link.ErrNotSent) && ctx.Err() == nil {
		out, err = p.call(ctx, account, request, events) // the worker had died while idle
	}
	switch {
	case err == nil:
		return out, nil
	case errors.Is(err, link.ErrNoAnswer) && in.Effect.Changes():
		return out, tool.Errorf(tool.StatusUnknown, "outcome_unknown", "the worker began the change, but %v; check the host before you send it again", err)
	case errors.Is(err, link.ErrNoAnswer) && ctx.Err() == nil:
		return out, tool.Failed("worker_failed", "the worker of %s died or froze (%v); the next call starts another, and the node's log may say why", account, err)
	}
	return out, tool.AsError(err)
}

func (p *Pool) call(ctx context.Context, account string, request []byte, events func(tool.Event)) (tool.Output, error) {
	w, err := p.acquire(account)
	if err != nil {
		return tool.Output{}, err
	}
	defer p.release(w)
	select {
	case <-w.ready:
	case <-ctx.Done():
		return tool.Output{}, ctx.Err()
	}
	if w.err != nil {
		return tool.Output{}, w.err
	}
	out, err := w.client.Call(ctx, request, link.Options{Linger: linger, Unasked: unannounced, Events: func(e tool.Event) {
		if e.Detach != 0 {
			go detach(w.pid, e.Detach)
		} else if events != nil {
			events(e)
		}
	}})
	// A call that would not stop is stuck in the kernel, and goes only with its process.
	if errors.Is(err, link.ErrNoAnswer) || w.client.Err() != nil {
		p.retire(w)
	}
	return out, err
}

func detach(worker, pid int) {
	ctx, cancel := context.WithTimeout(context.Background(), linger)
	defer cancel()
	if err := command.Adopt(ctx, worker, pid); err != nil {
		slog.Warn("a background command got no scope of its own", "error", err)
	}
}

func (p *Pool) acquire(account string) (*process, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.current[account]
	switch {
	case w != nil:
	case p.current == nil:
		return nil, tool.Failed("stopping", "the node is stopping")
	case len(p.all) >= maxWorkers:
		return nil, tool.Failed("too_many_workers", "%d workers run here already: try again when their calls have ended", maxWorkers)
	default:
		w = newProcess(account)
		p.current[account], p.all[w] = w, struct{}{}
		options := p.options
		p.running.Go(func() {
			defer time.AfterFunc(lifetime, func() { p.retire(w) }).Stop()
			w.live(options, func() { p.retire(w) })
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.all, w)
		})
	}
	w.busy++
	return w, nil
}

func (p *Pool) release(w *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.busy--; w.busy == 0 && w.retired {
		w.stop()
	}
}

// retire gives a worker no more calls, and ends it after its last.
func (p *Pool) retire(w *process) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retireLocked(w)
}

func (p *Pool) retireLocked(w *process) {
	if p.current[w.account] == w {
		delete(p.current, w.account)
	}
	if w.retired = true; w.busy == 0 {
		w.stop()
	}
}

// Reset has later calls run by new workers, with these options.
func (p *Pool) Reset(options Options) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.options = options
	for _, w := range p.current {
		p.retireLocked(w)
	}
}

// Close cancels every call, and waits until the workers have gone.
func (p *Pool) Close() {
	p.mu.Lock()
	p.current = nil
	for w := range p.all {
		w.stop()
	}
	p.mu.Unlock()
	p.running.Wait()
}
