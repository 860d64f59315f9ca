//go:build !unix

package adopt

import (
	"os"

	"fleetmcp/fleet/state"
)

// No gateway runs here, so an import can only be meant for copying to one.
type account struct{}

func gatewayAccount(state.Dirs) account    { return account{} }
func (account) own(*os.Root, string) error { return nil }
func (account) isShutOutOf(string) bool    { return false }

func lock(string) (unlock func(), err error) { return func() {}, nil }
