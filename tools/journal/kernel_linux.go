package journal

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// readRing copies the kernel's ring buffer, and leaves it as it is.
func readRing() (string, error) {
	size, err := unix.Klogctl(unix.SYSLOG_ACTION_SIZE_BUFFER, nil)
	if err != nil {
		return "", fmt.Errorf("reading the ring buffer: %w", err)
	}
	text := make([]byte, 2*size) // priorities and times are not counted in its size
	if size, err = unix.Klogctl(unix.SYSLOG_ACTION_READ_ALL, text); err != nil {
		return "", fmt.Errorf("reading the ring buffer: %w", err)
	}
	return string(text[:size]), nil
}
