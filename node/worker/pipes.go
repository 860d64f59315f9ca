//go:build linux

package worker

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"fleetmcp/sshauth/rawio"
)

// pipes are one end of the way between a node and a worker. A socket would
// wake its writer each time that the other end reads, which doubles the wake-ups of a call.
type pipes struct {
	in, out *os.File
	io.Reader
	io.Writer
}

func newPipes() (ours, theirs pipes, err error) {
	var up, down [2]int
	if err := unix.Pipe2(up[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return ours, theirs, err
	}
	if err := unix.Pipe2(down[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return ours, theirs, errors.Join(err, pipesOf(up[0], up[1]).Close())
	}
	_, _ = unix.FcntlInt(uintptr(up[0]), unix.F_SETPIPE_SZ, 1<<20) // only to pass large results in fewer turns
	return pipesOf(up[0], down[1]), pipesOf(down[0], up[1]), nil
}

// inheritedPipes returns a worker's end, which its commands do not inherit in turn.
func inheritedPipes() pipes {
	const in, out = 3, 4
	unix.CloseOnExec(in)
	unix.CloseOnExec(out)
	return pipesOf(in, out)
}

func pipesOf(in, out int) pipes {
	p := pipes{in: os.NewFile(uintptr(in), "pipe"), out: os.NewFile(uintptr(out), "pipe")}
	p.Reader, p.Writer = rawio.Over(p.in), rawio.Over(p.out)
	return p
}

func (p pipes) Close() error { return errors.Join(p.in.Close(), p.out.Close()) }
