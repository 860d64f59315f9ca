package links

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

const (
	// A host that falls silent is suspect after the first and a half, and down within their sum.
	keepAliveInterval, keepAlivePatience = 3 * time.Second, 6 * time.Second
	nonsenseRedial                       = 3 * time.Second
	firstRedial, lastRedial              = 100 * time.Millisecond, 5 * time.Second
	// A call to a host that is down waits for one more attempt only if the last
	// failed within promptly, as a closed port does, and for no longer than secondChance.
	promptly, secondChance = 500 * time.Millisecond, time.Second
	maxHints               = 3
	// firstChance is how long after its making a link is waited for by what does not need it.
	firstChance = 3 * time.Second
)

// Link is the gateway's end of the link to one host, up or down.
type Link struct {
	set   *Set
	way   Way
	ctx   context.Context
	stop  context.CancelFunc
	woken chan struct{}
	live  atomic.Pointer[session]
	made  time.Time
	first <-chan struct{} // closed when the first attempt has ended

	mu        sync.Mutex // guards the rest
	addresses []string
	hints     []string
	tried     chan struct{} // closed when the next attempt has ended
	problem   error         // of the last attempt or link; nil until the first has ended
	prompt    bool
	state     builtin.State
	hello     link.Hello
	seen      time.Time
}

func newLink(s *Set, way Way, addresses []string) *Link {
	l := &Link{set: s, way: way, addresses: addresses, state: builtin.Suspect, woken: make(chan struct{}, 1), tried: make(chan struct{})}
	l.ctx, l.stop = context.WithCancel(s.ctx)
	l.made, l.first = time.Now(), l.tried
	return l
}

// AwaitFirst waits a little for a new link's first attempt. The waits for links that were made together end together.
func (l *Link) AwaitFirst() {
	if left := firstChance - time.Since(l.made); left > 0 {
		select {
		case <-l.first:
		case <-time.After(left):
		}
	}
}

// Name returns the host's name.
func (l *Link) Name() string { return l.way.Name }

// keep links, holds the link, and links again, until the host is dropped.
func (l *Link) keep() {
	defer l.failed(errors.New("the host's entry has changed, or the gateway is stopping"), false)
	for pause := time.Duration(0); l.ctx.Err() == nil; {
		if pause == 0 && l.set.handshakes.Wait(l.ctx) != nil {
			return
		}
		began := time.Now()
		s, err := l.connect(l.ctx, nil)
		switch {
		case err == nil:
			switch ended := l.hold(s); {
			case errors.Is(ended, link.ErrProtocol):
				l.shun()
			case errors.Is(ended, link.ErrLeft):
				l.sleep(2 * firstRedial) // it listens for a moment after its goodbye
			}
			if time.Since(began) > secondChance {
				pause = 0
				continue
			}
		case l.way.Via == inventory.ViaSSHD && errors.Is(err, dial.ErrLoginRefused):
			l.failed(fmt.Errorf("%w; the next attempt is within %s, or at a reload", err, dial.RefusalPause), false)
			l.sleep(dial.RefusalPause)
			continue
		default:
			l.failed(err, time.Since(began) < promptly)
		}
		pause = min(max(2*pause, firstRedial), lastRedial)
		l.sleep(pause)
	}
}

func (l *Link) sleep(d time.Duration) {
	select {
	case <-l.ctx.Done():
	case <-l.woken:
	case <-time.After(d/2 + rand.N(d/2)):
	}
}

// shun is a pause that nothing cuts short. Otherwise each call would give a broken host a new link to flood.
func (l *Link) shun() {
	select {
	case <-l.ctx.Done():
	case <-time.After(nonsenseRedial):
	}
}

func (l *Link) wake() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// hold returns why the session has ended.
func (l *Link) hold(s *session) error {
	defer s.close()
	defer context.AfterFunc(l.ctx, s.close)()
	l.mu.Lock()
	if l.problem != nil {
		slog.Info("a host is up", "host", l.way.Name)
	}
	l.live.Store(s)
	l.hello, l.hints, l.state, l.prompt = s.client.Peer, nil, builtin.Up, true
	l.problem = errors.New("the connection was lost")
	l.endAttempt()
	l.mu.Unlock()
	if l.way.Enrolled && l.set.options.Linked != nil {
		go l.set.options.Linked(l, s.address)
	}

	s.client.KeepAlive(keepAliveInterval, keepAlivePatience)

	l.mu.Lock()
	defer l.mu.Unlock()
	l.live.Store(nil)
	l.problem, l.seen, l.state = s.client.Err(), s.client.Heard(), builtin.Suspect
	switch {
	case errors.Is(l.problem, link.ErrLeft):
		l.state, l.seen = builtin.Left, time.Now()
	case errors.Is(l.problem, link.ErrSilent), errors.Is(l.problem, link.ErrProtocol):
		l.state, l.prompt = builtin.Down, false
	}
	if l.ctx.Err() == nil {
		slog.Warn("the link to a host has ended", "host", l.way.Name, "cause", l.problem)
	}
	return l.problem
}

