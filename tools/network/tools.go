// Package network shows a host's interfaces and sockets, and reaches out from it.
//
// Everything that leaves the host passes a guard, which resolves a name once,
// checks each address against the destinations of every grant, and dials the
// checked address itself. No proxy is ever used.
package network

import (
	"net"

	"fleetmcp/tools/tool"
)

// Tools returns the tools of this area.
func Tools() []*tool.Tool {
	return []*tool.Tool{getNetwork, listConnections, probeNetwork, httpRequest}
}

// Tests declare these two with a resolver of their own.
var (
	probeNetwork = defineProbe(net.DefaultResolver)
	httpRequest  = defineHTTP(net.DefaultResolver)
)
