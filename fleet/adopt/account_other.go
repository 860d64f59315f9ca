//go:build !unix

package adopt

import (
	"context"
	"errors"
	"os"

	"fleetmcp/fleet/state"
)

type account struct{}

func gatewayAccount(state.Dirs) account    { return account{} }
func (account) own(*os.Root, string) error { return nil }
func (account) isShutOutOf(string) bool    { return false }

func update(context.Context, string, func([]byte) ([]byte, error)) error {
	return errors.New("no gateway runs on this system; import on the gateway's machine")
}