func (l *Link) failed(err error, prompt bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.problem == nil && l.ctx.Err() == nil {
		slog.Warn("a host cannot be reached", "host", l.way.Name, "cause", err)
	}
	if l.problem, l.prompt = err, prompt; l.state != builtin.Left {
		l.state = builtin.Down
	}
	l.endAttempt()
}

func (l *Link) endAttempt() {
	close(l.tried)
	l.tried = make(chan struct{})
}

// session returns the live session. It waits for the first attempt, and for
// another only where that costs next to nothing.
func (l *Link) session(ctx context.Context) (*session, error) {
	// Two, since an attempt that was under way may have begun before the host came back.
	for attempts := 0; ; attempts++ {
		if s := l.live.Load(); s != nil && s.client.Err() == nil {
			return s, nil
		}
		l.mu.Lock()
		tried, problem, prompt, s := l.tried, l.problem, l.prompt, l.live.Load()
		l.mu.Unlock()
		var impatient <-chan time.Time
		switch {
		case s != nil && s.client.Err() == nil:
			return s, nil
		case problem == nil:
		case !prompt || attempts == 2 || l.ctx.Err() != nil:
			return nil, l.unreachable(problem)
		default:
			impatient = time.After(secondChance)
			l.wake()
		}
		select {
		case <-tried:
		case <-impatient:
			return nil, l.unreachable(problem)
		case <-ctx.Done():
			return nil, l.unreachable(ctx.Err())
		}
	}
}

func (l *Link) unreachable(cause error) error {
	code := "unreachable"
	if _, ok := errors.AsType[*dial.HostKeyError](cause); ok {
		code = "host_key_mismatch"
	} else if errors.Is(cause, dial.ErrLoginRefused) {
		code = "login_refused"
	} else if e, ok := errors.AsType[*tool.Error](cause); ok {
		code = e.Code
	}
	return tool.Errorf(tool.StatusUnreachable, code, "%s", oneLine(cause))
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }

// Call sends an order. Its errors are those of link.Client.Call, or say why the host is unreachable.
func (l *Link) Call(ctx context.Context, order *link.Order, o link.Options) (tool.Output, error) {
	s, err := l.session(ctx)
	if err != nil {
		return tool.Output{}, err
	}
	if s.standIn != nil && !s.standIn.Serves(order) {
		l.lookForAgent(ctx, s)
	}
	if order.Input.Tool.NewConnection {
		if s, err = l.connectAgain(ctx, s); err != nil {
			return tool.Output{}, l.unreachable(fmt.Errorf("no new connection could be made: %w", err))
		}
		defer s.close()
	}
	return s.current().Call(ctx, order.Encoded(), o)
}

// Hint passes on what gossip says: that the host may be at an address, or has left.
func (l *Link) Hint(address string, alive, left bool) {
	if !l.way.Enrolled || l.way.Tunnelled {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if alive && len(l.way.Jump) == 0 && !slices.Contains(l.hints, address) {
		l.hints = append([]string{address}, l.hints[:min(len(l.hints), maxHints-1)]...)
	}
	if down := l.live.Load() == nil; down && alive {
		l.wake()
	} else if down && left {
		l.state = builtin.Left
	}
}

func (l *Link) setAddresses(addresses []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addresses = addresses
}

// candidates returns the addresses to try, those that have been right before first.
func (l *Link) candidates() (all []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, address := range slices.Concat([]string{l.way.Address}, l.addresses, l.hints) {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// Unprivileged returns the host's unprivileged account, once the host has said it.
func (l *Link) Unprivileged() string {
	if s := l.live.Load(); s != nil {
		return s.current().Peer.Account
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hello.Account // or a call that names it would be denied, where the host is only down
}

// Instance returns that of the host's greeting, or "" if no link can be had.
func (l *Link) Instance(ctx context.Context) string {
	if s, err := l.session(ctx); err == nil {
		return s.current().Peer.Instance
	}
	return ""
}

// Describe says how the host is doing.
func (l *Link) Describe() builtin.Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	row := builtin.Host{State: l.state, Address: l.way.Address, Via: string(l.way.Via), Agent: l.hello.Agent, OS: l.hello.OS, LastSeen: l.seen}
	if l.way.Tunnelled {
		row.Via = "tunnel"
	} else if len(l.way.Jump) > 0 {
		row.Via += " through " + strings.Join(l.way.Jump, ", ")
	}
	if len(l.addresses) > 0 {
		row.Address = cmp.Or(row.Address, l.addresses[0])
	}
	if s := l.live.Load(); s != nil {
		client := s.current()
		row.Address, row.LastSeen, row.Agent, row.OS = s.address, client.Heard(), client.Peer.Agent, client.Peer.OS
		if time.Since(row.LastSeen) > keepAliveInterval*7/4 {
			row.State = builtin.Suspect
		}
	} else if l.problem != nil && l.state != builtin.Left {
		row.Problem = oneLine(l.problem)
	}
	row.LastSeen = row.LastSeen.UTC().Truncate(time.Second)
	return row
}
