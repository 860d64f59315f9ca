package bare

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"fleetmcp/fleet/remote"
	"fleetmcp/tools/command"
	"fleetmcp/tools/redact"
	"fleetmcp/tools/tool"
)

const (
	// maxSessions leaves one of OpenSSH's ten for starting an agent.
	maxSessions = 9
	// startTime and stopTime fit in what a call gets beyond its command's timeout.
	startTime, stopTime = 8 * time.Second, 4 * time.Second
	// lingerTime is how long output may stay open after the exit before a child is taken to hold it.
	lingerTime = 500 * time.Millisecond
)

//go:embed run.sh
var runScript string

type job struct {
	argv []string
	command.Options
}

func (j job) script() string {
	return fmt.Sprintf("cwd=%s seconds=%.0f search=%s has_input=%t\nset -- %s\n%s",
		remote.Quote(j.cwd()), (j.RunTime() + stopTime).Seconds(), command.SearchPath, j.Stdin != "", remote.Quote(j.argv...), runScript)
}

func (j job) cwd() string { return cmp.Or(string(j.Cwd), "/") }

// run runs a command to its end, or until its time is up or ctx ends.
func (h *Host) run(ctx context.Context, j job, redactor *redact.Redactor) (result command.Result, err error) {
	shell, err := h.start(ctx, j)
	if err != nil {
		return result, err
	}
	defer shell.Close()
	_, _ = io.WriteString(shell, remote.Format(j.Stdin)+"%s\n") // a failure shows as the session's end
	ctx, cancel := context.WithTimeout(ctx, j.RunTime())
	defer cancel()

	var stdout, stderr stream
	var marked, closed sync.WaitGroup
	for s, from := range map[*stream]*bufio.Reader{&stdout: shell.Stdout, &stderr: shell.Stderr} {
		marked.Add(1)
		closed.Go(func() {
			_ = shell.CopyToMark(s, from)
			marked.Done()
			_, _ = io.Copy(s, from)
		})
	}
	var stopped error
	select {
	case <-shell.Exited:
	case <-shell.Closed:
	case <-ctx.Done():
		stopped = ctx.Err()
	}
	shell.CloseWrite()
	complete := within(stopTime, marked.Wait)
	gone := complete && within(lingerTime, func() {
		closed.Wait()
		select {
		case <-shell.Exited:
		case <-shell.Closed:
		}
	})

	switch exited := shell.HasExited(); {
	case !exited && (stopped == nil || !complete || gone):
		return result, tool.Errorf(tool.StatusUnknown, "outcome_unknown", "the command was started, but the host did not say how it ended; check the host before you send it again")
	case stopped == nil:
		result.ExitCode, result.Signal = describe(shell.Exit)
	}
	result.SetEnding(stopped, !gone)
	if !complete {
		result.Note = "the end of the output did not come in time, and may be missing"
	}
	result.SetOutput(redactor, stdout.take(), stderr.take())
	return result, nil
}

// start returns a shell that runs the command once it is sent its input. After an error, nothing has run.
func (h *Host) start(ctx context.Context, j job) (*remote.Shell, error) {
	program := j.argv[0]
	if strings.Contains(program, "=") || program[0] == '-' { // env(1) would run the next word
		return nil, tool.Failed("cannot_execute", "cannot run %.200q: without fleet-node, a program's name cannot hold \"=\" or start with \"-\"", program)
	}
	ctx, cancel := context.WithTimeout(ctx, startTime)
	defer cancel()
	shell, err := h.session(ctx, j.script())
	if err != nil {
		return nil, err
	}
	if shell.Said == "" {
		return shell, nil
	}
	shell.Close()
	switch shell.Said {
	case "invalid_cwd":
		return nil, tool.Failed(shell.Said, "cannot work in %q: it is no folder that %s can enter", j.cwd(), h.conn.User())
	case "command_not_found":
		return nil, command.NotFound(program)
	}
	return nil, tool.Failed("cannot_execute", "cannot run %q: it is no file that %s may execute", program, h.conn.User())
}

// session waits for one of the connection's sessions.
func (h *Host) session(ctx context.Context, script string) (shell *remote.Shell, err error) {
	select {
	case h.sessions <- struct{}{}:
		if shell, err = remote.Start(ctx, h.conn, script); err != nil {
			<-h.sessions
		}
	case <-ctx.Done():
		err = remote.ErrNoSession
	}
	if errors.Is(err, remote.ErrNoSession) {
		return nil, tool.Failed("too_many_sessions", "nothing ran: %v, and without fleet-node each command needs one; try again later; %s", err, remedy)
	} else if err != nil {
		return nil, tool.Errorf(tool.StatusUnreachable, "unreachable", "nothing ran: %v", err)
	}
	go func() {
		<-shell.Closed
		<-h.sessions
	}()
	return shell, nil
}

// describe gives an exit as a node does. SSH names the signals whose numbers are Linux's here.
func describe(exit remote.Exit) (code *int, signal string) {
	if exit.Signal == "" {
		return &exit.Code, ""
	}
	number, known := map[string]int{
		"HUP": 1, "INT": 2, "QUIT": 3, "ILL": 4, "ABRT": 6, "FPE": 8, "KILL": 9, "USR1": 10, "SEGV": 11, "USR2": 12, "PIPE": 13, "ALRM": 14, "TERM": 15,
	}[exit.Signal]
	if !known {
		return nil, "unknown"
	}
	return new(128 + number), "SIG" + exit.Signal
}

// within reports whether wait returns in time.
func within(d time.Duration, wait func()) bool {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(d):
		return false
	}
}

// A stream is output that a child may still be adding to when it is taken.
type stream struct {
	mu      sync.Mutex
	capture command.Capture
	taken   bool
}

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken {
		return len(p), nil
	}
	return s.capture.Write(p)
}

func (s *stream) take() *command.Capture {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken = true
	return &s.capture
}
