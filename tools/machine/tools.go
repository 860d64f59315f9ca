// Package machine tells what a host is: its system and load, hardware,
// accounts and kernel parameters.
package machine

import (
	"os"
	"path/filepath"
	"strings"

	"fleetmcp/tools/tool"
)

// Tools returns the tools of this area.
func Tools() []*tool.Tool {
	return []*tool.Tool{getSystem, listDevices, listUsers, listSysctls, setSysctl}
}

// Attribute returns the value in a one-line file such as those of /sys, or ""
// if it cannot be read.
func Attribute(path ...string) string {
	value, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(value))
}
