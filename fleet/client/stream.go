package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth/dial"
)

// ErrConnectionLost means that no reply will come. A change may still have been made.
var ErrConnectionLost = errors.New("the connection to the server was lost")

const (
	// maxMessage is far above any answer that a gateway would build.
	maxMessage = 1 << 30
	// cancelPatience bounds the wait to tell a stalled server of a cancellation.
	cancelPatience = time.Second
)

// OverSSH opens the subsystem mcp. Closing the client leaves conn open.
func OverSSH(ctx context.Context, conn ssh.Conn) (*Client, error) {
	channel, err := dial.Subsystem(ctx, conn, "mcp")
	if err != nil {
		return nil, err
	}
	return OverStream(channel), nil
}

// OverStream speaks newline-delimited JSON-RPC, as over a server's stdin and stdout.
func OverStream(conn io.ReadWriteCloser) *Client {
	s := &stream{
		Closer:   conn,
		outgoing: make(chan []byte),
		ended:    make(chan struct{}),
		waiting:  map[uint64]*waiter{},
	}
	go s.send(conn)
	go func() {
		s.cause = s.receive(conn)
		close(s.ended)
	}()
	return &Client{transport: s}
}

type stream struct {
	io.Closer
	outgoing chan []byte
	ended    chan struct{} // closed once cause is set
	cause    error

	mu      sync.Mutex // guards waiting
	waiting map[uint64]*waiter
}

type waiter struct {
	reply    chan *message
	progress chan Progress // nil unless asked for
}

func (s *stream) exchange(ctx context.Context, req *request) (*message, error) {
	line, err := json.Marshal(req, json.Deterministic(true))
	if err != nil {
		return nil, fmt.Errorf("cannot encode the request: %w", err)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	w := &waiter{reply: make(chan *message, 1)}
	if req.onProgress != nil {
		w.progress = make(chan Progress, 16)
	}
	s.mu.Lock()
	s.waiting[req.ID] = w
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		delete(s.waiting, req.ID)
		s.mu.Unlock()
	}()

	line = append(line, '\n')
	for unsent := s.outgoing; ; {
		select {
		case unsent <- line:
			unsent = nil
		case report := <-w.progress:
			req.onProgress(report)
		case msg := <-w.reply:
			for len(w.progress) > 0 {
				req.onProgress(<-w.progress)
			}
			return msg, nil
		case <-s.ended:
			if len(w.reply) == 0 {
				return nil, s.cause
			}
		case <-ctx.Done():
			if unsent == nil {
				s.cancel(req.ID)
			}
			return nil, context.Cause(ctx)
		}
	}
}

func (s *stream) cancel(id uint64) {
	line, _ := json.Marshal(request{Version: "2.0", Method: "notifications/cancelled", Params: params{RequestID: id}})
	select {
	case s.outgoing <- append(line, '\n'):
	case <-s.ended:
	case <-time.After(cancelPatience):
	}
}

// send does all writing, so that no caller is stuck behind a server that does not read.
func (s *stream) send(conn io.WriteCloser) {
	for {
		select {
		case line := <-s.outgoing:
			if _, err := conn.Write(line); err != nil {
				_ = conn.Close() // ends receive, which fails every call
			}
		case <-s.ended:
			return
		}
	}
}

func (s *stream) receive(conn io.Reader) error {
	lines := newLineScanner(conn)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		msg, err := decodeMessage(lines.Bytes())
		if err != nil {
			return err
		}
		if msg.ID == 0 && msg.Error != nil {
			// The server could not tell which request it rejects, so no caller can be sure of a reply.
			return msg.Error
		}
		s.deliver(msg)
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("%w: %w", ErrConnectionLost, err)
	}
	return ErrConnectionLost
}

func (s *stream) deliver(msg *message) {
	s.mu.Lock()
	w := s.waiting[cmp.Or(msg.ID, msg.Params.Token)]
	s.mu.Unlock()
	switch {
	case w == nil:
	case msg.Method == progressMethod:
		offer(w.progress, msg.Params.Progress)
	case msg.Method == "":
		offer(w.reply, msg)
	}
}

// offer drops the value when there is no room: a slow caller must not hold up the others.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// newLineScanner reads lines of any likely length in linear time. It differs from
// bufio.ScanLines in not searching again what it has searched, and in dropping a
// last line that was cut short.
func newLineScanner(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxMessage)
	searched := 0
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		i := bytes.IndexByte(data[searched:], '\n')
		if i < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		end := searched + i
		searched = 0
		return end + 1, data[:end], nil
	})
	return lines
}
