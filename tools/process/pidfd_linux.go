package process

import (
	"errors"

	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

// send signals through the open folder, which the kernel takes as a pidfd, so
// the signal cannot reach a later process with the same number.
func (h *handle) send(signal unix.Signal) error {
	err := unix.PidfdSendSignal(h.fd, signal, nil, 0)
	if errors.Is(err, unix.ENOSYS) {
		return tool.Failed("unsupported", "signalling a process safely needs Linux 5.1 or later: use run_command with kill")
	}
	return err
}
