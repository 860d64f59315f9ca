package web

import (
	"context"
	"sync"

	"fleetmcp/tools/mcpserve/mcphttp"
)

// tokens remembers each valid token that has been used, so that all it opened
// can be ended when it stops being valid.
type tokens struct {
	authenticate func(token string) (user string, ok bool)

	// mu is held around authenticate, so no token slips in behind a recheck.
	mu     sync.Mutex
	leases map[string]*lease
}

type lease struct {
	caller mcphttp.Caller
	end    context.CancelFunc
}

func (t *tokens) admit(token string) (mcphttp.Caller, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	user, ok := t.check(token)
	if !ok {
		return mcphttp.Caller{}, false
	}
	if t.leases[token] == nil {
		l := &lease{caller: mcphttp.Caller{User: user}}
		l.caller.Valid, l.end = context.WithCancel(context.Background())
		t.leases[token] = l
	}
	return t.leases[token].caller, true
}

// check authenticates a token, and ends its lease if that no longer holds.
func (t *tokens) check(token string) (user string, ok bool) {
	user, ok = t.authenticate(token)
	if l := t.leases[token]; l != nil && (!ok || user != l.caller.User) {
		l.end()
		delete(t.leases, token)
	}
	return user, ok
}

func (t *tokens) recheck() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for token := range t.leases {
		t.check(token)
	}
}

func (t *tokens) endAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, l := range t.leases {
		l.end()
	}
	clear(t.leases)
}
