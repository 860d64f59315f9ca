package sshauth

import (
	"context"
	"crypto/rand"
	"flag"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"fleetmcp/inventory"
	"fleetmcp/tools/tool"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type testArgs struct {
	Path tool.Path `json:"path,omitzero"`
	Unit string    `json:"unit,omitzero"`
	Argv []string  `json:"argv,omitzero"`
	User string    `json:"user,omitzero"`
}

// testTools have the effects and limits of their namesakes.
func testTools() tool.Catalogue {
	define := func(name string, effect tool.Effect, limit tool.Kind, follows ...string) *tool.Tool {
		return tool.Define(tool.Spec[testArgs, struct{}]{
			Name: name, Effect: effect, Limit: limit, Follows: follows, Fleet: name == "whoami",
			Touches: func(a testArgs) tool.Targets {
				t := tool.Targets{Account: a.User, AnyCommand: name == "execute_shell"}
				if a.Path != "" {
					t.Paths = []tool.Path{a.Path}
				}
				if a.Unit != "" {
					t.Units = []string{a.Unit}
				}
				if a.Argv != nil {
					t.Commands = [][]string{a.Argv}
				}
				return t
			},
			Run: func(context.Context, *tool.Call, testArgs) (struct{}, error) { return struct{}{}, nil },
		})
	}
	return tool.Catalogue{
		define("whoami", tool.Read, ""),
		define("get_system", tool.Read, ""),
		define("read_file", tool.Read, tool.Paths),
		define("list_services", tool.Read, tool.Units),
		define("probe_network", tool.Reach, tool.Destinations),
		define("write_file", tool.Destroy, tool.Paths),
		define("manage_service", tool.Change, tool.Units),
		define("run_command", tool.Destroy, tool.Commands),
		define("execute_shell", tool.Destroy, tool.Commands),
		define("cancel_job", tool.Change, "", "run_command"),
	}
}

func parse(text string) (*Policy, error) {
	return ParsePolicy("policy.toml", []byte(text), testTools())
}

func webHost() *inventory.Host {
	return &inventory.Host{Name: "web-1", Labels: must(inventory.ParseLabels([]string{"role=web"}))}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if want == "" && err != nil || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func newKey() ssh.PublicKey { return KeyFromSeed([]byte(rand.Text() + rand.Text())[:32]).PublicKey() }

// caller is the metadata of a connection that is never made.
type caller struct {
	ssh.ConnMetadata
	login, address string
}

func (c caller) User() string { return c.login }

func (c caller) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(c.address), 50000))
}

func local() caller { return caller{login: "anyone", address: "127.0.0.1"} }

// keygen is a folder in which the real ssh-keygen runs.
type keygen struct {
	*testing.T
	dir string
}

func newKeygen(t *testing.T, keys ...string) keygen {
	k := keygen{t, t.TempDir()}
	for _, name := range keys {
		k.run("-t", "ed25519", "-N", "", "-f", name)
	}
	return k
}

func (k keygen) try(args ...string) ([]byte, error) {
	cmd := exec.CommandContext(k.Context(), "ssh-keygen", append([]string{"-q"}, args...)...)
	cmd.Dir = k.dir
	return cmd.CombinedOutput()
}

func (k keygen) run(args ...string) {
	k.Helper()
	if out, err := k.try(args...); err != nil {
		k.Fatalf("ssh-keygen %q: %v\n%s", args, err, out)
	}
}

func (k keygen) write(name, text string) {
	must(0, os.WriteFile(filepath.Join(k.dir, name), []byte(text), 0o600))
}

func (k keygen) line(name string) string {
	return strings.TrimSpace(string(must(os.ReadFile(filepath.Join(k.dir, name+".pub")))))
}

func (k keygen) key(name string) ssh.PublicKey { return must(ParsePublicKey(k.line(name))) }

func (k keygen) policy(text string) (*Policy, error) {
	return ParsePolicy(filepath.Join(k.dir, "policy.toml"), []byte(text), testTools())
}
