package rawio

import (
	"io"
	"syscall"
	"unsafe"
)

type stream struct{ raw syscall.RawConn }

// Over returns the raw stream of a socket, a non-blocking pipe, or a regular
// file. If a file's disk stalls, so does the process: use it on one only where
// everything would wait for that write anyway.
func Over(d Descriptor) io.ReadWriter {
	raw, _ := d.SyscallConn() // it fails for a nil one only
	return stream{raw}
}

func (s stream) Read(p []byte) (n int, err error) {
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

func (s stream) Write(p []byte) (written int, err error) {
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
