//go:build !linux

package process

import (
	"golang.org/x/sys/unix"

	"fleetmcp/tools/tool"
)

func (h *handle) send(unix.Signal) error { return tool.ErrNotLinux }
