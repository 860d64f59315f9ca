//go:build !linux

package files

import (
	"context"

	"fleetmcp/tools/tool"
)

var read = notLinux[readArgs, readResult]

func notLinux[A, R any](context.Context, *tool.Call, A) (result R, _ error) {
	return result, tool.ErrNotLinux
}
