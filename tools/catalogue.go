// Package tools is the catalogue of what can be done on a host. Each area is a
// sub-package, and each tool is one declaration in it: see package tool.
package tools

import (
	"slices"

	"fleetmcp/tools/command"
	"fleetmcp/tools/cron"
	"fleetmcp/tools/diagnose"
	"fleetmcp/tools/docker"
	"fleetmcp/tools/files"
	"fleetmcp/tools/journal"
	"fleetmcp/tools/machine"
	"fleetmcp/tools/network"
	"fleetmcp/tools/packages"
	"fleetmcp/tools/process"
	"fleetmcp/tools/storage"
	"fleetmcp/tools/systemd"
	"fleetmcp/tools/tool"
)

// Host returns every tool that runs on a host.
func Host() tool.Catalogue {
	return slices.Concat(
		systemd.Tools(),
		journal.Tools(),
		cron.Tools(),
		command.Tools(),
		files.Tools(),
		machine.Tools(),
		process.Tools(),
		packages.Tools(),
		storage.Tools(),
		network.Tools(),
		docker.Tools(),
		diagnose.Tools(),
	)
}
