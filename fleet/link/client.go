package link

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/semaphore"

	"fleetmcp/tools/tool"
)

// The ways in which a call ends without an answer. Each is wrapped with its cause.
var (
	// ErrNotSent means that the other end cannot have seen the call.
	ErrNotSent = errors.New("the call was not sent")
	// ErrNoAnswer means that the call may or may not have run.
	ErrNoAnswer = errors.New("no answer came")
)

// Two of the reasons why a link ends.
var (
	ErrLeft   = errors.New("the node has stopped")
	ErrSilent = errors.New("there was no sign of life")
)

const (
	maxNotice = 64 << 10 // an event or an error
	// maxEvents bounds the events of one call, so that a flood ends the link.
	maxEvents = 100_000
)

// Client is the end of a link that makes calls. It is safe for concurrent use.
type Client struct {
	// Peer is the other end's greeting.
	Peer Hello

	stream *stream
	done   chan struct{}
	// share is how much of the caller's room this link may hold. A host that
	// offers results and then stalls must leave room for the others.
	share *semaphore.Weighted

	mu     sync.Mutex // guards the rest
	calls  map[uint32]*pending
	lastID uint32
	err    error
	heard  time.Time // when an answer, or a part of one, last came
	pinged bool
}

// Options adjust one call.
type Options struct {
	// Events takes the call's events. It runs on the link's reader, and must not block.
	Events func(tool.Event)
	// Unasked is the longest result that may come without Reserve; 0 is any.
	Unasked int
	// Reserve, if set, waits until there is room for a longer result.
	Reserve func(ctx context.Context, size int) error
	// Linger is how long to wait, after ctx ends, for the other end to stop the work.
	Linger time.Duration
}

// pending is a call whose last frame has not come. Only the reader touches it,
// but for the channel.
type pending struct {
	events  func(tool.Event)
	replies chan reply // an offer, the answer, and the link's end: never more
	message []byte
	room    int // how long a result may be
	offered bool
	notices int
}

type reply struct {
	offer int
	out   tool.Output
	err   error
}

// Dial exchanges greetings over conn, within ctx, and then owns conn.
func Dial(ctx context.Context, conn io.ReadWriteCloser, hello Hello) (*Client, error) {
	c := &Client{stream: newStream(conn), done: make(chan struct{}), share: semaphore.NewWeighted(tool.MaxResult), calls: map[uint32]*pending{}}
	var err error
	if c.Peer, err = c.stream.greet(ctx, hello); err != nil {
		conn.Close()
		return nil, err
	}
	c.heard = time.Now()
	go func() { c.fail(c.read()) }()
	return c, nil
}

// Call sends a request and waits for its answer. The error is the other end's
// *tool.Error, or wraps ErrNotSent or ErrNoAnswer.
func (c *Client) Call(ctx context.Context, request []byte, o Options) (tool.Output, error) {
	p := &pending{events: o.Events, replies: make(chan reply, 3), room: cmp.Or(o.Unasked, tool.MaxResult)}
	unasked := binary.BigEndian.AppendUint32(nil, uint32(p.room))
	id, err := c.register(p, len(request))
	if err = cmp.Or(err, ctx.Err()); err != nil {
		c.forget(id)
		return tool.Output{}, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	if err := c.stream.send(ctx, kindCall, id, unasked, request); err != nil {
		if errors.Is(err, ctx.Err()) {
			c.forget(id)
			go c.stream.signal(kindCancel, id) // to drop the parts that were sent
			return tool.Output{}, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		c.fail(err)
	}

	for ctx.Err() == nil {
		select {
		case r := <-p.replies:
			if r.offer == 0 {
				return r.out, r.err
			}
			if c.share.Acquire(ctx, int64(r.offer)) != nil {
				break
			}
			defer c.share.Release(int64(r.offer)) // a call has one offer at most
			if o.Reserve == nil || o.Reserve(ctx, r.offer) == nil {
				_ = c.stream.send(ctx, kindPull, id, nil, nil) // a failure shows as the link's end
			}
		case <-ctx.Done():
		}
	}
	go c.stream.signal(kindCancel, id)
	select {
	case r := <-p.replies:
		if r.offer == 0 {
			return r.out, r.err
		}
	case <-time.After(o.Linger):
	}
	return tool.Output{}, fmt.Errorf("%w: %w", ErrNoAnswer, ctx.Err())
}

func (c *Client) register(p *pending, size int) (uint32, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.err != nil:
		return 0, c.err
	case size+4 > maxRequest:
		return 0, fmt.Errorf("it has more than %d bytes", maxRequest)
	case len(c.calls) >= maxCalls:
		return 0, fmt.Errorf("%d calls are in flight already", maxCalls)
	}
	for c.lastID++; c.lastID == 0 || c.calls[c.lastID] != nil; {
		c.lastID++
	}
	c.calls[c.lastID] = p
	return c.lastID, nil
}

func (c *Client) forget(id uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, id)
}

