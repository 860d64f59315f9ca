package connect

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"
)

// exitPatience is how long a program may take to end once its stdin is closed.
const exitPatience = 2 * time.Second

func shell(command string) []string {
	if runtime.GOOS == "windows" {
		return []string{"cmd", "/C", command}
	}
	return []string{"/bin/sh", "-c", "exec " + command}
}

// A process is a connection made of a program's stdin and stdout.
type process struct {
	io.Reader
	io.Writer
	stop func()
}

func start(argv []string, stderr io.Writer) (*process, error) {
	cmd := exec.Command(argv[0], argv[1:]...) //nolint:noctx // it outlives the login, and Close ends it
	cmd.Stderr, cmd.WaitDelay = stderr, exitPatience
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the connection: %w", err)
	}
	return &process{stdout, stdin, sync.OnceFunc(func() {
		_, _ = stdin.Close(), stdout.Close()
		defer time.AfterFunc(exitPatience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})}, nil
}

func (p *process) Close() error {
	p.stop()
	return nil
}

// The rest makes it a net.Conn, of which SSH uses nothing.

func (*process) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (*process) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (*process) SetDeadline(time.Time) error      { return os.ErrNoDeadline }
func (*process) SetReadDeadline(time.Time) error  { return os.ErrNoDeadline }
func (*process) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }
