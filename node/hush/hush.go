//go:build linux

// Package hush keeps an agent light: it wakes no more threads than a small
// call needs, and holds little memory between calls (see [Rest]).
//
// Any system call wakes the runtime's monitor thread, which then looks around
// every 20 µs until the process is idle again. For an agent that wakes for a
// moment at a time, that costs as much as the work itself.
package hush

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// Stream reads and writes a socket or a pipe of Go's poller. Those never block,
// so the runtime need not be told, and its monitor sleeps on.
type Stream struct{ raw syscall.RawConn }

// Over returns the stream of a connection or a non-blocking file.
func Over(c syscall.Conn) Stream {
	raw, _ := c.SyscallConn() // it fails for a nil one only
	return Stream{raw}
}

func (s Stream) Read(p []byte) (n int, err error) {
	var errno syscall.Errno
	err = s.raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, p)
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	case n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return n, nil
}

func (s Stream) Write(p []byte) (written int, err error) {
	var errno syscall.Errno
	err = s.raw.Write(func(fd uintptr) bool {
		for errno = 0; errno == 0 && written < len(p); {
			var n int
			n, errno = transfer(syscall.SYS_WRITE, fd, p[written:])
			written += n
		}
		return errno != syscall.EAGAIN
	})
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}

func transfer(call, fd uintptr, p []byte) (int, syscall.Errno) {
	for {
		n, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), 0
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

// Append writes to a regular file in the same way. If the disk stalls, so does
// the process; use it only where everything would wait for this write anyway.
func Append(file *os.File, p []byte) (int, error) { return Over(file).Write(p) }

// Listener makes each of its TCP connections a [Stream].
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return conn{c, Over(c.(*net.TCPConn))}, nil
}

type conn struct {
	net.Conn
	stream Stream
}

func (c conn) Read(p []byte) (int, error)  { return c.stream.Read(p) }
func (c conn) Write(p []byte) (int, error) { return c.stream.Write(p) }

// SlowMonitor lets the monitor's naps last a millisecond, for a process whose
// system calls may block. It takes root, and changes nothing but speed.
func SlowMonitor() {
	tasks, err := os.Open("/proc/self/task")
	if err != nil {
		return
	}
	defer tasks.Close()
	// They are listed by age, and the monitor is the first thread that the runtime starts.
	if threads, _ := tasks.Readdirnames(2); len(threads) == 2 {
		_ = os.WriteFile("/proc/"+threads[1]+"/timerslack_ns", []byte("1000000"), 0)
	}
}
