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

// BenchmarkInterfaces reads, lists, writes and runs through each way into the gateway.
func BenchmarkInterfaces(b *testing.B) {
	const last = "the last line"
	var text strings.Builder
	for i := 0; text.Len() < 1_000_000; i++ {
		fmt.Fprintf(&text, "10.0.%d.%d - - [04/Jan/2027:10:%02d:%02d +0000] \"GET /items/%d HTTP/1.1\" 200 %d\n", i%7, i%251, i/60%60, i%60, i, i*37%9000)
	}
	large := filepath.Join(harness.TempDir(b), "access.log")
	harness.Must(b, os.WriteFile(large, []byte(text.String()+last+"\n"), 0o644))

	fleet := harness.Start(b, harness.Options{Nodes: 1, Policy: harness.Everything})
	dir := harness.TempDir(b)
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

		compare("list_processes by "+name, "ps"+keptSSH, 2,
			call(b, c, "list_processes", harness.Args{"host": "node-1"}, "fleet-node", client.Budget(0)), command(b, conns, "ps aux", "fleet-node"))
		compare("run_command by "+name, "uname"+keptSSH, 1,
			call(b, c, "run_command", harness.Args{"host": "node-1", "argv": []string{"uname"}}, "Linux"), command(b, conns, "uname", "Linux"))
		// Each write must change the file, and the peer's must be as atomic and durable.
		version := 0
		compare("write_file by "+name, "echo, sync and mv"+keptSSH, 2, func() {
			version++
			call(b, c, "write_file", harness.Args{"host": "node-1", "path": dir + "/ours", "content": fmt.Sprintln(version)}, `"changed":true`)()
		}, command(b, conns, "cd "+dir+" && echo $$ >new && sync new && mv new theirs && sync . && echo written", "written"))
	}

	// As whole processes: fleetctl logs in on every run, and ssh finds its connection open.
	config := warmMasters(b, 1)
	for _, job := range []struct{ ours, theirs, want string }{
		{"get file /etc/os-release", "cat /etc/os-release", "PRETTY_NAME"},
		{"get file " + large, "cat " + large, last},
		{"get processes", "ps aux", "fleet-node"},
		{"exec uname", "uname", "Linux"},
	} {
		run := func(command func() *exec.Cmd) func() {
			return func() {
				if out := harness.Succeeds(b, command()); !strings.Contains(out, job.want) {
					b.Fatalf("%s: %.500s", job.ours, out)
				}
			}
		}
		compare("fleetctl "+strings.Replace(job.ours, large, "of 1 MB", 1)+", 1 host", "ssh with a warm ControlMaster", 0,
			run(func() *exec.Cmd { return fleet.Fleetctl(b, strings.Fields(job.ours+" -H node-1")...) }),
			run(func() *exec.Cmd { return exec.Command("ssh", "-F", config, "node-1", job.theirs) }))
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
