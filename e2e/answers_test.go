package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/e2e/planted"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/merge"
	"fleetmcp/tools/tool"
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

func TestAnswersOfARealFleet(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: harness.Everything + `
[users.bob]
keys = [{{key "bob"}}]
grants = ["everything"]
`})
	budget, dir := client.Budget(tool.DefaultBudget), harness.TempDir(t)

	t.Run("what is cut can be had again, by its caller", func(t *testing.T) {
		// Each node has a worker of its own, so each answers with another number.
		args := harness.Args{"host": "all", "command": `seq -f "$PPID line %g" 3000`}
		result, _ := harness.Try(t, f.Client, "execute_shell", args, budget)
		var answer merge.Answer
		harness.Must(t, result.Decode(&answer))
		if len(result.JSON) > tool.DefaultBudget || !answer.Truncated || len(answer.Groups) != 3 {
			t.Fatalf("got %d bytes: %.500s", len(result.JSON), result.JSON)
		}
		var whole strings.Builder
		for more := (harness.Args{"result_id": answer.ResultID, "host": "node-2"}); more["cursor"] != ""; {
			page := harness.Call[struct {
				Stdout string `json:"stdout"`
				merge.Rest
			}](t, f.Client, "get_result", more, budget)
			whole.WriteString(page.Stdout)
			more["cursor"] = page.NextCursor
		}
		if text := whole.String(); strings.Count(text, " line ") != 3000 || !strings.HasSuffix(text, " line 3000\n") {
			t.Errorf("the pages give %d bytes", len(text))
		}
		harness.Fails(t, f.Connect(t, f.Gateway, "bob"), "result_not_found", "get_result", harness.Args{"result_id": answer.ResultID})
	})

	t.Run("a list by name is compared past its first page", func(t *testing.T) {
		for i := range tool.DefaultLimit + 50 {
			harness.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("f", i)), nil, 0o644))
		}
		args := harness.Args{"host": "all", "path": dir, "fields": "path"}
		first := harness.Call[merge.Answer](t, f.Client, "list_files", args, budget)
		rest := harness.Call[merge.Answer](t, f.Client, "get_result", harness.Args{"result_id": first.ResultID}, budget)
		if len(first.Rows) != tool.DefaultLimit || len(rest.Rows) != 50 || first.TruncatedOn != "" || rest.Truncated {
			t.Errorf("got %d and %d rows, cut on %q", len(first.Rows), len(rest.Rows), first.TruncatedOn)
		}
		own := harness.Call[merge.Answer](t, f.Client, "list_files", args, client.Merge(false))
		if len(own.Groups) != 3 || !bytes.Contains(own.Groups[0].Result, fmt.Append(nil, `"returned":`, tool.DefaultLimit)) {
			t.Errorf("unmerged, there are %d groups", len(own.Groups))
		}
	})

	t.Run("volatile fields split nothing", func(t *testing.T) {
		for name, args := range map[string]harness.Args{
			"get_system":  {"host": "all"},
			"get_process": {"host": "all", "pid": f.Gateway.PID(), "views": "status"},
		} {
			if answer := harness.Call[merge.Answer](t, f.Client, name, args); len(answer.Groups) != 1 || answer.Groups[0].Hosts != "node-[1-3]" {
				t.Errorf("%s gives %+v", name, answer)
			}
		}
	})
}
