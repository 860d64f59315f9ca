package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
)

// mayImport is the architecture: for each top folder, the prefixes of our packages that it may use besides its own.
var mayImport = map[string][]string{
	"inventory": nil,
	"tools":     nil,
	"sshauth":   {"inventory", "tools/tool", "tools/redact"},
	"fleet":     {"inventory", "tools", "sshauth"},
	"gateway":   {"inventory", "tools", "sshauth", "fleet"},
	"node":      {"inventory", "tools", "sshauth", "fleet"},
	"cmd":       {"inventory", "tools", "sshauth", "fleet", "gateway", "node"},
	"e2e":       {"inventory", "tools", "sshauth", "fleet", "gateway", "node", "cmd"},
}

func TestImportDirections(t *testing.T) {
	t.Parallel()
	listing := harness.Succeeds(t, exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "fleetmcp/..."))
	for line := range strings.Lines(listing) {
		words := strings.Fields(line)
		name := strings.TrimPrefix(words[0], "fleetmcp/")
		top, _, _ := strings.Cut(name, "/")
		allowed, known := mayImport[top]
		if !known {
			t.Errorf("%s is in no folder of the architecture", name)
		}
		for _, imported := range words[1:] {
			ours, isOurs := strings.CutPrefix(imported, "fleetmcp/")
			within := func(prefix string) bool { return strings.HasPrefix(ours+"/", prefix+"/") }
			if isOurs && !within(top) && !slices.ContainsFunc(allowed, within) {
				t.Errorf("%s may not import %s", name, ours)
			}
			if strings.HasSuffix(imported, "/memberlist") && name != "fleet/membership" {
				t.Errorf("%s imports memberlist, which only fleet/membership may", name)
			}
		}
	}
}
