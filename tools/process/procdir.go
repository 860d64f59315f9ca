package process

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A procDir is an open folder of /proc. That of a process stays bound to it:
// once it has ended every use fails, even if its number has been given out again.
type procDir struct {
	fd  int
	buf []byte
}

func openDir(path string) (*procDir, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return &procDir{fd: fd, buf: make([]byte, 4096)}, nil
}

func (d *procDir) close() { unix.Close(d.fd) }

// read returns up to about most bytes of a file, valid until the next call.
// The files read here fill the buffer if they can, so a short read is the end.
func (d *procDir) read(name string, most int) ([]byte, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	for size := 0; ; d.buf = append(d.buf, make([]byte, size)...) {
		n, err := unix.Read(fd, d.buf[size:])
		if err != nil {
			return nil, err
		}
		if size += n; size < len(d.buf) || size >= most {
			return d.buf[:min(size, most)], nil
		}
	}
}

// link returns the target of a symbolic link, valid until the next call.
func (d *procDir) link(name string) ([]byte, error) {
	n, err := unix.Readlinkat(d.fd, name, d.buf)
	return d.buf[:max(n, 0)], err
}

// sub opens a folder below d. The two share their buffer.
func (d *procDir) sub(name string) (*procDir, error) {
	fd, err := unix.Openat(d.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &procDir{fd: fd, buf: d.buf}, nil
}

// numbers lists the entries that are numbers (processes, or descriptors) in order.
func (d *procDir) numbers() (numbers []int, err error) {
	if _, err := unix.Seek(d.fd, 0, 0); err != nil {
		return nil, err
	}
	var names []string
	for {
		n, err := unix.ReadDirent(d.fd, d.buf)
		if n <= 0 {
			slices.Sort(numbers)
			return numbers, err
		}
		_, _, names = unix.ParseDirent(d.buf[:n], -1, names[:0])
		for _, name := range names {
			if name[0] <= '9' {
				if number, err := strconv.Atoi(name); err == nil {
					numbers = append(numbers, number)
				}
			}
		}
	}
}
