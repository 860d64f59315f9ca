//go:build chaos

package chaos

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/fleet/link"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/server"
	"fleetmcp/tools/tool"
)

// liarsCode is the error with which a liar answers while it behaves.
const liarsCode = "only_pretending"

// The kinds of frame that liars forge or replace, as package link numbers them.
const framePart, frameEvent, frameResult, frameError = 2, 5, 8, 10

// A liar stands in for a broken node, which the real program cannot be made into.
type liar struct {
	name string
	// entry is its part of hosts.toml.
	entry string
	lie   atomic.Pointer[lie]
	links atomic.Int64
}

// A lie is written in place of the answer to a call.
type lie func(w io.Writer, id uint32) error

func startLiar(t *testing.T, name string) *liar {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	key := sshauth.KeyFromSeed(bytes.Repeat([]byte(name), 32)[:32])
	l := &liar{name: name, entry: planted.Alias(name, listener.Addr().String(), sshauth.KeyLine(key.PublicKey()))}
	log := audit.New(audit.Options{Dir: t.TempDir()})
	t.Cleanup(func() { log.Close() })
	s := &server.Server{
		HostKey: key, Audit: log,
		Identify: func(ssh.ConnMetadata, ssh.PublicKey) (sshauth.Identity, error) {
			return sshauth.Identity{User: "gateway"}, nil
		},
		Subsystem: func(*server.Peer, string) (server.Handler, error) { return l.serve, nil },
	}
	go s.Serve(t.Context(), listener) //nolint:errcheck // a liar that is not heard fails its fault
	return l
}

func (l *liar) serve(ctx context.Context, channel ssh.Channel) error {
	l.links.Add(1)
	gateway, err := link.Accept(ctx, lying{channel, l}, link.Hello{})
	if err != nil {
		return err
	}
	return gateway.Serve(ctx, func(context.Context, []byte, func(tool.Event)) (tool.Output, error) {
		return tool.Output{}, tool.Failed(liarsCode, "this is no node")
	})
}

// lying gets one whole frame in each Write.
type lying struct {
	ssh.Channel
	liar *liar
}

func (c lying) Write(frame []byte) (int, error) {
	if lie := c.liar.lie.Load(); lie != nil && frame[0] == frameError {
		return len(frame), (*lie)(c.Channel, binary.BigEndian.Uint32(frame[1:]))
	}
	return c.Channel.Write(frame)
}

// tells is the fault in which each call gets the next of these lies.
func (l *liar) tells(name string, lies func(r *rand.Rand) []lie) *fault {
	return &fault{name: name, hosts: []string{l.name}, strike: func(t *testing.T, r *rand.Rand, wait func()) {
		var told atomic.Int64
		all := lies(r)
		told.Store(r.Int64N(int64(len(all))))
		l.lie.Store(new(lie(func(w io.Writer, id uint32) error { return all[int(told.Add(1))%len(all)](w, id) })))
		l.links.Store(0)
		during := periodOf(wait)
		if links, lasted := l.links.Load(), during.to.Sub(during.from); float64(links) > 1+lasted.Seconds() {
			t.Errorf("the gateway gave it %d links in %s", links, lasted)
		}
		l.lie.Store(nil)
	}}
}

func frame(kind byte, id uint32, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{kind}, id), uint32(len(payload))), payload...)
}

func garbage(r *rand.Rand) []lie {
	noise := make([]byte, 100+r.IntN(5000))
	for i := range noise {
		noise[i] = byte(r.Uint32())
	}
	send := func(data func(id uint32) []byte) lie {
		return func(w io.Writer, id uint32) error { _, err := w.Write(data(id)); return err }
	}
	return []lie{
		send(func(uint32) []byte { return noise }),
		send(func(id uint32) []byte { return frame(frameResult, id, noise) }),
		send(func(id uint32) []byte { return frame(frameResult, id+1<<20, []byte(`{"content":"unasked"}`)) }),
		// Passed on as it is, this would be a second message to the client.
		send(func(id uint32) []byte {
			return frame(frameResult, id, []byte("{}}}\n"+`{"jsonrpc":"2.0","id":1,"result":{"structuredContent":{"content":"forged"}`))
		}),
	}
}

func endlessFrames(*rand.Rand) []lie {
	forever := func(kind byte, payload []byte, inOneWrite int) lie {
		return func(w io.Writer, id uint32) (err error) {
			// The gateway hangs up long before this much.
			for data, sent := bytes.Repeat(frame(kind, id, payload), inOneWrite), 0; err == nil && sent < 1<<30; sent += len(data) {
				_, err = w.Write(data)
			}
			return err
		}
	}
	return []lie{
		forever(framePart, bytes.Repeat([]byte{' '}, 32<<10-9), 1),
		forever(frameEvent, []byte("{}"), 1000),
	}
}
