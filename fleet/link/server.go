package link

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"fleetmcp/tools/tool"
)

const greetingTimeout = 10 * time.Second

// Handler answers one request. It may send events until it returns.
type Handler func(ctx context.Context, request []byte, events func(tool.Event)) (tool.Output, error)

// Server is the end of a link that answers calls.
type Server struct {
	// Peer is the caller's greeting.
	Peer Hello

	stream  *stream
	idle    chan func()
	waiting atomic.Bool // a goroutine is, on idle

	mu    sync.Mutex // guards calls
	calls map[uint32]*served
}

type served struct {
	cancel context.CancelFunc
	pulled chan struct{}
}

// Accept exchanges greetings with a caller.
func Accept(ctx context.Context, conn io.ReadWriteCloser, hello Hello) (*Server, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	s := &Server{stream: newStream(conn), idle: make(chan func()), calls: map[uint32]*served{}}
	var err error
	s.Peer, err = s.stream.greet(ctx, hello)
	return s, err
}

// Goodbye tells the caller that this end is stopping on purpose.
func (s *Server) Goodbye(ctx context.Context) { _ = s.stream.send(ctx, kindBye, 0, nil, nil) }

// Serve answers calls until the stream or ctx ends. The calls still running
// are then cancelled, and it waits for them.
func (s *Server) Serve(ctx context.Context, handle Handler) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { s.stream.conn.Close() })

	partial, held := map[uint32][]byte{}, 0
	for {
		h, err := s.stream.readHeader()
		var message []byte
		if err == nil {
			message, err = s.stream.readPayload(h, partial[h.id], maxRequest)
		}
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		held -= len(partial[h.id])
		delete(partial, h.id)

		switch {
		case h.kind == kindPart && held < 8*maxRequest && len(partial) < maxCalls:
			partial[h.id], held = message, held+len(message)
		case h.kind == kindCall && len(message) >= 4:
			callCtx, call := s.begin(ctx, h.id)
			if call == nil {
				return ErrProtocol
			}
			work := func() { s.answer(callCtx, h.id, call, message, handle) }
			select {
			case s.idle <- work:
			default:
				running.Go(func() { s.work(ctx, work) })
			}
		case h.kind == kindCancel, h.kind == kindPull:
			s.steer(h)
		case h.kind == kindPing:
			// In line, so that a caller that floods and never reads stalls only itself.
			s.stream.signal(kindPong, 0)
		default:
			return ErrProtocol
		}
	}
}

// work does one piece of work. One such goroutine then stays for more, since
// growing a new stack costs as much as a small call does.
func (s *Server) work(ctx context.Context, work func()) {
	for work(); s.waiting.CompareAndSwap(false, true); work() {
		select {
		case work = <-s.idle:
			s.waiting.Store(false)
		case <-ctx.Done():
			return
		}
	}
}

// begin registers a call, unless the caller breaks the protocol by it.
func (s *Server) begin(ctx context.Context, id uint32) (context.Context, *served) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[id] != nil || len(s.calls) >= maxCalls {
		return nil, nil
	}
	call := &served{pulled: make(chan struct{}, 1)}
	ctx, call.cancel = context.WithCancel(ctx)
	s.calls[id] = call
	return ctx, call
}

func (s *Server) steer(h header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch call := s.calls[h.id]; {
	case call == nil:
	case h.kind == kindCancel:
		call.cancel()
	case len(call.pulled) == 0:
		call.pulled <- struct{}{}
	}
}

// answer always ends with one last frame, even after a cancel: by that the
// caller knows that the work has stopped.
func (s *Server) answer(ctx context.Context, id uint32, call *served, message []byte, handle Handler) {
	defer call.cancel()
	always := context.WithoutCancel(ctx)
	out, err := handle(ctx, message[4:], func(e tool.Event) { _ = s.stream.sendJSON(always, kindEvent, id, e) })
	if size := uint32(len(out.JSON)); err == nil && size > binary.BigEndian.Uint32(message) {
		_ = s.stream.send(always, kindOffer, id, binary.BigEndian.AppendUint32(nil, size), nil)
		select {
		case <-call.pulled:
		case <-ctx.Done():
			err = ctx.Err()
		}
	}

	// The id is free before the caller can learn so.
	s.mu.Lock()
	delete(s.calls, id)
	s.mu.Unlock()
	switch {
	case err != nil:
		_ = s.stream.sendJSON(always, kindError, id, tool.AsError(err))
	case out.Failed:
		_ = s.stream.send(always, kindFailed, id, nil, out.JSON)
	default:
		_ = s.stream.send(always, kindResult, id, nil, out.JSON)
	}
}
