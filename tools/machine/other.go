//go:build !linux

package machine

import (
	"time"

	"fleetmcp/tools/tool"
)

// SinceBoot needs Linux.
func SinceBoot() (time.Duration, error) { return 0, tool.ErrNotLinux }

func clockSynchronized() *bool { return nil }
