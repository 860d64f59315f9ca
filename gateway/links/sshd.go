package links

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"fleetmcp/fleet/link"
	"fleetmcp/fleet/remote"
	"fleetmcp/gateway/bare"
	"fleetmcp/sshauth/dial"
)

// noAgent says why a host whose login works has no agent.
type noAgent struct{ error }

// standIn serves a session without an agent, until one turns up on the same
// connection. The commands that are running then go on to their end.
type standIn struct {
	*bare.Host
	looking singleflight.Group
	absence atomic.Pointer[noAgent]
	agent   atomic.Pointer[link.Client]
}

// linkThroughSSHD starts the host's fleet-node, or else stands in for it.
func (l *Link) linkThroughSSHD(ctx context.Context, s *session) (err error) {
	s.client, err = l.startAgent(ctx, s.conn)
	absence, absent := errors.AsType[*noAgent](err)
	if !absent {
		return err
	}
	s.standIn = new(standIn)
	s.standIn.absence.Store(absence)
	s.standIn.Host = bare.New(s.conn, l.set.options.Hello.RedactionKey, func() error { return s.standIn.absence.Load() })
	go dial.KeepAlive(s.conn, keepAliveInterval, keepAlivePatience)
	s.client, err = s.standIn.Link(ctx)
	return err
}

// lookForAgent gives a session the agent that has been installed since it began, if there is one.
func (l *Link) lookForAgent(ctx context.Context, s *session) {
	looked := s.standIn.looking.DoChan("", func() (any, error) {
		if s.standIn.agent.Load() != nil {
			return nil, nil //nolint:nilnil // the outcome is in standIn
		}
		ctx, cancel := context.WithTimeout(l.ctx, connectTimeout)
		defer cancel()
		agent, err := l.startAgent(ctx, s.conn)
		if absence, absent := errors.AsType[*noAgent](err); absent {
			s.standIn.absence.Store(absence)
		} else if err == nil {
			s.standIn.agent.Store(agent)
			go agent.KeepAlive(keepAliveInterval, keepAlivePatience)
		}
		return nil, err
	})
	select {
	case <-looked:
	case <-ctx.Done():
	}
}

// startAgent runs "fleet-node link" on a connection, which then ends with it.
func (l *Link) startAgent(ctx context.Context, conn *dial.Conn) (*link.Client, error) {
	script := remote.NodePlace(l.way.NodePath)
	if l.way.NodePath == "" {
		script += `[ -e "$place" ] || place=$(PATH=$PATH:/usr/local/bin:/usr/bin; command -v fleet-node)` + "\n"
	}
	shell, err := remote.Start(ctx, conn, script+`if [ -e "$place" ]; then ready "$place"; exec "$place" link; else ready; fi`)
	if err != nil {
		return nil, err
	}
	if shell.Said == "" {
		shell.Close()
		if l.way.NodePath != "" {
			return nil, &noAgent{errors.New("there is none at its node_path")}
		}
		return nil, &noAgent{errors.New("it has none")}
	}
	client, err := greetAgent(ctx, shell, shell.Stderr, l.set.options.Hello)
	if err != nil {
		return nil, &noAgent{fmt.Errorf("%.200q %w", shell.Said, err)}
	}
	go func() {
		<-client.Done()
		conn.Close()
	}()
	return client, nil
}

// greetAgent links to a program that has just been started. If that fails, the error has the program's last words.
func greetAgent(ctx context.Context, program io.ReadWriteCloser, stderr io.Reader, hello link.Hello) (*link.Client, error) {
	var said remote.Tail
	silent := make(chan struct{})
	go func() {
		_, _ = io.Copy(&said, stderr)
		close(silent)
	}()
	client, err := link.Dial(ctx, program, hello)
	if err == nil {
		return client, nil
	}
	select {
	case <-silent:
	case <-time.After(secondChance):
	}
	if errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("did not start%s", said.Quoted())
	}
	return nil, fmt.Errorf("gave no link (%w)%s", err, said.Quoted())
}
