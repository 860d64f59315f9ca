//go:build !linux

package files

import (
	"context"

	"fleetmcp/tools/tool"
)

var (
	list      = notLinux[listArgs, listResult]
	read      = notLinux[readArgs, readResult]
	search    = notLinux[searchArgs, searchResult]
	usage     = notLinux[usageArgs, usageResult]
	write     = notLinux[writeArgs, writeResult]
	edit      = notLinux[editArgs, writeResult]
	manage    = notLinux[manageArgs, manageResult]
	confirm   = notLinux[confirmArgs, confirmResult]
	revertDue = notLinux[struct{}, Reversals]
)

func notLinux[A, R any](context.Context, *tool.Call, A) (result R, _ error) {
	return result, tool.ErrNotLinux
}
