// Package files holds the tools that read, search, measure and change files.
//
// Every path is opened through package confine. No tool opens a device, pipe or
// socket, and none follows a link that it meets inside a tree.
package files

import "fleetmcp/tools/tool"

// ChangesFolder is where, in an account's StateDir, its changes that may be undone are kept.
const ChangesFolder = "changes"

// Tools returns the file tools.
func Tools() []*tool.Tool {
	return []*tool.Tool{listFiles, readFile, searchFiles, writeFile, editFile, manageFile, confirmChange, getDiskUsage}
}

func touching(paths ...tool.Path) tool.Targets { return tool.Targets{Paths: paths} }
