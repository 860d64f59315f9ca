// Package process lists, describes and signals processes.
//
// It reads /proc itself, through one descriptor and a few buffers, and reads
// the costly files only for the processes that are shown.
package process

import "fleetmcp/tools/tool"

// Tools returns the tools of this area.
func Tools() []*tool.Tool { return []*tool.Tool{listProcesses, getProcess, signalProcess} }
