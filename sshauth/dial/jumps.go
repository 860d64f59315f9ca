package dial

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"fleetmcp/inventory"
)

// jumpTimeout bounds the login to a jump host, and its silence afterwards.
const jumpTimeout = 10 * time.Second

// RefusalPause is how long a refused login is not tried again, which keeps a wrong password from locking an account.
const RefusalPause = 5 * time.Minute

// Jumps keeps one connection to each jump host for all the hosts behind it,
// since OpenSSH takes only about ten handshakes at once. The zero value is ready.
type Jumps struct {
	mu   sync.Mutex
	hops map[string]*hop
}

// A hop is one attempt at a connection, whose outcome all who waited share.
type hop struct {
	ready chan struct{}
	conn  *Conn
	err   error
	// refused is when the login was, if it was. The hop is kept, so that the hosts behind it do not each try again.
	refused time.Time
}

// Open returns the connection to the last of a chain of jump hosts, for
// Target.Jump. It is nil for an empty chain. Only Close may close it.
func (j *Jumps) Open(ctx context.Context, chain []string, logins map[string]*inventory.Login) (last *Conn, err error) {
	var id strings.Builder // the whole way, so that a changed login gets a new connection
	for _, name := range chain {
		fmt.Fprintf(&id, "%q", *logins[name])
		if last, err = j.open(ctx, id.String(), logins[name], last); err != nil {
			return nil, fmt.Errorf("jump host %s: %w", name, err)
		}
	}
	return last, nil
}

func (j *Jumps) open(ctx context.Context, id string, login *inventory.Login, through *Conn) (*Conn, error) {
	j.mu.Lock()
	h := j.hops[id]
	if h == nil || !h.refused.IsZero() && time.Since(h.refused) > RefusalPause {
		if j.hops == nil {
			j.hops = map[string]*hop{}
		}
		h = &hop{ready: make(chan struct{})}
		j.hops[id] = h
		go j.hold(context.WithoutCancel(ctx), id, h, login, through) // others may be waiting when this caller gives up
	}
	j.mu.Unlock()
	select {
	case <-h.ready:
		return h.conn, h.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// hold connects, and forgets the connection once it has failed or ended.
func (j *Jumps) hold(ctx context.Context, id string, h *hop, login *inventory.Login, through *Conn) {
	ctx, cancel := context.WithTimeout(ctx, jumpTimeout)
	var target Target
	if target, h.err = TargetOf(ctx, login); h.err == nil {
		target.Jump = through
		h.conn, h.err = target.Dial(ctx)
	}
	cancel()
	if close(h.ready); h.err == nil {
		KeepAlive(h.conn, jumpTimeout, jumpTimeout)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if errors.Is(h.err, ErrLoginRefused) {
		h.refused = time.Now()
	} else {
		delete(j.hops, id)
	}
}

// Retry ends the pause after each refusal, as when a key or a password has changed.
func (j *Jumps) Retry() {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.hops, func(_ string, h *hop) bool { return !h.refused.IsZero() })
}

// Close ends every connection, and with it those that lead through it.
func (j *Jumps) Close() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, h := range j.hops {
		go func() {
			if <-h.ready; h.conn != nil {
				_ = h.conn.Close()
			}
		}()
	}
}
