// Package systemd is the tools for services and timers. It reads systemd over
// D-Bus, and adds log lines from package journal.
package systemd

import (
	"fleetmcp/tools/systemd/manager"
	"fleetmcp/tools/tool"
)

// Tools returns the area's tools, which share their connections to systemd.
func Tools() []*tool.Tool {
	u := new(units)
	return []*tool.Tool{u.listServicesTool(), u.getServiceTool(), manageService, u.listTimersTool()}
}

type units struct{ managers manager.Pool }
