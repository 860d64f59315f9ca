//go:build !linux

package manager

import (
	"time"

	"fleetmcp/tools/tool"
)

// MonotonicOrigin needs Linux.
func MonotonicOrigin(bool) (time.Time, error) { return time.Time{}, tool.ErrNotLinux }
