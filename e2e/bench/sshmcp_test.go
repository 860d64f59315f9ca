//go:build bench

package bench

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"fleetmcp/e2e/harness"
)

// BenchmarkSSHMCP races npm's ssh-mcp, which also keeps its connection. The SDK's client calls both, over stdio.
func BenchmarkSSHMCP(b *testing.B) {
	home := b.TempDir()
	harness.Succeeds(b, exec.Command("npm", "install", "--prefix", home, "--ignore-scripts", "ssh-mcp@2.11.0"))
	sshd := harness.StartSSHD(b)
	host, port, _ := net.SplitHostPort(sshd.Address)
	peer := exec.Command(filepath.Join(home, "node_modules/.bin/ssh-mcp"),
		"--host="+host, "--port="+port, "--user="+sshd.User, "--key="+sshd.IdentityFile, "--group=dev", "--disableApproval")
	peer.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	fleet := harness.Start(b, harness.Options{Nodes: 1, Policy: harness.Everything})
	ours, theirs := bySDK(b, fleet.Gateway.Command(b.Context(), "stdio")), bySDK(b, peer)

	compare("read_file by the SDK's client", "ssh-mcp", 2,
		ours("read_file", harness.Args{"host": "node-1", "path": "/etc/os-release"}, "PRETTY_NAME"),
		theirs("read-command", harness.Args{"command": "cat /etc/os-release"}, "PRETTY_NAME"))
	compare("run_command by the SDK's client", "ssh-mcp", 2,
		ours("run_command", harness.Args{"host": "node-1", "argv": []string{"uname", "-s"}}, "Linux"),
		theirs("run-command", harness.Args{"command": "uname -s"}, "Linux"))
}

func bySDK(b *testing.B, server *exec.Cmd) func(tool string, args harness.Args, want string) func() {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil).Connect(b.Context(), &mcp.CommandTransport{Command: server}, nil)
	harness.Must(b, err)
	b.Cleanup(func() { session.Close() })
	return func(tool string, args harness.Args, want string) func() {
		return func() {
			result, err := session.CallTool(b.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
			harness.Must(b, err)
			if text := result.Content[0].(*mcp.TextContent).Text; result.IsError || !strings.Contains(text, want) {
				b.Fatalf("%s: %.500s", tool, text)
			}
		}
	}
}
