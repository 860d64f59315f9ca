//go:build conformance

package conformance

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"fleetmcp/e2e/harness"
)

// connection is the argument of client.mjs.
type connection struct {
	// SDK is the client's major version. With Negotiate, version 2 tries the newest revision first.
	SDK       int      `json:"sdk"`
	Negotiate bool     `json:"negotiate"`
	Transport string   `json:"transport"`
	URL       string   `json:"url"`
	Command   []string `json:"command"`
	// Revision is what version 2 must agree on.
	Revision string `json:"revision"`
	File     string `json:"file"`
	Content  string `json:"content"`
	Hosts    int    `json:"hosts"`
}

func TestTypeScriptClients(t *testing.T) {
	t.Parallel()
	f := start(t)
	const content = "a \"quoted\" line, é\u2028\n"
	file := filepath.Join(harness.TempDir(t), "a file")
	harness.Must(t, os.WriteFile(file, []byte(content), 0o644))

	connections := map[string]connection{}
	for name, way := range map[string]connection{
		"http":  {Transport: "http"},
		"sse":   {Transport: "sse"},
		"stdio": {Transport: "stdio", Command: f.Gateway.Command(t.Context(), "stdio").Args},
		"ssh":   {Transport: "stdio", Command: f.SSH(t, "-s", "gateway", "mcp").Args},
	} {
		way.SDK = 1
		connections["sdk 1 "+name] = way
		way.SDK, way.Revision = 2, "2025-11-25"
		connections["sdk 2 "+name] = way
		way.Negotiate, way.Revision = true, "2026-07-28"
		connections["sdk 2 negotiating "+name] = way
	}
	for name, args := range map[string][]string{
		"http":        {f.URL, "--transport", "http-only"},
		"sse":         {strings.TrimSuffix(f.URL, "mcp") + "sse", "--transport", "sse-only"},
		"negotiating": {f.URL, "--protocol", "auto"},
	} {
		bridge := append([]string{"node_modules/.bin/mcp-remote"}, args...)
		connections["mcp-remote "+name] = connection{SDK: 1, Transport: "stdio", Command: append(bridge, "--header", "Authorization:Bearer ${FLEET_TOKEN}")}
	}

	for name, c := range connections {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.URL, c.File, c.Content, c.Hosts = f.URL, file, content, nodes
			arg, err := json.Marshal(c)
			harness.Must(t, err)
			cmd := inInstalled(t.Context(), "node", "client.mjs", string(arg))
			cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "FLEET_TOKEN=" + f.Token}
			harness.Succeeds(t, cmd)
		})
	}
}
