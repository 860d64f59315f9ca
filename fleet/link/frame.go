// Package link is the protocol between a gateway and a node, and between a
// node and its workers: calls multiplexed by id over one kept stream, with
// cancellation, events and keepalive. Results pass through as bytes.
//
// A frame is a kind (1 byte), a call's id and the payload's length (4 bytes
// each, big-endian), and the payload. Each end first sends a [Hello]. A long
// message is cut into parts, so that it never holds up another call, and a long
// result waits until the caller has room for it.
package link

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/tools/tool"
)

// Version is the protocol's version. Both ends must have the same.
const Version = 1

// Subsystem is the SSH subsystem that carries a link.
const Subsystem = "fleet-link"

type kind byte

const (
	kindHello kind = iota + 1
	kindPart       // the start or the middle of the message that follows under this id
	kindCall       // 4 bytes: the longest result to send unasked; then the request
	kindCancel
	kindEvent // a tool.Event
	kindOffer // 4 bytes: the size of a result that waits
	kindPull  // send it
	kindResult
	kindFailed // a result that reports a failure
	kindError  // a tool.Error
	kindPing
	kindPong
	kindBye // the server is stopping on purpose
)

const (
	headerSize = 9
	// partSize makes a frame fill one SSH packet.
	partSize   = 32<<10 - headerSize
	maxRequest = 16 << 20
	// maxCalls is how many calls one link may have in flight.
	maxCalls = 1024
)

// Hello is the greeting of either end.
type Hello struct {
	Version int `json:"version"`
	// Agent is the version of the program.
	Agent string `json:"agent,omitzero"`
	// RedactionKey, from a gateway, makes equal secrets compare equal across the fleet.
	RedactionKey []byte `json:"redaction_key,omitzero"`
	// The rest is a node's word about itself: shown to people, and never a reason to allow anything.
	OS      string `json:"os,omitzero"`
	Account string `json:"account,omitzero"`
	// Instance names the node's memory of kept calls: see [Recall].
	Instance string `json:"instance,omitzero"`
}

// lenientText lets an error name a file whose name is not UTF-8.
var lenientText = jsontext.AllowInvalidUTF8(true)

// ErrProtocol is what a peer that sends nonsense is hung up on with.
var ErrProtocol = errors.New("the other end does not speak the link protocol")

type header struct {
	kind kind
	id   uint32
	size int
}

// stream reads and writes frames. One goroutine reads; any may write.
type stream struct {
	conn   io.ReadWriteCloser
	reader *bufio.Reader
	head   [headerSize]byte
	// turn holds the write buffer. Waiters are served in order, and can give up.
	turn chan []byte
	// writes counts their starts and their ends, so it is odd during one.
	writes atomic.Uint32
}

func newStream(conn io.ReadWriteCloser) *stream {
	s := &stream{conn: conn, reader: bufio.NewReader(conn), turn: make(chan []byte, 1)}
	s.turn <- nil
	return s
}

func (s *stream) readHeader() (header, error) {
	if _, err := io.ReadFull(s.reader, s.head[:]); err != nil {
		return header{}, err
	}
	h := header{kind(s.head[0]), binary.BigEndian.Uint32(s.head[1:]), int(binary.BigEndian.Uint32(s.head[5:]))}
	if h.kind < kindHello || h.kind > kindBye || h.size > partSize {
		return header{}, ErrProtocol
	}
	return h, nil
}

// readPayload appends the frame's payload to message, which may not grow past limit.
func (s *stream) readPayload(h header, message []byte, limit int) ([]byte, error) {
	start := len(message)
	if start+h.size > limit {
		return nil, fmt.Errorf("%w: a message is longer than %d bytes", ErrProtocol, limit)
	}
	if start+h.size > cap(message) {
		message = slices.Grow(message, min(max(h.size, start), limit-start)) // doubling, where append grows by a quarter
	}
	message = message[:start+h.size]
	_, err := io.ReadFull(s.reader, message[start:])
	return message, err
}

// send writes a message: prefix, which is short, and then payload. If ctx ends
// first, the last frame has not been sent.
func (s *stream) send(ctx context.Context, k kind, id uint32, prefix, payload []byte) error {
	for {
		n, frameKind := len(payload), k
		if len(prefix)+n > partSize {
			n, frameKind = partSize-len(prefix), kindPart
		}
		var frame []byte
		select {
		case frame = <-s.turn:
		case <-ctx.Done():
			return ctx.Err()
		}
		frame = binary.BigEndian.AppendUint32(append(frame[:0], byte(frameKind)), id)
		frame = binary.BigEndian.AppendUint32(frame, uint32(len(prefix)+n))
		frame = append(append(frame, prefix...), payload[:n]...)
		s.writes.Add(1)
		_, err := s.conn.Write(frame)
		s.writes.Add(1)
		s.turn <- frame
		if err != nil || frameKind == k {
			return err
		}
		prefix, payload = nil, payload[n:]
	}
}

// signal writes a frame that has no payload. A failure shows when reading.
func (s *stream) signal(k kind, id uint32) { _ = s.send(context.Background(), k, id, nil, nil) }

func (s *stream) sendJSON(ctx context.Context, k kind, id uint32, v any) error {
	payload, err := json.Marshal(v, lenientText)
	if err != nil {
		return err
	}
	return s.send(ctx, k, id, nil, payload)
}

// greet exchanges greetings, and closes the stream if ctx ends first.
func (s *stream) greet(ctx context.Context, ours Hello) (theirs Hello, err error) {
	defer context.AfterFunc(ctx, func() { s.conn.Close() })()
	ours.Version = Version
	sent := make(chan error, 1)
	go func() { sent <- s.sendJSON(ctx, kindHello, 0, ours) }()

	h, err := s.readHeader()
	var payload []byte
	if err == nil {
		payload, err = s.readPayload(h, nil, partSize)
	}
	switch {
	case ctx.Err() != nil:
		return theirs, errors.New("no greeting came in time")
	case err != nil:
		return theirs, err
	case h.kind != kindHello, json.Unmarshal(payload, &theirs) != nil:
		return theirs, ErrProtocol
	case theirs.Version != Version:
		<-sent // so that the other end can say the same
		return theirs, tool.Failed("version_mismatch", "the other end (version %.40q) speaks link protocol %d and this one %d: upgrade the older",
			theirs.Agent, theirs.Version, Version)
	}
	return theirs, <-sent
}
