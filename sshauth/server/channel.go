package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime/debug"
	"strconv"
	"time"

	gliderssh "github.com/gliderlabs/ssh"
	"golang.org/x/crypto/ssh"

	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/dial"
)

// A caller that vanishes without a word is noticed, and its calls end, within their sum.
const keepAliveInterval, keepAlivePatience = 15 * time.Second, 30 * time.Second

func (s *Server) serveChannel(_ *gliderssh.Server, conn *ssh.ServerConn, offer ssh.NewChannel, connCtx gliderssh.Context) {
	defer func() {
		if p := recover(); p != nil {
			slog.Error("an SSH channel panicked", "panic", p, "stack", string(debug.Stack()))
			conn.Close()
		}
	}()
	peer := conn.Permissions.ExtraData[peerKey{}].(*Peer)
	peer.opened.Do(func() {
		peer.Conn = conn
		go dial.KeepAlive(conn, keepAliveInterval, keepAlivePatience)
	})
	defer peer.channels.Add(-1)
	if peer.channels.Add(1) > maxChannels {
		_ = offer.Reject(ssh.ResourceShortage, fmt.Sprintf("a connection may have %d channels", maxChannels))
		return
	}
	// A context of our own: gliderlabs' takes a lock for each lookup, and outlives the channel.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(connCtx, cancel)()

	switch {
	case offer.ChannelType() == "session":
		s.serveSession(ctx, cancel, peer, offer)
	case offer.ChannelType() == "direct-tcpip" && s.Forward != nil:
		s.serveForward(ctx, peer, offer)
	default:
		_ = offer.Reject(ssh.UnknownChannelType, "only subsystems are served here")
	}
}

func (s *Server) serveSession(ctx context.Context, closed func(), peer *Peer, offer ssh.NewChannel) {
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	handler := s.awaitSubsystem(peer, channel, requests)
	go func() {
		ssh.DiscardRequests(requests)
		closed()
	}()
	if handler == nil {
		return
	}
	var exit struct{ Status uint32 }
	if err := handler(ctx, channel); err != nil {
		exit.Status = 1
		fmt.Fprintln(channel.Stderr(), err)
	}
	_ = channel.CloseWrite()
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit))
}

// awaitSubsystem refuses terminals, environments and the like until the client
// says what it wants to run. What it may not run gets a handler that says why.
func (s *Server) awaitSubsystem(peer *Peer, channel ssh.Channel, requests <-chan *ssh.Request) Handler {
	for request := range requests {
		var subsystem struct{ Name string }
		switch {
		case request.Type == "subsystem" && ssh.Unmarshal(request.Payload, &subsystem) == nil:
			handler, err := s.Subsystem(peer, subsystem.Name)
			if err != nil {
				s.recordRefusal(peer, err)
				fmt.Fprintln(channel.Stderr(), err)
				handler = nil
			}
			_ = request.Reply(err == nil, nil)
			return handler
		case request.Type == "shell", request.Type == "exec":
			_ = request.Reply(true, nil)
			return func(context.Context, ssh.Channel) error {
				return errors.New(`fleetmcp runs no shell or command: use "ssh -s HOST mcp", or fleetctl`)
			}
		}
		_ = request.Reply(false, nil)
	}
	return nil
}

func (s *Server) serveForward(ctx context.Context, peer *Peer, offer ssh.NewChannel) {
	var to struct {
		Host     string
		Port     uint32
		FromHost string
		FromPort uint32
	}
	err := ssh.Unmarshal(offer.ExtraData(), &to)
	if err == nil && !peer.Forward {
		err = errors.New("this key may not use a jump host")
	}
	var target net.Conn
	if err == nil {
		target, err = s.Forward(ctx, peer, to.Host, to.Port)
	}
	if err != nil {
		s.recordRefusal(peer, err)
		_ = offer.Reject(ssh.Prohibited, err.Error())
		return
	}
	defer target.Close()
	entry := peer.auditEntry(audit.Forward)
	entry.Hosts = net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port)))
	s.Audit.Record(entry)

	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	go ssh.DiscardRequests(requests)
	go func() {
		_, _ = io.Copy(target, channel)
		target.Close() // what is carried is SSH, which never half-closes
	}()
	_, _ = io.Copy(channel, target)
}

func (s *Server) recordRefusal(peer *Peer, reason error) {
	entry := peer.auditEntry(audit.Refused)
	entry.Message = reason.Error()
	s.Audit.Record(entry)
}

// ChannelConn dresses a channel of conn as a net.Conn, to carry another SSH connection.
func ChannelConn(channel ssh.Channel, conn ssh.ConnMetadata) net.Conn {
	return channelConn{channel, conn}
}

type channelConn struct {
	ssh.Channel
	ssh.ConnMetadata
}

func (channelConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (channelConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (channelConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
