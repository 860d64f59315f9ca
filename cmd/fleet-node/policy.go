//go:build linux

package main

import (
	"fleetmcp/cmd/internal/manage"
	"fleetmcp/fleet/state"
	"fleetmcp/node"
	"fleetmcp/sshauth"
)

// managed returns the node as the commands policy and audit see it.
func managed(dirs *state.Dirs) manage.Daemon {
	return manage.Daemon{Side: sshauth.Node, Tools: node.Catalogue(), Locate: func() (manage.Places, error) {
		settings, err := node.LoadSettings(*dirs)
		return manage.Places{Policy: settings.Policy, StateDir: node.StateDir(*dirs), Audit: settings.Audit}, err
	}}
}
