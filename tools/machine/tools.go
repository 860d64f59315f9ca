// Package machine tells what a host is: its system and load, hardware,
// accounts and kernel parameters.
package machine

import (
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// Tools returns the tools of this area.
func Tools() []*tool.Tool {
	return []*tool.Tool{getSystem, listDevices, listUsers, listSysctls, setSysctl}
}

// Attribute returns the value in a one-line file such as those of /sys, or ""
// if it cannot be read.
func Attribute(path ...string) string {
	value, _ := readKernelFile(filepath.Join(path...))
	return strings.TrimSpace(string(value))
}

// readKernelFile is os.ReadFile in less than half the system calls, which are
// all that a listing of a thousand tiny files costs.
func readKernelFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var (
		text []byte
		buf  [4096]byte // some parameters give all in the first read, or lose the rest
	)
	for {
		n, err := unix.Read(fd, buf[:])
		if n <= 0 {
			return text, err
		}
		text = append(text, buf[:n]...)
	}
}
