package main

import (
	"fleetmcp/cmd/internal/manage"
	"fleetmcp/fleet/state"
	"fleetmcp/gateway"
	"fleetmcp/sshauth"
)

// managed returns the gateway as the commands user, token, policy and audit see it.
func managed(dirs *state.Dirs) manage.Daemon {
	return manage.Daemon{Side: sshauth.Gateway, Tools: gateway.Catalogue(), Locate: func() (manage.Places, error) {
		settings, err := gateway.LoadSettings(*dirs)
		return manage.Places{Policy: dirs.Path(gateway.PolicyFile), StateDir: gateway.StateDir(*dirs), Audit: settings.Audit}, err
	}}
}
