// Package command runs programs: at once, by run_command and execute_shell, or
// as jobs that outlive the call, which list_jobs and cancel_job look after.
//
// A program gets a clean environment, a session of its own and only the input
// that it was given. It is found on a fixed PATH, its output is bounded, and
// when its call ends early, so do its processes.
package command

import "fleetmcp/tools/tool"

// Tools returns the tools of this area.
func Tools() []*tool.Tool {
	return []*tool.Tool{runCommand, executeShell, listJobs, cancelJob}
}
