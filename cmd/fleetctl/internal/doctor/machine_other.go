//go:build !unix

package doctor

import (
	"context"

	"fleetmcp/fleet/state"
)

// Machine finds nothing, since no daemon runs on this system.
func (*Report) Machine(context.Context, state.Dirs) (found bool) { return false }
