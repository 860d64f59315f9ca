//go:build linux

package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is the gateway or one node, as a process of its own.
type Daemon struct {
	Name string
	// Dir is its configuration folder, which also has its pid, its log and its state.
	Dir     string
	Address string // of its SSH server
	Gossip  string
	Program string

	process *os.Process
	exited  <-chan struct{}
}

// Command returns a command of the daemon's program, on its folder.
func (d *Daemon) Command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, d.Program, append([]string{"--config-dir", d.Dir}, args...)...)
}

func (d *Daemon) run(ctx context.Context, stdin string, args ...string) error {
	cmd := d.Command(ctx, args...)
	cmd.Stdin = strings.NewReader(stdin)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", d.Name, args[0], err, output)
	}
	return nil
}

// Start runs the daemon, and returns once it serves.
func (d *Daemon) Start(ctx context.Context) error {
	log, err := os.OpenFile(filepath.Join(d.Dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	before := len(d.Log())
	cmd := d.Command(context.Background(), "serve")
	cmd.Stdout, cmd.Stderr = log, log
	// Its own group, so that Ctrl-C reaches the demo alone; and it ends even if the demo is killed.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	exited, err := StartTied(cmd)
	if err != nil {
		return err
	}
	d.process, d.exited = cmd.Process, exited
	for !bytes.Contains(d.Log()[before:], []byte("INFO serving")) {
		select {
		case <-exited:
			return fmt.Errorf("%s did not start:\n%s", d.Name, d.Log()[before:])
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(5 * time.Millisecond):
		}
	}
	return os.WriteFile(filepath.Join(d.Dir, "pid"), fmt.Appendln(nil, d.PID()), 0o644)
}

// StartTied starts a command that has a Pdeathsig, and returns a channel that is closed once it has exited.
func StartTied(cmd *exec.Cmd) (<-chan struct{}, error) {
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // the signal comes when this thread ends, so nobody else may end it
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	return exited, <-started
}

// PID returns the process that was started last.
func (d *Daemon) PID() int { return d.process.Pid }

// Log returns what the daemon has written.
func (d *Daemon) Log() []byte {
	text, _ := os.ReadFile(filepath.Join(d.Dir, "log"))
	return text
}

// Signal sends the daemon a signal.
func (d *Daemon) Signal(s syscall.Signal) error { return d.process.Signal(s) }

// Stop sends a signal, and returns once the daemon has gone.
func (d *Daemon) Stop(s syscall.Signal) {
	if d.process == nil {
		return
	}
	_ = errors.Join(d.Signal(s), d.Signal(syscall.SIGCONT)) // it may have gone, or be stopped
	defer time.AfterFunc(10*time.Second, func() { _ = d.Signal(syscall.SIGKILL) }).Stop()
	<-d.exited
}

// Reserve returns a free loopback address, which stays ours until the file is
// closed: the kernel gives a bound port to nobody else, yet lets a listener take it.
func Reserve() (address string, held *os.File, err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", nil, err
	}
	held = os.NewFile(uintptr(fd), "port")
	err = errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, nameErr := unix.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		held.Close()
		return "", nil, err
	}
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(bound.(*unix.SockaddrInet4).Port)), held, nil
}
