//go:build !linux

package command

import (
	"context"

	"fleetmcp/tools/tool"
)

func (program) run(context.Context) (ending, error) { return ending{}, tool.ErrNotLinux }

func startJob(context.Context, *tool.Call, []string, Options) (Result, error) {
	return Result{}, tool.ErrNotLinux
}

func readJobs(context.Context, *tool.Call, ListJobsArgs) (JobList, error) {
	return JobList{}, tool.ErrNotLinux
}

func stopJob(context.Context, *tool.Call, CancelJobArgs) (Job, error) { return Job{}, tool.ErrNotLinux }
