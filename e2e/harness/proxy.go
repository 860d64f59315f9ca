//go:build linux

package harness

import (
	"context"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// A Proxy is a stretch of network on loopback, which can be long or can break.
type Proxy struct {
	Address string

	oneWay time.Duration
	// era ends with a Break. Only the connections of the current one carry anything.
	era atomic.Pointer[era]
}

type era struct {
	ctx    context.Context
	hangUp context.CancelFunc
}

func newEra() *era {
	ctx, hangUp := context.WithCancel(context.Background())
	return &era{ctx, hangUp}
}

// StartProxy leads to an address, and adds roundTrip to each exchange. It ends with the test.
func StartProxy(t testing.TB, to string, roundTrip time.Duration) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	p := &Proxy{Address: listener.Addr().String(), oneWay: roundTrip / 2}
	p.era.Store(newEra())
	t.Cleanup(func() { p.era.Load().hangUp() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			e := p.era.Load()
			context.AfterFunc(e.ctx, func() { near.Close(); far.Close() })
			go p.carry(e, near, far)
			go p.carry(e, far, near)
		}
	}()
	return p
}

// Break leaves the connections of the moment half open, as a NAT that has forgotten
// them: neither end hears any more, not even a close, until hangUp. New ones work.
func (p *Proxy) Break() (hangUp func()) { return p.era.Swap(newEra()).hangUp }

func (p *Proxy) carry(e *era, from, to net.Conn) {
	type packet struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan packet, 256)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- packet{slices.Clone(buffer[:n]), time.Now().Add(p.oneWay)}
		}
	}()
	for next := range underWay {
		if time.Sleep(time.Until(next.due)); p.era.Load() == e {
			_, _ = to.Write(next.data) // the other direction notices a failure
		}
	}
	if p.era.Load() == e {
		to.Close()
	}
}
