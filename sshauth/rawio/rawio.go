// Package rawio reads and writes without telling Go's runtime.
//
// An ordinary system call wakes the runtime's monitor thread, which then looks
// around every 20 µs until the process is idle again. For a daemon that wakes
// for a moment at a time, that costs as much as the work itself. The sockets
// and pipes of Go's poller never block, so the monitor has no need to know.
package rawio

import (
	"io"
	"net"
	"syscall"
)

// Descriptor is an open file or connection.
type Descriptor interface {
	io.ReadWriter
	syscall.Conn
}

// Conn makes a TCP connection raw. It returns any other as it is.
func Conn(c net.Conn) net.Conn {
	if tcp, ok := c.(*net.TCPConn); ok {
		return conn{c, Over(tcp)}
	}
	return c
}

type conn struct {
	net.Conn
	raw io.ReadWriter
}

func (c conn) Read(p []byte) (int, error)  { return c.raw.Read(p) }
func (c conn) Write(p []byte) (int, error) { return c.raw.Write(p) }
