package command

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

const (
	termTime   = 500 * time.Millisecond // between SIGTERM and SIGKILL
	killTime   = time.Second            // for SIGKILL to take effect
	lingerTime = 50 * time.Millisecond  // for output that comes after the exit
	checkTime  = 10 * time.Millisecond  // between looks for an exit that no descriptor reports
	maxRead    = 64 << 10               // a pipe's capacity
)

// The descriptors that a process is followed by.
const (
	fdStdin = iota
	fdStdout
	fdStderr
	fdExit
	fdCancel
	fdCount
)

// A process is a started program. One poll loop serves its pipes, its exit and
// its context: os/exec would spend three goroutines and their wake-ups on that.
type process struct {
	pid    int // also its group and session
	fds    [fdCount]unix.PollFd
	sinks  [fdStderr + 1]io.Writer
	stdin  []byte // still to be written
	buf    []byte
	exited bool
}

// run runs the program until it exits or ctx ends. An error means that it did not start.
func (p program) run(ctx context.Context) (ending, error) {
	file, err := p.locate(ctx)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return ending{}, err
	}
	sealInherited()
	// The parent whose death sends Pdeathsig is this thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	proc := &process{stdin: []byte(p.Stdin), buf: make([]byte, 1<<10)}
	proc.sinks[fdStdout], proc.sinks[fdStderr] = p.stdout, p.stderr
	for i := range proc.fds {
		proc.fds[i] = unix.PollFd{Fd: -1, Events: unix.POLLIN}
	}
	defer proc.closeAll()
	leash, err := newLeash()
	if err != nil {
		return ending{}, startError(file, err)
	}
	defer leash.release()
	if err := proc.start(file, p); err != nil {
		return ending{}, startError(file, err)
	}
	leash.hold(proc.pid)
	if p.started != nil {
		p.started()
	}

	proc.await(ctx)
	if !proc.exited {
		return ending{stopped: ctx.Err(), childrenRemain: !proc.stop()}, nil
	}
	return proc.finish(), nil
}

// sealInherited keeps from programs the descriptors that this process was born
// with. Go opens its own so that they close on exec.
var sealInherited = sync.OnceFunc(func() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > fdStderr {
			unix.CloseOnExec(fd)
		}
	}
})

func startError(file string, err error) error {
	hint := ""
	switch {
	case errors.Is(err, unix.ENOENT):
		hint = ": the interpreter on its #! line is missing, or that line ends in CRLF"
	case errors.Is(err, unix.ENOEXEC):
		hint = ": a script needs a #! line"
	case errors.Is(err, unix.E2BIG):
		hint = ": pass long text as stdin"
	}
	return tool.Failed("cannot_execute", "cannot run %q: %v%s", file, err, hint)
}

func (proc *process) start(file string, p program) error {
	var theirs []uintptr
	defer func() {
		for _, fd := range theirs {
			unix.Close(int(fd))
		}
	}()
	for i := fdStdin; i <= fdStderr; i++ {
		fd, err := proc.connect(i, theirs)
		if err != nil {
			return err
		}
		theirs = append(theirs, uintptr(fd))
	}
	cancel, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return err
	}
	proc.fds[fdCancel].Fd = int32(cancel)

	pidfd := -1 // it stays so before Linux 5.2
	proc.pid, err = syscall.ForkExec(file, p.Argv, &syscall.ProcAttr{
		Dir: cmp.Or(p.Dir, "/"), Env: environment(), Files: theirs,
		Sys: &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGKILL, PidFD: &pidfd},
	})
	proc.fds[fdExit].Fd = int32(pidfd)
	return err
}

