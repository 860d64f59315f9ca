// Package journal is the tools that read logs: the journal, the kernel's ring
// buffer and the records of logins.
//
// The journal is read through journalctl, whose output is streamed and left as
// soon as a page is full. Each message is redacted before anything matches it.
package journal

import "fleetmcp/tools/tool"

// Tools returns the area's tools.
func Tools() []*tool.Tool {
	return []*tool.Tool{listLogsTool(), listKernelLogs, listLogins}
}
