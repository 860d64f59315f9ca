package dial

import (
	"context"
	"errors"
	"time"
)

// headStart is how long an address is tried alone before the next joins in.
const headStart = 300 * time.Millisecond

// First connects to one server that may be at any of the addresses, the earlier preferred.
func First(ctx context.Context, addresses []string, connect func(ctx context.Context, address string) (*Conn, error)) (*Conn, string, error) {
	type outcome struct {
		index int
		conn  *Conn
		err   error
	}
	outcomes, done := make(chan outcome), make(chan struct{})
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer close(done)
	failures := make([]error, len(addresses))
	for started, ended := 0, 0; ended < len(addresses); {
		var next <-chan time.Time
		if index := started; index < len(addresses) {
			started, next = started+1, time.After(headStart)
			go func() {
				conn, err := connect(ctx, addresses[index])
				select {
				case outcomes <- outcome{index, conn, err}:
				case <-done:
					if err == nil {
						conn.Close()
					}
				}
			}()
		}
		select {
		case <-next:
		case o := <-outcomes:
			if o.err == nil {
				return o.conn, addresses[o.index], nil
			}
			failures[o.index], ended = o.err, ended+1
		}
	}
	if len(addresses) == 0 {
		return nil, "", errors.New("no address is known")
	}
	return nil, "", errors.Join(failures...)
}
