// Package storage lists filesystems and block devices.
package storage

import "fleetmcp/tools/tool"

// Tools returns the tools of this area.
func Tools() []*tool.Tool { return []*tool.Tool{listFilesystems, listDisks} }
