//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/client"
	"fleetmcp/sshauth/dial"
)

// keptSSH names the baseline, which is the best that a tool without an agent
// can do: one kept connection to each host's OpenSSH, and a command for each call.
const keptSSH = " over kept SSH"

// keptConnections logs in to a new sshd once for each host, as "peer" or "root".
func keptConnections(b *testing.B, user string, hosts int) []*dial.Conn {
	sshd := harness.StartSSHD(b)
	conns := make([]*dial.Conn, hosts)
	for i := range conns {
		conns[i] = sshd.Dial(b, user)
	}
	return conns
}

// command returns a function that runs a command on every connection at once. Each output must contain want.
func command(b *testing.B, conns []*dial.Conn, line, want string) func() {
	return func() {
		var all errgroup.Group
		for _, conn := range conns {
			all.Go(func() error {
				session, err := conn.NewSession()
				if err != nil {
					return err
				}
				defer session.Close()
				output, err := session.Output(line)
				if err != nil || !bytes.Contains(output, []byte(want)) {
					return fmt.Errorf("%s: %.300s lacks %q, or: %w", line, output, want, err)
				}
				return nil
			})
		}
		harness.Must(b, all.Wait())
	}
}

// call returns a function that calls a tool as an MCP client does. The answer must contain want.
func call(b *testing.B, c *client.Client, tool string, args harness.Args, want string, options ...client.Option) func() {
	encoded, err := json.Marshal(args)
	harness.Must(b, err)
	return func() {
		result, err := c.Call(b.Context(), tool, jsontext.Value(encoded), options...)
		if err != nil || result.IsError || !bytes.Contains(result.JSON, []byte(want)) {
			b.Fatalf("%s %s: %.500s lacks %q, or: %v", tool, encoded, result.JSON, want, err)
		}
	}
}

// memory is in megabytes.
type memory struct {
	// resident and peak are sums, which count the program's pages once for each process.
	resident, peak float64
	// together counts them once.
	together float64
}

// memoryOf measures a node with its workers, or a gateway.
func memoryOf(b *testing.B, pid int) (m memory) {
	const megabyte = 1 << 20
	var file, private float64
	for _, member := range append(harness.Children(pid), pid) {
		proc, err := procfs.NewProc(member)
		harness.Must(b, err)
		status, err := proc.NewStatus()
		harness.Must(b, err)
		m.resident += float64(status.VmRSS) / megabyte
		m.peak += float64(status.VmHWM) / megabyte
		file, private = max(file, float64(status.RssFile)), private+float64(status.RssAnon+status.RssShmem)
	}
	m.together = (file + private) / megabyte
	return m
}