// read takes frames until the link ends, and returns why. The other end is not
// trusted: whatever it sends unasked, or beyond a limit, ends the link.
func (c *Client) read() error {
	for {
		h, err := c.stream.readHeader()
		if err != nil {
			return err
		}
		c.mu.Lock()
		p, expectedPong := c.calls[h.id], h.kind == kindPong && h.size == 0 && c.pinged
		if expectedPong {
			c.pinged = false
		}
		if expectedPong || h.kind != kindEvent && h.size > 0 {
			c.heard = time.Now()
		}
		c.mu.Unlock()
		switch {
		case expectedPong:
		case h.kind == kindBye:
			return ErrLeft
		case p == nil, h.kind == kindPart && h.size != partSize:
			return ErrProtocol
		default:
			if err := c.deliver(h, p); err != nil {
				return err
			}
		}
	}
}

func (c *Client) deliver(h header, p *pending) (err error) {
	if p.offered && h.kind == kindPart && p.message == nil {
		p.message = make([]byte, 0, p.room) // its size is known, and growing would leave as much garbage
	}
	if p.message, err = c.stream.readPayload(h, p.message, max(p.room, maxNotice)); err != nil || h.kind == kindPart {
		return err
	}
	message := p.message
	p.message = nil
	var (
		event   tool.Event
		failure tool.Error
	)
	switch {
	case h.kind == kindEvent && p.notices < maxEvents && json.Unmarshal(message, &event) == nil:
		if p.notices++; p.events != nil {
			p.events(event)
		}
	case h.kind == kindOffer && len(message) == 4 && !p.offered:
		size := int(binary.BigEndian.Uint32(message))
		if size <= p.room || size > tool.MaxResult {
			return ErrProtocol
		}
		p.offered, p.room = true, size
		p.replies <- reply{offer: size}
	case h.kind == kindResult, h.kind == kindFailed:
		c.forget(h.id)
		p.replies <- reply{out: tool.Output{JSON: message, Failed: h.kind == kindFailed}}
	case h.kind == kindError && len(message) <= maxNotice && json.Unmarshal(message, &failure) == nil:
		c.forget(h.id)
		p.replies <- reply{err: &failure}
	default:
		return ErrProtocol
	}
	return nil
}

// fail ends the link, and every call on it, for the first reason given.
func (c *Client) fail(reason error) {
	if errors.Is(reason, io.EOF) || errors.Is(reason, io.ErrUnexpectedEOF) {
		reason = errors.New("the connection was lost")
	}
	c.mu.Lock()
	calls, first := c.calls, c.err == nil
	if first {
		c.err, c.calls = reason, nil
	}
	c.mu.Unlock()
	if !first {
		return
	}
	close(c.done)
	for _, p := range calls {
		p.replies <- reply{err: fmt.Errorf("%w: %w", ErrNoAnswer, reason)}
	}
	c.stream.conn.Close()
}

// Close ends the link.
func (c *Client) Close() { c.fail(errors.New("the link was closed")) }

// Done is closed when the link has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Err says why the link ended, or is nil while it lasts.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Heard is when the other end last showed that it is alive.
func (c *Client) Heard() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heard
}

// KeepAlive pings the other end when it has been silent for interval, and ends
// the link when a ping goes unanswered, or a frame unread, for patience. It returns when the link has ended.
func (c *Client) KeepAlive(interval, patience time.Duration) {
	tick := time.NewTicker(interval)
	defer tick.Stop()
	stuck, writes := time.Duration(0), uint32(0)
	// Missed ticks are counted, not timed, so a pause of our own process blames nobody.
	for silent, last := time.Duration(0), c.Heard(); ; {
		select {
		case <-c.done:
			return
		case <-tick.C:
		}
		c.mu.Lock()
		if silent += interval; c.heard != last || !c.pinged {
			silent, last = 0, c.heard
		}
		ping := !c.pinged && time.Since(c.heard) > interval/2
		c.pinged = c.pinged || ping
		c.mu.Unlock()
		if now := c.stream.writes.Load(); now == writes && now%2 == 1 {
			stuck += interval
		} else {
			stuck, writes = 0, now
		}
		if longest := max(silent, stuck); longest >= patience {
			c.fail(fmt.Errorf("%w for %s", ErrSilent, longest))
		} else if ping {
			go c.stream.signal(kindPing, 0)
		}
	}
}
