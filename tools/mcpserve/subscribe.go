package mcpserve

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"fleetmcp/tools/tool"
)

const (
	// maxSubscriptions is per user, over all of their sessions.
	maxSubscriptions = 32
	// A resource is read again after minPoll, and less often while it stays the
	// same, because every reading is a call in the audit log.
	minPoll = time.Second
	maxPoll = 10 * time.Second
	// restFactor keeps a slow resource from using over a tenth of the time.
	restFactor = 9
)

// watchQuota counts each user's subscriptions.
type watchQuota struct {
	mu     sync.Mutex
	byUser map[string]int
}

// add changes a user's count, unless that would pass the limit.
func (q *watchQuota) add(user string, n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byUser == nil {
		q.byUser = map[string]int{}
	}
	if q.byUser[user]+n > maxSubscriptions {
		return false
	}
	q.byUser[user] += n
	return true
}

// watch is one subscription. It reads the resource as its user, so a change
// of grants applies to it at once.
type watch struct {
	session  *Session
	resource *resource
	uri      string
	seen     [sha256.Size]byte
}

// newWatch takes the first reading. The subscription counts against its user
// until the returned function is called or ctx ends.
func (r *request) newWatch(ctx context.Context, uri string) (*watch, func(), *Error) {
	w := &watch{session: r.Session, uri: uri}
	var err error
	if uri != catalogueURI {
		if w.resource, err = r.server.resolve(uri); err != nil {
			return nil, nil, r.resourceError(uri, err)
		}
	}
	quota := &r.server.watches
	if !quota.add(r.user, 1) {
		return nil, nil, r.resourceError(uri, tool.Failed("too_many_subscriptions",
			"a user may have %d subscriptions: end one, or name several hosts in one with ?host=", maxSubscriptions))
	}
	release := sync.OnceFunc(func() { quota.add(r.user, -1) })
	context.AfterFunc(ctx, release)
	// What is missing or unreachable may come back, and can be waited for.
	if _, failure := w.read(r.ctx); failure != nil && (failure.Status == tool.StatusInvalid || failure.Status == tool.StatusDenied) {
		release()
		return nil, nil, r.resourceError(uri, failure)
	}
	return w, release, nil
}

// read reports whether the resource differs from the last reading.
func (w *watch) read(ctx context.Context) (changed bool, failure *tool.Error) {
	if w.resource == nil {
		return false, nil // the catalogue never changes
	}
	result, err := w.session.fetch(ctx, w.resource.tool, w.resource.args)
	sum := sha256.New()
	switch {
	case err != nil:
		failure = asFailure(err)
		sum.Write([]byte(failure.Code))
	case w.resource.watch != nil:
		// host and code tell which hosts answered, in an answer of many.
		named, _ := partition(result, slices.Concat(w.resource.watch, []string{"host", "code"}))
		sum.Write(bytes.Join(named, []byte{0}))
	default:
		// "Volatile" would leave out too much: an address means nothing between hosts, but much over time.
		_, rest := partition(result, []string{"generated_at_utc", "now_utc"})
		sum.Write(bytes.Join(rest, nil))
	}
	before := w.seen
	sum.Sum(w.seen[:0])
	return w.seen != before, failure
}

// partition splits JSON into the values of the named members, at any depth, and all the rest.
func partition(data []byte, names []string) (named, rest [][]byte) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data))
	for from := int64(0); ; {
		container, read := dec.StackIndex(dec.StackDepth())
		token, err := dec.ReadToken()
		if err != nil {
			return named, append(rest, data[from:])
		}
		if container != '{' || read%2 == 1 || token.Kind() != '"' || !slices.Contains(names, token.String()) {
			continue
		}
		rest = append(rest, data[from:dec.InputOffset()])
		if value, err := dec.ReadValue(); err == nil {
			named = append(named, value.Clone())
		}
		from = dec.InputOffset()
	}
}

type subscriptionTag struct {
	ID jsontext.Value `json:"io.modelcontextprotocol/subscriptionId"`
}

// follow tells the client of each change until ctx ends. While the client does
// not take a notification, nothing is read.
func (w *watch) follow(ctx context.Context, send Sender, tag *subscriptionTag) {
	defer func() {
		if p := recover(); p != nil {
			_ = panicked("a subscription", p)
		}
	}()
	var took time.Duration
	for pause := minPoll; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(pause, restFactor*took)):
		}
		start := time.Now()
		changed, _ := w.read(ctx)
		took, pause = time.Since(start), min(pause+pause/4, maxPoll)
		if changed && ctx.Err() == nil {
			pause = minPoll
			send.notify("notifications/resources/updated", struct {
				Meta *subscriptionTag `json:"_meta,omitzero"`
				URI  string           `json:"uri"`
			}{tag, w.uri})
		}
	}
}

// subscribe is resources/subscribe: it lasts until unsubscribe or the session's end.
func (r *request) subscribe() (Reply, *Error) {
	if r.push == nil {
		return Reply{}, errorf(jsonrpc.CodeInvalidRequest, "a subscription needs a session: send initialize first")
	}
	uri := r.Params.URI
	r.swapSubscription(uri, nil)
	ctx, cancel := context.WithCancel(r.life)
	w, release, err := r.newWatch(ctx, uri)
	if err != nil {
		cancel()
		return Reply{}, err
	}
	r.swapSubscription(uri, func() { cancel(); release() })
	go w.follow(ctx, r.push, nil)
	return r.result(), nil
}

func (r *request) unsubscribe() (Reply, *Error) {
	r.swapSubscription(r.Params.URI, nil)
	return r.result(), nil
}

// swapSubscription ends the session's subscription to uri, and keeps how to end the next.
func (s *Session) swapSubscription(uri string, end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.subscribed[uri]; old != nil {
		old()
		delete(s.subscribed, uri)
	}
	if end != nil {
		s.subscribed[uri] = end
	}
}

// Subscribed reports whether the session has a subscription that outlasts its request.
func (s *Session) Subscribed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.subscribed) > 0
}

type listenFilter struct {
	URIs []string `json:"resourceSubscriptions,omitempty"`
}

// listen is subscriptions/listen: it lasts as long as its request.
func (r *request) listen() (Reply, *Error) {
	switch {
	case r.Params.Notifications == nil:
		return Reply{}, errorf(jsonrpc.CodeInvalidParams, "subscriptions/listen needs params.notifications")
	case r.send == nil:
		return Reply{}, errorf(jsonrpc.CodeInvalidRequest, "subscriptions/listen needs a stream: accept text/event-stream")
	}
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	agreed := listenFilter{URIs: slices.Compact(slices.Sorted(slices.Values(r.Params.Notifications.URIs)))}
	var watches []*watch
	for _, uri := range agreed.URIs {
		w, release, err := r.newWatch(ctx, uri)
		if err != nil {
			return Reply{}, err
		}
		defer release()
		watches = append(watches, w)
	}
	tag := &subscriptionTag{r.ID}
	r.send.notify("notifications/subscriptions/acknowledged", struct {
		Meta          *subscriptionTag `json:"_meta"`
		Notifications listenFilter     `json:"notifications"`
	}{tag, agreed})

	var following sync.WaitGroup
	for _, w := range watches {
		following.Go(func() { w.follow(ctx, r.send, tag) })
	}
	if watches != nil {
		select {
		case <-ctx.Done():
		case <-r.hungUp:
		}
	}
	cancel()
	following.Wait()
	return Reply{Line: respond(r.ID, "result", []byte(`{"resultType":"complete","_meta":`), encode(tag), []byte("}"))}, nil
}
