package link

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"fleetmcp/tools/tool"
)

func pair(t *testing.T, handle Handler) *Client {
	t.Helper()
	ours, theirs := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		if server, err := Accept(t.Context(), theirs, Hello{}); err == nil {
			_ = server.Serve(t.Context(), handle)
		}
	}()
	client, err := Dial(t.Context(), ours, Hello{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close(); <-served })
	return client
}

func echo(_ context.Context, request []byte, _ func(tool.Event)) (tool.Output, error) {
	return tool.Output{JSON: request}, nil
}

func TestEachCallGetsItsOwnAnswer(t *testing.T) {
	client := pair(t, echo)
	var calls sync.WaitGroup
	for seed := range 100 {
		calls.Go(func() {
			random := rand.NewChaCha8([32]byte{byte(seed)})
			request := make([]byte, max(0, seed%5*partSize+seed/5-10)) // around each boundary of a part
			_, _ = random.Read(request)
			reserved := 0
			out, err := client.Call(t.Context(), request, Options{
				Unasked: partSize, Reserve: func(_ context.Context, size int) error { reserved = size; return nil },
			})
			if err != nil || !bytes.Equal(out.JSON, request) || (reserved == len(request)) != (len(request) > partSize || len(request) == 0) {
				t.Errorf("%d bytes: got %d, reserved %d: %v", len(request), len(out.JSON), reserved, err)
			}
		})
	}
	calls.Wait()
}

func TestALongResultComesToACallerThatReservesNothing(t *testing.T) {
	request := make([]byte, 100)
	if out, err := pair(t, echo).Call(t.Context(), request, Options{Unasked: 10}); len(out.JSON) != len(request) {
		t.Errorf("got %d bytes: %v", len(out.JSON), err)
	}
}

func TestOneLinkReservesOneLargestResultAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		half := make([]byte, tool.MaxResult/2)
		client := pair(t, func(context.Context, []byte, func(tool.Event)) (tool.Output, error) {
			return tool.Output{JSON: half}, nil
		})
		var calls sync.WaitGroup
		reserving, room := make(chan int, 4), make(chan error)
		for range cap(reserving) {
			calls.Go(func() {
				out, err := client.Call(t.Context(), nil, Options{Unasked: 1, Reserve: func(_ context.Context, size int) error {
					reserving <- size
					return <-room
				}})
				if len(out.JSON) != len(half) {
					t.Errorf("got %d bytes: %v", len(out.JSON), err)
				}
			})
		}
		if synctest.Wait(); len(reserving) != 2 {
			t.Errorf("%d calls hold room for half of the largest result each", len(reserving))
		}
		close(room)
		calls.Wait()
	})
}

func TestASlowCallHoldsUpNoOtherAndCanBeCancelled(t *testing.T) {
	client := pair(t, func(ctx context.Context, request []byte, events func(tool.Event)) (tool.Output, error) {
		if string(request) == "slow" {
			events(tool.Event{Progress: &tool.Progress{Done: 1}})
			<-ctx.Done()
			return tool.Output{}, tool.Failed("stopped", "it was stopped")
		}
		return echo(ctx, request, events)
	})
	ctx, cancel := context.WithCancel(t.Context())
	_, err := client.Call(ctx, []byte("slow"), Options{Linger: time.Minute, Events: func(tool.Event) {
		go func() {
			defer cancel()
			if out, err := client.Call(t.Context(), []byte("quick"), Options{}); string(out.JSON) != "quick" {
				t.Errorf("the quick call: %v", err)
			}
		}()
	}})
	if tool.AsError(err).Code != "stopped" {
		t.Errorf("the slow call: %v", err)
	}
}

// scripted is a peer that greets, reads one call, and then sends what it is given.
type scripted struct {
	io.Reader
	called chan struct{}
	once   sync.Once
}

func (s *scripted) Write(p []byte) (int, error) {
	if kind(p[0]) == kindCall {
		s.once.Do(func() { close(s.called) })
	}
	return len(p), nil
}

func (s *scripted) Close() error { return nil }

type after struct {
	ready <-chan struct{}
	io.Reader
}

func (a after) Read(p []byte) (int, error) { <-a.ready; return a.Reader.Read(p) }

func frame(k kind, id uint32, payload string) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte{byte(k)}, id), uint32(len(payload)))) + payload
}

func greeting(version int) string { return frame(kindHello, 0, fmt.Sprintf(`{"version":%d}`, version)) }

