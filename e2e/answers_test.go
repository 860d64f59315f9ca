package e2e

import (
	"bytes"
	"testing"

	"fleetmcp/e2e/planted"
)

func TestPlantedDifferencesFitTheirSizes(t *testing.T) {
	t.Parallel()
	for _, q := range planted.Questions() {
		merged, unmerged := q.Simulate(t)
		q.Check(t, merged)
		t.Logf("%s: %d bytes, unmerged %d", q.What, len(merged), len(unmerged))
		if n := bytes.Count(merged, []byte("worker_50_timeout")); q.Tool == "read_file" && n != 1 {
			t.Errorf("the file is shown %d times", n)
		}
	}
}
