//go:build bench

package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
)

// BenchmarkInterfaces reads a small file and a large one through each way into the gateway.
func BenchmarkInterfaces(b *testing.B) {
	const last = "the last line"
	var text strings.Builder
	for i := 0; text.Len() < 1_000_000; i++ {
		fmt.Fprintf(&text, "10.0.%d.%d - - [04/Jan/2027:10:%02d:%02d +0000] \"GET /items/%d HTTP/1.1\" 200 %d\n", i%7, i%251, i/60%60, i%60, i, i*37%9000)
	}
	large := filepath.Join(harness.TempDir(b), "access.log")
	harness.Must(b, os.WriteFile(large, []byte(text.String()+last+"\n"), 0o644))

	fleet := harness.Start(b, harness.Options{Nodes: 1})
	web, err := client.OverHTTP(fleet.URL, fleet.Token, "")
	harness.Must(b, err)
	defer web.Close()
	conns := keptConnections(b, "peer", 1)
	for name, c := range map[string]*client.Client{
		"SSH": fleet.Client, "HTTP": web, "stdio": overPipes(b, fleet.Gateway.Command(b.Context(), "stdio")),
	} {
		read := func(path, want string, options ...client.Option) func() {
			return call(b, c, "read_file", harness.Args{"host": "node-1", "path": path}, want, options...)
		}
		compare("read_file by "+name+", small", "cat"+keptSSH, 2,
			read("/etc/os-release", "PRETTY_NAME"), command(b, conns, "cat /etc/os-release", "PRETTY_NAME"))
		// As a program asks, since no assistant takes a megabyte: whole, and in one copy.
		whole := read(large, last, client.Budget(0), client.WithoutText())
		if read := harness.Call[struct {
			Content string `json:"content"`
		}](b, c, "read_file", harness.Args{"host": "node-1", "path": large}); len(read.Content) <= text.Len() {
			b.Fatalf("only %d bytes were read", len(read.Content))
		}
		compare("read_file by "+name+", 1 MB", "cat"+keptSSH, 0, whole, command(b, conns, "cat "+large, last))
	}
}

func overPipes(b *testing.B, server *exec.Cmd) *client.Client {
	requests, err := server.StdinPipe()
	harness.Must(b, err)
	replies, err := server.StdoutPipe()
	harness.Must(b, err)
	harness.Must(b, server.Start())
	b.Cleanup(func() { _ = server.Wait() }) // its context has ended it
	return client.OverStream(struct {
		io.Reader
		io.WriteCloser
	}{replies, requests})
}
