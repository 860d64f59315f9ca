//go:build !linux

package journal

import "fleetmcp/tools/tool"

func readRing() (string, error) { return "", tool.ErrNotLinux }
