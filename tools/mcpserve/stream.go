package mcpserve

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"golang.org/x/sync/semaphore"
)

const (
	// maxRunning is how many requests of one stream are served at once.
	maxRunning = 64
	// Behind those, a stream is read on until maxWaiting requests or backlogBytes
	// are unanswered, so that a cancellation gets past a queue.
	maxWaiting   = 1024
	backlogBytes = 2 * MaxMessage
	// stopGrace is how long cancelled calls get to clean up.
	stopGrace = 2 * time.Second
)

var errLineTooLong = errors.New("line too long")

// ServeStream serves one user on a stream of JSON messages, one a line, as SSH
// and stdio carry them. Each Write to w is one whole message.
//
// At the end of r it answers what it has read, and returns nil. A failed read
// or write, or the end of ctx, cancels the calls and is returned. A Read or a
// Write may then still be blocked, until the caller closes r and w.
func (s *Server) ServeStream(ctx context.Context, user string, r io.Reader, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	st := &stream{
		ctx: ctx, fail: cancel, w: w,
		backlog: semaphore.NewWeighted(backlogBytes), slots: make(chan struct{}, maxRunning), idle: make(chan func()),
	}
	st.session = s.NewSession(ctx, user, "", st.send)

	drained := make(chan struct{})
	go func() {
		defer close(drained)
		if err := st.read(bufio.NewReader(r)); err != nil {
			cancel(fmt.Errorf("reading from the client: %w", err))
		}
		close(st.session.hungUp)
		_ = st.backlog.Acquire(ctx, backlogBytes) // all of it is free once every reply is written
	}()
	select {
	case <-drained:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		st.awaitCalls()
	}
	return context.Cause(ctx)
}

type stream struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	session *Session

	backlog *semaphore.Weighted
	// A slot is held until the reply is written, so a client that does not read
	// stops its own calls and nobody else's.
	slots chan struct{}
	// idle hands work to a goroutine whose stack has already grown.
	idle chan func()

	writing sync.Mutex
	w       io.Writer
}

func (st *stream) read(r *bufio.Reader) error {
	for st.ctx.Err() == nil {
		line, err := readLine(r)
		switch {
		case errors.Is(err, errLineTooLong):
			st.accept(faulty(errorf(jsonrpc.CodeInvalidRequest, "a message may have at most %d MiB", MaxMessage>>20)), 0)
			continue
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case len(bytes.TrimSpace(line)) > 0:
			st.accept(Decode(line), len(line))
		}
		if err != nil {
			break
		}
	}
	return nil
}

// readLine returns a line that the caller may keep. One that is too long is
// skipped without being stored.
func readLine(r *bufio.Reader) ([]byte, error) {
	var pieces [][]byte
	for size := 0; ; {
		piece, err := r.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		switch size += len(piece); {
		case size > MaxMessage+len("\r\n") && more:
			pieces = nil
		case size > MaxMessage+len("\r\n"):
			return nil, errLineTooLong
		case more:
			pieces = append(pieces, bytes.Clone(piece))
		default:
			return bytes.Join(append(pieces, piece), nil), err
		}
	}
}

func (st *stream) accept(in *Input, size int) {
	work := st.session.Accept(st.ctx, in, st.send)
	if work == nil {
		return
	}
	// What changes the session is finished before the next line is read, as is
	// what must not wait behind slow calls.
	if m := in.messages[0]; !in.batch && (m.fault != nil || m.Method == "initialize" || m.Method == "logging/setLevel" || m.Method == "ping") {
		st.reply(work())
		return
	}
	weight := int64(max(size, backlogBytes/maxWaiting))
	if st.backlog.Acquire(st.ctx, weight) != nil {
		return
	}
	job := func() {
		defer st.backlog.Release(weight)
		select {
		case st.slots <- struct{}{}:
			st.reply(work())
			<-st.slots
		case <-st.ctx.Done():
		}
	}
	select {
	case st.idle <- job:
	default:
		go st.serve(job)
	}
}

// serve runs a job, and then others that arrive while it would be idle.
func (st *stream) serve(job func()) {
	const linger = 10 * time.Second
	timer := time.NewTimer(linger)
	for {
		job()
		timer.Reset(linger)
		select {
		case job = <-st.idle:
		case <-timer.C:
			return
		case <-st.ctx.Done():
			return
		}
	}
}

func (st *stream) reply(reply Reply) {
	if len(reply.Line) > 0 {
		_ = st.send(reply.Line) // a failure has ended the stream
	}
}

func (st *stream) send(line []byte) error {
	st.writing.Lock()
	defer st.writing.Unlock()
	if err := st.ctx.Err(); err != nil {
		return err
	}
	_, err := st.w.Write(line)
	if err != nil {
		st.fail(fmt.Errorf("writing to the client: %w", err))
	}
	return err
}

// awaitCalls lets cancelled calls end before a stdio process exits. It does not
// wait for good, since one may be stuck in a write.
func (st *stream) awaitCalls() {
	deadline := time.After(stopGrace)
	for range maxRunning {
		select {
		case st.slots <- struct{}{}:
		case <-deadline:
			return
		}
	}
}
