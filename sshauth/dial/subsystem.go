package dial

import (
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/crypto/ssh"
)

// ErrNoSubsystem means that the server does not offer a subsystem to this caller.
var ErrNoSubsystem = errors.New("the server refused the subsystem")

// Subsystem opens a subsystem as a byte stream; what the server writes to its
// stderr is dropped. The context bounds the opening, not the stream's life.
func Subsystem(ctx context.Context, conn ssh.Conn, name string) (ssh.Channel, error) {
	type opening struct {
		channel ssh.Channel
		err     error
	}
	opened := make(chan opening)
	go func() {
		channel, err := openSubsystem(ctx, conn, name)
		select {
		case opened <- opening{channel, err}:
		case <-ctx.Done():
			if err == nil {
				_ = channel.Close()
			}
		}
	}()
	select {
	case result := <-opened:
		return result.channel, result.err
	case <-ctx.Done():
		return nil, fmt.Errorf("opening the subsystem %s: %w", name, context.Cause(ctx))
	}
}

func openSubsystem(ctx context.Context, conn ssh.Conn, name string) (ssh.Channel, error) {
	channel, requests, err := conn.OpenChannel("session", nil)
	if err != nil {
		return nil, fmt.Errorf("opening a session: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = channel.Close() })()
	go ssh.DiscardRequests(requests)
	// Unread stderr would use up the window that it shares with the stream.
	go func() { _, _ = io.Copy(io.Discard, channel.Stderr()) }()

	accepted, err := channel.SendRequest("subsystem", true, ssh.Marshal(struct{ Name string }{name}))
	if err == nil && !accepted {
		err = ErrNoSubsystem
	}
	if err != nil {
		_ = channel.Close()
		return nil, fmt.Errorf("%w: %s", err, name)
	}
	return channel, nil
}
