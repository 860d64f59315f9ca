package links

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/link"
	"fleetmcp/inventory"
	"fleetmcp/sshauth/dial"
)

const connectTimeout = 10 * time.Second

// session is one connection to a host, with its link.
type session struct {
	client  *link.Client
	conn    *dial.Conn // nil for the gateway's own machine
	address string
	standIn *standIn // nil unless the session began without an agent
}

// current returns the link that takes calls.
func (s *session) current() *link.Client {
	if s.standIn != nil && s.standIn.agent.Load() != nil {
		return s.standIn.agent.Load()
	}
	return s.client
}

func (s *session) close() {
	if s.conn != nil {
		s.conn.Close() // first, since closing a channel would wait for a peer that does not read
	}
	s.client.Close()
}

// connect makes a session, through the given tunnel if there is one.
func (l *Link) connect(ctx context.Context, through *tunnel) (*session, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("no answer within %s", connectTimeout))
	defer cancel()
	if l.way.Via == inventory.ViaLocal {
		return l.startLocal(ctx)
	}
	conn, address, err := l.login(ctx, through)
	if err != nil {
		return nil, err
	}
	s := &session{conn: conn, address: address}
	connected := context.AfterFunc(ctx, func() { conn.Close() })
	if l.way.Via == inventory.ViaSSHD {
		err = l.linkThroughSSHD(ctx, s)
	} else {
		err = l.linkToNode(ctx, s)
	}
	if !connected() || err != nil {
		conn.Close()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return s, nil
}

func (l *Link) linkToNode(ctx context.Context, s *session) error {
	channel, err := dial.Subsystem(ctx, s.conn, link.Subsystem)
	if errors.Is(err, dial.ErrNoSubsystem) {
		return errors.New(`the host gives this gateway no link: its policy needs gateway = true for this key, or, if it is an OpenSSH server, hosts.toml needs via = "sshd"`)
	} else if err == nil {
		s.client, err = link.Dial(ctx, wholeConnection{channel, s.conn}, l.set.options.Hello)
	}
	return err
}

// wholeConnection is a channel whose end is that of its connection. Closing the
// channel alone needs the peer's help, which a frozen one does not give.
type wholeConnection struct {
	ssh.Channel
	conn *dial.Conn
}

func (w wholeConnection) Close() error { return w.conn.Close() }

func (l *Link) login(ctx context.Context, through *tunnel) (*dial.Conn, string, error) {
	target, err := l.target(ctx)
	if err != nil {
		return nil, "", err
	}
	if !l.way.Tunnelled {
		return dial.First(ctx, l.candidates(), func(ctx context.Context, address string) (*dial.Conn, error) {
			at := target
			at.Address = address
			return at.Dial(ctx)
		})
	}
	transport, err := l.openTunnel(through)
	if err != nil {
		return nil, "", err
	}
	target.Address = net.JoinHostPort(l.way.Name, inventory.NodePort)
	conn, err := target.Over(ctx, transport)
	return conn, "", err
}

func (l *Link) target(ctx context.Context) (target dial.Target, err error) {
	login := l.way.Login
	if l.way.Via == inventory.ViaNode && login.IdentityFile == "" {
		target = dial.Target{User: "gateway", Signers: l.set.options.Signers()}
		target.HostKeys, err = dial.HostKeysOf(&login)
	} else {
		target, err = dial.TargetOf(ctx, &login)
	}
	if err == nil {
		target.Jump, err = l.set.jumps.Open(ctx, l.way.Jump, l.way.Jumps)
	}
	return target, err
}

func (l *Link) openTunnel(t *tunnel) (_ net.Conn, err error) {
	if t == nil {
		if t, err = l.set.tunnels.newest(l.way.Name); err != nil {
			return nil, err
		}
	}
	return t.open()
}

// connectAgain makes a second session on a connection that did not exist before.
func (l *Link) connectAgain(ctx context.Context, live *session) (*session, error) {
	if !l.way.Tunnelled {
		return l.connect(ctx, nil)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	login := rand.Text()
	arrival, giveUp := l.set.tunnels.await(callBack{l.way.Name, login})
	defer giveUp()
	if _, err := admin.CallBack.Call(ctx, live.conn, login); err != nil {
		return nil, err
	}
	select {
	case t := <-arrival:
		return l.connect(ctx, t)
	case <-ctx.Done():
		return nil, errors.New("the host did not dial out again")
	}
}

// Renew gives a linked host its credentials.
func (l *Link) Renew(ctx context.Context, c admin.Credentials) error {
	s := l.live.Load()
	if s == nil {
		return errors.New("it is not linked")
	}
	_, err := admin.Renew.Call(ctx, s.conn, c)
	return err
}

// Forward opens a connection to the node's SSH server, for a person to log in through.
func (l *Link) Forward(ctx context.Context) (net.Conn, error) {
	if l.way.Tunnelled {
		return l.openTunnel(nil)
	}
	// Only where the host's key has just answered, so never to a port that a node merely claims.
	s, err := l.session(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	jump, err := l.set.jumps.Open(ctx, l.way.Jump, l.way.Jumps)
	switch {
	case err != nil:
		return nil, err
	case jump != nil:
		return jump.DialContext(ctx, "tcp", s.address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", s.conn.RemoteAddr().String())
}
