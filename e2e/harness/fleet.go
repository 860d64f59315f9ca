//go:build linux

package harness

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/go-json-experiment/json"

	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/dial"
)

// Everything is a policy whose one grant allows all, as the unprivileged account.
const Everything = `
[grants.everything]
hosts = "all"
tools = ["@all"]
paths = ["/"]
units = ["*"]
containers = ["*"]
prune = ["*"]
sysctls = ["*"]
destinations = ["**"]
commands = [["**"]]
max_hosts = 10000
`

// Options describe a fleet.
type Options struct {
	// Nodes are named node-1 and so on. Every third has role=db, and the others role=web.
	Nodes int
	// Policy has grants and further users, for the gateway and for direct calls
	// to nodes; the nodes trust the gateway fully. In it, {{key "bob"}} is the
	// public key of bob. The default lets the user "demo", an admin, read.
	Policy string
	// Grants names the grants of "demo"; the default is all.
	Grants []string
}

// Fleet is a demo that ends with its test. Run by root, its calls run as nobody.
type Fleet struct {
	*demo.Fleet
	// Client is connected to the gateway over SSH, as "demo".
	Client *client.Client
	keys   string
}

// Start returns a fleet in which every node answers.
func Start(t testing.TB, o Options) *Fleet {
	t.Helper()
	f := &Fleet{keys: t.TempDir()}
	var err error
	f.Fleet, err = demo.Start(t.Context(), demo.Options{
		Gateway: Program("fleet-gateway"), Node: Program("fleet-node"), Dir: TempDir(t),
		Nodes: o.Nodes, Grants: f.Expand(t, o.Policy), UserGrants: o.Grants,
	})
	Must(t, err)
	t.Cleanup(func() {
		f.Stop()
		for _, d := range append(f.Nodes, f.Gateway) {
			if log := d.Log(); bytes.Contains(log, []byte("panic")) || bytes.Contains(log, []byte("DATA RACE")) {
				t.Errorf("%s:\n%s", d.Name, log)
			} else if t.Failed() && len(f.Nodes) < 10 {
				t.Logf("%s:\n%s", d.Name, log)
			}
		}
	})
	f.Client = f.Connect(t, f.Gateway, demo.User)
	return f
}

// Expand fills in each {{key "NAME"}} of a policy.
func (f *Fleet) Expand(t testing.TB, policy string) string {
	t.Helper()
	return ExpandKeys(t, policy, f.Key)
}

// ExpandKeys is Expand with the private keys in the files that keyOf names.
func ExpandKeys(t testing.TB, policy string, keyOf func(t testing.TB, user string) string) string {
	t.Helper()
	parsed, err := template.New("policy").Funcs(template.FuncMap{"key": func(user string) string {
		text, err := os.ReadFile(keyOf(t, user) + ".pub")
		Must(t, err)
		return `"` + strings.TrimSpace(string(text)) + `"`
	}}).Parse(policy)
	Must(t, err)
	var text strings.Builder
	Must(t, parsed.Execute(&text, nil))
	return text.String()
}

// Key returns the file of a user's private key, which it makes if need be.
func (f *Fleet) Key(t testing.TB, user string) string {
	t.Helper()
	if user == demo.User {
		return f.Identity
	}
	path := filepath.Join(f.keys, user)
	_, err := sshauth.EnsureKey(path)
	Must(t, err)
	return path
}

// Login opens an SSH connection to the gateway or a node.
func (f *Fleet) Login(t testing.TB, to *demo.Daemon, user string) *dial.Conn {
	t.Helper()
	conn, err := f.Dial(t.Context(), to, f.Key(t, user))
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// Connect opens MCP over SSH to the gateway or a node.
func (f *Fleet) Connect(t testing.TB, to *demo.Daemon, user string) *client.Client {
	t.Helper()
	c, err := client.OverSSH(t.Context(), f.Login(t, to, user))
	Must(t, err)
	return c
}

// Fleetctl returns a command of fleetctl as "demo"; "-i", f.Key(t, user) makes it another's.
func (f *Fleet) Fleetctl(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), Program("fleetctl"), args...)
	cmd.Env = append(f.Env(), "PATH="+os.Getenv("PATH"), "HOME="+f.keys)
	return cmd
}

// SSH returns a command of the OpenSSH client as "demo". It knows the hosts gateway, node-1 and so on.
func (f *Fleet) SSH(t testing.TB, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), "ssh", append([]string{"-F", f.SSHConfig, "-o", "BatchMode=yes"}, args...)...)
}

// Audit returns the lines of a daemon's audit log.
func Audit(t testing.TB, d *demo.Daemon) (lines []audit.Line) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(d.StateDir(), "audit", "audit.log"))
	Must(t, err)
	for line := range bytes.Lines(text) {
		if bytes.HasSuffix(line, []byte("\n")) {
			lines = append(lines, audit.Line{})
			Must(t, json.Unmarshal(line, &lines[len(lines)-1]))
		}
	}
	return lines
}

// Edit rewrites a file of a daemon's configuration.
func Edit(t testing.TB, d *demo.Daemon, name string, change func(text string) string) {
	t.Helper()
	path := filepath.Join(d.Dir, name)
	text, err := os.ReadFile(path)
	Must(t, err)
	Must(t, os.WriteFile(path, []byte(change(string(text))), 0o600))
}
