//go:build !linux

package network

import (
	"context"
	"net/netip"

	"fleetmcp/tools/tool"
)

func (*Network) readKernel(context.Context, networkArgs) error { return tool.ErrNotLinux }

func trace(context.Context, netip.AddrPort) ([]Hop, bool, error) { return nil, false, tool.ErrNotLinux }

type socketTable struct{}

func openSocketTable() (socketTable, error) { return socketTable{}, tool.ErrNotLinux }

func (socketTable) close() {}

func (socketTable) each(context.Context, string, func(string) bool, func(*Connection)) error {
	return tool.ErrNotLinux
}