func callAgainst(t *testing.T, reply io.Reader) (*Client, tool.Output, error) {
	peer := &scripted{called: make(chan struct{})}
	peer.Reader = io.MultiReader(strings.NewReader(greeting(Version)), after{peer.called, reply})
	client, err := Dial(t.Context(), peer, Hello{})
	if err != nil {
		t.Fatal(err)
	}
	out, err := client.Call(t.Context(), nil, Options{Unasked: 100, Reserve: func(context.Context, int) error { return nil }})
	return client, out, err
}

type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestAPeerThatSendsNonsenseIsHungUpOn(t *testing.T) {
	for name, reply := range map[string]io.Reader{
		"garbage":               strings.NewReader("HTTP/1.1 200 OK\r\n\r\n"),
		"another call's answer": strings.NewReader(frame(kindResult, 2, "{}")),
		"too large an offer":    strings.NewReader(frame(kindOffer, 1, "\xff\xff\xff\xff")),
		"a pong unasked":        strings.NewReader(frame(kindPong, 0, "")),
		"endless parts":         strings.NewReader(strings.Repeat(frame(kindPart, 1, strings.Repeat("x", partSize)), 10)),
		"endless events":        endless(frame(kindEvent, 1, "{}")),
	} {
		if client, _, err := callAgainst(t, reply); !errors.Is(err, ErrNoAnswer) || !errors.Is(client.Err(), ErrProtocol) {
			t.Errorf("%s: %v", name, err)
		} else if _, err := client.Call(t.Context(), nil, Options{}); !errors.Is(err, ErrNotSent) {
			t.Errorf("%s: the next call: %v", name, err)
		}
	}
}

func TestAnotherVersionIsNamed(t *testing.T) {
	_, err := Dial(t.Context(), &scripted{Reader: strings.NewReader(greeting(Version + 1))}, Hello{})
	if err == nil || tool.AsError(err).Code != "version_mismatch" {
		t.Errorf("got %v", err)
	}
}

func TestASilentPeerEndsTheLink(t *testing.T) {
	client, err := Dial(t.Context(), &scripted{Reader: io.MultiReader(strings.NewReader(greeting(Version)), after{t.Context().Done(), strings.NewReader("")})}, Hello{})
	if err != nil {
		t.Fatal(err)
	}
	if client.KeepAlive(time.Millisecond, 5*time.Millisecond); !errors.Is(client.Err(), ErrSilent) {
		t.Errorf("got %v", client.Err())
	}
}

func FuzzClient(f *testing.F) {
	f.Add(frame(kindEvent, 1, "{}") + frame(kindOffer, 1, "\x00\x00\x01\x00") + frame(kindResult, 1, "{}"))
	f.Add(frame(kindError, 1, `{"code":"x"}`) + frame(kindBye, 0, ""))
	f.Fuzz(func(t *testing.T, reply string) {
		client, out, err := callAgainst(t, strings.NewReader(reply))
		<-client.Done()
		if err == nil && len(out.JSON) > len(reply) {
			t.Errorf("%d bytes came of %d", len(out.JSON), len(reply))
		}
	})
}

func FuzzServer(f *testing.F) {
	f.Add(frame(kindPart, 1, "\x00\x00\x00\x01") + frame(kindCall, 1, "{}") + frame(kindPull, 1, "") + frame(kindPing, 0, "") + frame(kindCancel, 1, ""))
	f.Fuzz(func(t *testing.T, calls string) {
		server, err := Accept(t.Context(), &scripted{Reader: strings.NewReader(greeting(Version) + calls)}, Hello{})
		if err == nil {
			err = server.Serve(t.Context(), echo)
		}
		if err != nil && !errors.Is(err, ErrProtocol) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Error(err)
		}
	})
}

func TestAPeerThatSendsButNeverReadsEndsTheLink(t *testing.T) {
	ours, theirs := net.Pipe()
	go func() {
		_, _ = io.WriteString(theirs, greeting(Version))
		_, _ = io.CopyN(io.Discard, theirs, int64(len(greeting(Version)))+1) // and the call's first byte
		for part := frame(kindPart, 1, strings.Repeat("x", partSize)); ; time.Sleep(5 * time.Millisecond) {
			if _, err := io.WriteString(theirs, part); err != nil {
				return
			}
		}
	}()
	client, err := Dial(t.Context(), ours, Hello{})
	if err != nil {
		t.Fatal(err)
	}
	go client.KeepAlive(50*time.Millisecond, 100*time.Millisecond)
	if _, err := client.Call(t.Context(), nil, Options{}); !errors.Is(err, ErrSilent) {
		t.Errorf("got %v", err)
	}
}
