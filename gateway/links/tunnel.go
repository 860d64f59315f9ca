package links

import (
	"errors"
	"net"
	"slices"
	"sync"

	"fleetmcp/fleet/admin"
)

var errNoTunnel = errors.New("the host dials out, and has no connection to this gateway")

// tunnel is a connection that a node has made, through which it can be reached.
type tunnel struct{ open func() (net.Conn, error) }

type tunnels struct {
	mu      sync.Mutex
	kept    map[string][]*tunnel // by host, the newest last
	awaited map[callBack]chan *tunnel
}

type callBack struct{ host, login string }

func (ts *tunnels) add(host, login string, open func() (net.Conn, error)) (withdraw func(), err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t := &tunnel{open}
	if login != admin.TunnelLogin {
		select {
		case ts.awaited[callBack{host, login}] <- t:
			return func() {}, nil
		default:
			return nil, errors.New("this gateway asked for no such tunnel")
		}
	}
	if ts.kept == nil {
		ts.kept = map[string][]*tunnel{}
	}
	ts.kept[host] = append(ts.kept[host], t)
	return func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		if ts.kept[host] = slices.DeleteFunc(ts.kept[host], func(other *tunnel) bool { return other == t }); len(ts.kept[host]) == 0 {
			delete(ts.kept, host)
		}
	}, nil
}

// newest returns the host's latest tunnel, since an older one may be dead without our knowing.
func (ts *tunnels) newest(host string) (*tunnel, error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if kept := ts.kept[host]; len(kept) > 0 {
		return kept[len(kept)-1], nil
	}
	return nil, errNoTunnel
}

// await returns where a host's tunnel with this login will arrive.
func (ts *tunnels) await(c callBack) (arrival <-chan *tunnel, giveUp func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.awaited == nil {
		ts.awaited = map[callBack]chan *tunnel{}
	}
	ts.awaited[c] = make(chan *tunnel, 1)
	return ts.awaited[c], func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		delete(ts.awaited, c)
	}
}
