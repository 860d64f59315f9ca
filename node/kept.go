//go:build linux

package node

import (
	"context"
	"crypto/rand"
	"maps"
	"sync"

	"fleetmcp/fleet/link"
	"fleetmcp/tools/tool"
)

// A node remembers this many steps, and results up to this size.
const maxKeptCalls, maxKeptResult = 512, 16 << 10

// keptCalls are the steps of gateways' jobs. Each runs to its end even if its
// link does not last, and a gateway that has restarted can ask what came of it.
type keptCalls struct {
	mu sync.Mutex
	// instance changes whenever a call is forgotten. While it is the same, a call that is not here never came.
	instance string
	calls    map[keptKey]*keptCall
}

type keptKey struct{ gateway, caller, id string }

type keptCall struct {
	done chan struct{}
	out  tool.Output
	err  error
}

func newKeptCalls() *keptCalls {
	return &keptCalls{instance: rand.Text(), calls: map[keptKey]*keptCall{}}
}

func (k *keptCalls) currentInstance() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.instance
}

// claim returns the call of that key, and whether it is new.
func (k *keptCalls) claim(key keptKey) (call *keptCall, instance string, fresh bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if call = k.calls[key]; call != nil {
		return call, k.instance, false
	}
	if len(k.calls) >= maxKeptCalls {
		k.instance = rand.Text()
		maps.DeleteFunc(k.calls, func(_ keptKey, old *keptCall) bool {
			select {
			case <-old.done:
				return true
			default:
				return false
			}
		})
	}
	k.calls[key] = &keptCall{done: make(chan struct{})}
	return k.calls[key], k.instance, true
}

// run does the work, unless this call has come or been asked about before.
func (k *keptCalls) run(ctx context.Context, key keptKey, work func(context.Context) (tool.Output, error)) (tool.Output, error) {
	call, _, fresh := k.claim(key)
	if !fresh {
		return call.outcome(ctx)
	}
	defer close(call.done)
	out, err := work(context.WithoutCancel(ctx))
	if call.out, call.err = out, err; len(out.JSON) > maxKeptResult {
		call.out.JSON = []byte(`{"note":"the result was too large to keep"}`)
	}
	return out, err
}

// recall says what came of a call. One that has not come is shut out, in case it is still on its way.
func (k *keptCalls) recall(ctx context.Context, key keptKey, sentTo string) (tool.Output, error) {
	call, instance, fresh := k.claim(key)
	if fresh {
		if call.err = tool.Failed(link.CodeForgotten, "this node has no record of the call"); instance == sentTo {
			call.err = tool.Errorf(tool.StatusUnreachable, link.CodeNeverRan, "the link was lost before the change reached the host")
		}
		close(call.done)
	}
	return call.outcome(ctx)
}

func (c *keptCall) outcome(ctx context.Context) (tool.Output, error) {
	select {
	case <-c.done:
		return c.out, c.err
	case <-ctx.Done():
		return tool.Output{}, tool.Failed(link.CodeForgotten, "the call has not ended")
	}
}
