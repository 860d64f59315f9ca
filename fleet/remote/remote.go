// Package remote runs POSIX shell scripts on a host through its OpenSSH server.
//
// The account's login shell may be of any kind, so it is given two fixed words
// and nothing else: the script goes to /bin/sh on standard input. What the
// shell's start-up files print is told from the script's output by a mark.
package remote

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const firstPause, lastPause = 50 * time.Millisecond, 400 * time.Millisecond

// A Shell is a script that has called its function ready. It reads what is written to the Shell.
type Shell struct {
	// Said is the arguments of ready.
	Said string
	// Stdout and Stderr have what is printed after that. Both must be read, since they share a window.
	Stdout, Stderr *bufio.Reader
	// Exited is closed when Exit is set, and Closed when the session has ended.
	Exited, Closed chan struct{}
	Exit           Exit

	channel ssh.Channel
	mark    []byte
}

// Exit is how a script, or the program that it became, has ended.
type Exit struct {
	Code   int
	Signal string // such as "TERM"; Code is then 0
}

// ErrNoSession means that the server went on refusing one more session.
var ErrNoSession = errors.New("the host's sshd has no session free")

// Start runs a script until it calls ready, which it must do once, before it
// reads or prints. It may later call mark, for [Shell.CopyToMark].
// While the server's MaxSessions is reached, it waits.
func Start(ctx context.Context, conn ssh.Conn, script string) (*Shell, error) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		s, err := attempt(ctx, conn, script)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
			return s, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ErrNoSession
		}
	}
}

func attempt(ctx context.Context, conn ssh.Conn, script string) (*Shell, error) {
	type outcome struct {
		shell *Shell
		err   error
	}
	started := make(chan outcome)
	go func() { // opening a channel cannot be cancelled
		s, err := start(ctx, conn, script)
		select {
		case started <- outcome{s, err}:
		case <-ctx.Done():
			if err == nil {
				s.Close()
			}
		}
	}()
	select {
	case o := <-started:
		return o.shell, o.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the account's shell did not start /bin/sh: %w", context.Cause(ctx))
	}
}

func start(ctx context.Context, conn ssh.Conn, script string) (*Shell, error) {
	channel, requests, err := conn.OpenChannel("session", nil)
	if err != nil {
		return nil, fmt.Errorf("opening a session: %w", err)
	}
	s := &Shell{
		channel: channel, mark: []byte(rand.Text()), Exited: make(chan struct{}), Closed: make(chan struct{}),
		Stdout: bufio.NewReaderSize(channel, 32<<10), Stderr: bufio.NewReader(channel.Stderr()),
	}
	defer context.AfterFunc(ctx, func() { s.Close() })()
	go s.listen(requests)
	go func() { // a failure shows as the end of the output
		_, _ = channel.SendRequest("exec", false, ssh.Marshal(struct{ Command string }{"exec /bin/sh"}))
		// As one compound command, it is read whole before any of it runs, and nothing after it is.
		_, _ = fmt.Fprintf(channel, "{\nmark() { printf %[1]s; printf %[1]s >&2; }\nready() { mark; printf '%%s\\n' \"$*\"; }\n%s\nexit\n}\n", s.mark, script)
	}()

	var noise Tail
	var reading sync.WaitGroup
	reading.Go(func() { _ = s.CopyToMark(&noise, s.Stderr) })
	if err = s.CopyToMark(&noise, s.Stdout); err == nil {
		var said []byte
		said, err = s.Stdout.ReadSlice('\n')
		s.Said = strings.TrimSuffix(string(said), "\n")
	}
	if err != nil {
		s.Close()
	}
	if reading.Wait(); err != nil {
		return nil, fmt.Errorf("the login worked, but the account's shell did not run /bin/sh%s", noise.Quoted())
	}
	return s, nil
}

func (s *Shell) listen(requests <-chan *ssh.Request) {
	defer close(s.Closed)
	exited := false
	for r := range requests {
		var status struct{ Code uint32 }
		var signal struct {
			Name string
			Rest []byte `ssh:"rest"`
		}
		if !exited && (r.Type == "exit-status" && ssh.Unmarshal(r.Payload, &status) == nil || r.Type == "exit-signal" && ssh.Unmarshal(r.Payload, &signal) == nil) {
			s.Exit, exited = Exit{int(status.Code), signal.Name}, true
			close(s.Exited)
		}
		_ = r.Reply(false, nil)
	}
}

func (s *Shell) Read(p []byte) (int, error)  { return s.Stdout.Read(p) }
func (s *Shell) Write(p []byte) (int, error) { return s.channel.Write(p) }

// CloseWrite ends the script's input.
func (s *Shell) CloseWrite() { _ = s.channel.CloseWrite() }

// Close asks the host to end the session.
func (s *Shell) Close() error { return s.channel.Close() }

// CopyToMark copies Stdout or Stderr up to the script's next mark. If none comes, it copies all and fails.
func (s *Shell) CopyToMark(w io.Writer, r *bufio.Reader) error {
	for {
		_, err := r.Peek(len(s.mark))
		seen, _ := r.Peek(r.Buffered())
		text, _, found := bytes.Cut(seen, s.mark)
		if !found && err == nil {
			text = seen[:len(seen)-len(s.mark)+1] // the rest may be a mark's start
		}
		_, _ = w.Write(text)
		_, _ = r.Discard(len(text))
		if found {
			_, err = r.Discard(len(s.mark))
		}
		if found || err != nil {
			return err
		}
	}
}

// Run runs a script to its end, with this input, and returns its output. If it fails, the error is its last words.
func Run(ctx context.Context, conn ssh.Conn, script, stdin string) (string, error) {
	s, err := Start(ctx, conn, "ready\n"+script)
	if err != nil {
		return "", err
	}
	defer s.Close()
	var stdout, stderr Tail
	done := make(chan struct{})
	go func() {
		var streams sync.WaitGroup
		streams.Go(func() { _, _ = io.Copy(&stdout, s.Stdout) })
		streams.Go(func() { _, _ = io.Copy(&stderr, s.Stderr) })
		_, _ = io.WriteString(s, stdin) // it need not read it
		s.CloseWrite()
		streams.Wait()
		<-s.Closed
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	switch {
	case !s.HasExited():
		return "", fmt.Errorf("the connection was lost%s", stderr.Quoted())
	case s.Exit != Exit{}:
		return "", errors.New(cmp.Or(stderr.String(), fmt.Sprintf("it ended with %+v", s.Exit)))
	}
	return stdout.String(), nil
}

// HasExited reports whether Exit is set.
func (s *Shell) HasExited() bool {
	select {
	case <-s.Exited:
		return true
	default:
		return false
	}
}
