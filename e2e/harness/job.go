//go:build linux

package harness

import (
	"testing"

	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
)

// Job is what list_jobs says of one job.
type Job struct {
	State    string           `json:"state"`
	Note     string           `json:"note"`
	Output   string           `json:"output"`
	Progress builtin.Progress `json:"progress"`
}

// AwaitJob returns a job once it has ended, or after two minutes.
func AwaitJob(t testing.TB, c *client.Client, id string) Job {
	t.Helper()
	return Call[struct {
		Jobs [1]Job `json:"jobs"`
	}](t, c, "list_jobs", Args{"job_id": id, "wait": 120}).Jobs[0]
}