// connect returns the child's end of the standard stream i, given those before it.
func (proc *process) connect(i int, before []uintptr) (int, error) {
	switch {
	case i == fdStdin && len(proc.stdin) == 0:
		return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	case i == fdStderr && proc.sinks[i] == nil:
		return unix.FcntlInt(before[fdStdout], unix.F_DUPFD_CLOEXEC, 0)
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	if i != fdStdin {
		proc.fds[i].Fd = int32(pipe[0])
		return pipe[1], nil
	}
	proc.fds[i] = unix.PollFd{Fd: int32(pipe[1]), Events: unix.POLLOUT}
	return pipe[0], unix.SetNonblock(pipe[1], true)
}

// await serves the process until it exits or ctx ends.
func (proc *process) await(ctx context.Context) {
	cancel, woken := int(proc.fds[fdCancel].Fd), make(chan struct{})
	disarm := context.AfterFunc(ctx, func() {
		_, _ = unix.Write(cancel, []byte{1, 0, 0, 0, 0, 0, 0, 1}) // an eventfd takes any 8 bytes
		close(woken)
	})
	for !proc.exited && ctx.Err() == nil {
		proc.serve(time.Hour)
	}
	if !disarm() {
		<-woken // the descriptor must not be closed under that write
	}
	proc.close(fdCancel)
}

// serve waits at most that long for something to happen, and deals with it.
func (proc *process) serve(wait time.Duration) {
	blind := proc.fds[fdExit].Fd < 0 && !proc.exited
	if blind {
		wait = min(wait, checkTime)
	}
	if _, err := unix.Poll(proc.fds[:], int(wait.Milliseconds())+1); err != nil {
		return // interrupted
	}
	if fd := proc.fds[fdStdin]; fd.Revents != 0 {
		n, err := unix.Write(int(fd.Fd), proc.stdin)
		if proc.stdin = proc.stdin[max(n, 0):]; len(proc.stdin) == 0 || errors.Is(err, unix.EPIPE) {
			proc.close(fdStdin)
		}
	}
	for i := fdStdout; i <= fdStderr; i++ {
		if proc.fds[i].Revents != 0 {
			proc.read(i)
		}
	}
	if blind || proc.fds[fdExit].Revents != 0 {
		// The process is not reaped yet, so that its number cannot pass to another while it may be signalled.
		var info unix.Siginfo
		err := unix.Waitid(unix.P_PID, proc.pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
		proc.exited = err != nil || info.Signo != 0
		proc.close(fdExit)
	}
}

func (proc *process) read(i int) {
	if proc.fds[i].Revents&unix.POLLIN == 0 {
		proc.close(i)
		return
	}
	n, _ := unix.Read(int(proc.fds[i].Fd), proc.buf)
	if n <= 0 {
		proc.close(i)
		return
	}
	_, _ = proc.sinks[i].Write(proc.buf[:n]) // a sink's trouble must not stall the program
	if n == len(proc.buf) && n < maxRead {
		proc.buf = make([]byte, maxRead)
	}
}

// serveUntil serves the process until done or for d, and reports whether done holds.
func (proc *process) serveUntil(done func() bool, d time.Duration) bool {
	for deadline := time.Now().Add(d); !done(); {
		left := time.Until(deadline)
		if proc.serve(max(left, 0)); left <= 0 {
			return done()
		}
	}
	return true
}

// drain reads what output is left, and reports whether every writer has gone.
func (proc *process) drain() bool {
	proc.close(fdStdin)
	closed := func() bool { return proc.fds[fdStdout].Fd < 0 && proc.fds[fdStderr].Fd < 0 }
	// A few turns come before the clock, so that a stalled machine cannot cut the output short.
	for turn := 0; turn < 3 && !closed(); turn++ {
		proc.serve(0)
	}
	return proc.serveUntil(closed, lingerTime)
}

// finish reaps a process that exited by itself.
func (proc *process) finish() ending {
	closed := proc.drain()
	status, err := reap(proc.pid)
	end := ending{childrenRemain: !closed || groupLives(proc.pid)}
	switch {
	case err != nil:
	case status.Signaled():
		end.code, end.signal = new(128+int(status.Signal())), unix.SignalName(status.Signal())
	default:
		end.code = new(status.ExitStatus())
	}
	return end
}

// stop ends the process and all that it started, and reports whether they are gone.
func (proc *process) stop() bool {
	family := family{leader: proc.pid}
	family.signal(unix.SIGTERM)
	proc.serveUntil(func() bool { return proc.exited && proc.fds[fdStdout].Fd < 0 }, termTime)
	gone := false
	for deadline := time.Now().Add(killTime); !gone && time.Now().Before(deadline); {
		if gone = family.signal(unix.SIGKILL) == 0; !gone {
			time.Sleep(checkTime)
		}
	}
	closed := proc.drain()
	go reap(proc.pid) //nolint:errcheck // it may be stuck in the kernel, and how it died tells nothing
	return gone && closed
}

func reap(pid int) (status unix.WaitStatus, err error) {
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Wait4(pid, &status, 0, nil)
	}
	return status, err
}

func (proc *process) close(i int) {
	if fd := &proc.fds[i]; fd.Fd >= 0 {
		unix.Close(int(fd.Fd))
		fd.Fd, fd.Revents = -1, 0
	}
}

func (proc *process) closeAll() {
	for i := range proc.fds {
		proc.close(i)
	}
}
