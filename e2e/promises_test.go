package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

// A promise is a numbered row of docs/security.md, whose last cell names tests as TestName or TestName/subtest.
func TestEveryPromiseNamesItsTests(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/security.md")
	harness.Must(t, err)
	var sources []string
	harness.Must(t, filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		sources = append(sources, string(text))
		return err
	}))
	exists := func(name string) bool {
		test, subtest, _ := strings.Cut(name, "/")
		for _, source := range sources {
			if strings.Contains(source, "\nfunc "+test+"(t *testing.T)") && (subtest == "" || strings.Contains(source, `t.Run("`+subtest)) {
				return true
			}
		}
		return false
	}

	promises := regexp.MustCompile(`(?m)^\| (\d+) \|.*\|([^|\n]*)\|$`).FindAllStringSubmatch(string(page), -1)
	if len(promises) == 0 {
		t.Fatal("the page has no promises")
	}
	for i, promise := range promises {
		names := regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(promise[2], -1)
		if promise[1] != fmt.Sprint(i+1) || len(names) == 0 {
			t.Errorf("promise %d has the number %s, and %d tests", i+1, promise[1], len(names))
		}
		for _, name := range names {
			if !exists(name[1]) {
				t.Errorf("promise %s: there is no test %s", promise[1], name[1])
			}
		}
	}
}

func wantCode(t *testing.T, what string, err error, code string) {
	t.Helper()
	if failure, ok := errors.AsType[*tool.Error](err); !ok || failure.Code != code {
		t.Errorf("%s: got %v, want the error %s", what, err, code)
	}
}

// wantNoSubsystems checks that a login gets none of these, and is no way on to a node.
func wantNoSubsystems(t *testing.T, f *harness.Fleet, conn *dial.Conn, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := dial.Subsystem(t.Context(), conn, name); !errors.Is(err, dial.ErrNoSubsystem) {
			t.Errorf("the subsystem %s: %v", name, err)
		}
	}
	if _, err := conn.DialContext(t.Context(), "tcp", f.Nodes[0].Address); err == nil {
		t.Error("the gateway forwards for it")
	}
}

func TestTokensAndNodesGainNothingElse(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	token, err := admin.ParseToken(invite(t, f, "web-1", "--label", "role=web"))
	harness.Must(t, err)
	login := func(t *testing.T, key ssh.Signer) *dial.Conn {
		conn, err := admin.Gateway(f.Gateway.Address, "any", key, token.Authority).Dial(t.Context())
		harness.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}

	t.Run("a token only enrols", func(t *testing.T) {
		conn := login(t, sshauth.KeyFromSeed(token.Seed))
		wantNoSubsystems(t, f, conn, "mcp", admin.TunnelSubsystem, link.Subsystem)
		_, err := admin.Invite.Call(t.Context(), conn, admin.InviteRequest{Name: "web-2"})
		wantCode(t, "invite", err, "unknown_operation")
		_, err = admin.ListApprovals.Call(t.Context(), conn, admin.None{})
		wantCode(t, "approvals", err, "unknown_operation")
	})

	t.Run("a token cannot enrol another's host key", func(t *testing.T) {
		conn := login(t, sshauth.KeyFromSeed(token.Seed))
		theirs, err := sshauth.LoadKey(f.Key(t, "a host of hosts.toml"))
		harness.Must(t, err)
		request := admin.JoinRequest{HostKey: sshauth.KeyLine(theirs.PublicKey())}
		_, err = admin.Join.Call(t.Context(), conn, request)
		wantCode(t, "with no proof", err, "invalid_host_key")
		old, err := theirs.Sign(rand.Reader, admin.JoinChallenge(login(t, sshauth.KeyFromSeed(token.Seed))))
		harness.Must(t, err)
		request.Proof = *old
		_, err = admin.Join.Call(t.Context(), conn, request)
		wantCode(t, "with a proof from another connection", err, "invalid_host_key")
	})

	t.Run("a token for any name cannot take the gateway's", func(t *testing.T) {
		harness.Edit(t, f.Gateway, "gateway.toml", func(text string) string { return fmt.Sprintf("gateways = [%q]\n%s", f.Gateway.Address, text) })
		harness.Call[any](t, f.Client, "reload_config", nil)
		harness.Refuses(t, newNode(t, f, "any").Command(t.Context(), "join", invite(t, f, "*", "--reusable"), "--name", "127.0.0.1"), "a gateway's address")
	})

	t.Run("a node's key calls nobody", func(t *testing.T) {
		key, err := sshauth.LoadKey(filepath.Join(f.Nodes[1].StateDir(), "host_key"))
		harness.Must(t, err)
		wantNoSubsystems(t, f, login(t, key), "mcp", admin.Subsystem, link.Subsystem)

		certificate, err := sshauth.ParsePublicKey(credentialsOf(t, f.Nodes[1]).Certificate)
		harness.Must(t, err)
		certified, err := ssh.NewCertSigner(certificate.(*ssh.Certificate), key)
		harness.Must(t, err)
		peerKey, err := f.Nodes[0].HostKey()
		harness.Must(t, err)
		pinned, err := sshauth.ParsePublicKey(peerKey)
		harness.Must(t, err)
		peer := dial.Target{Address: f.Nodes[0].Address, User: "gateway", Signers: []ssh.Signer{certified, key}, HostKeys: dial.HostKeys{Pinned: []ssh.PublicKey{pinned}}}
		if _, err := peer.Dial(t.Context()); !errors.Is(err, dial.ErrLoginRefused) {
			t.Errorf("at another node: %v", err)
		}
	})
}

// A node's verdict lists its conditions, so its length is the caller's and the node's to choose.
func TestALongVerdictDoesNotStopTheGateway(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: "[grants.ops]\nhosts = 'all'\ntools = ['manage_service']\nunits = ['" + strings.Repeat("a", 200) + strings.Repeat("', '"+strings.Repeat("b", 200), 100) + "']"})
	request := admin.CanIRequest{Tool: "manage_service", Args: []byte(`{"host":"node-1","unit":"nginx","action":"restart"}`)}
	if verdicts, err := admin.CanI.Call(t.Context(), f.Login(t, f.Gateway, "demo"), request); err != nil || !strings.Contains(verdicts[0].Reason, "only if") {
		t.Errorf("%.200v, %v", verdicts, err)
	}
}

func TestARolloutIsNoWayRoundAGrant(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	secret := filepath.Join(dir, "secret")
	harness.Must(t, os.WriteFile(secret, []byte("x"), 0o644))
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: fmt.Sprintf(`
[grants.make]
hosts = "role=web"
tools = ["run_command", "read_file", "list_processes"]
commands = [["mktemp", "-p", "*"]]
deny_paths = [%q]
max_hosts = 1
[grants.guarded]
hosts = "role=web"
tools = ["execute_shell", "get_system"]
commands = [["**"]]
approval = "confirm"`, secret)})
	made := harness.TempDir(t)
	step := func(more harness.Args) harness.Args {
		args := rollout(harness.Args{"argv": []string{"mktemp", "-p", made}}, harness.Args{"tool": "run_command"})
		maps.Copy(args, more)
		return args
	}
	for _, c := range []struct {
		code string
		more harness.Args
	}{
		{"unknown_host", harness.Args{"host": "node-3"}},
		{"too_many_hosts", harness.Args{"batch": 2}},
		{"outside_limit", harness.Args{"arguments": harness.Args{"argv": []string{"touch", made + "/x"}}}},
		{"account_not_granted", harness.Args{"arguments": harness.Args{"argv": []string{"mktemp", "-p", made}, "run_as": "root"}}},
		{"outside_limit", harness.Args{"check": harness.Args{"tool": "read_file", "arguments": harness.Args{"path": secret}, "where": "content~x"}}},
		{"approval_required", harness.Args{"check": harness.Args{"tool": "get_system"}}},
		{"invalid_tool", harness.Args{"tool": "reload_config", "arguments": harness.Args{}}},
		{"confirmation_required", harness.Args{"tool": "execute_shell", "arguments": harness.Args{"command": "mktemp -p " + made}}},
	} {
		harness.Fails(t, f.Client, c.code, "start_rollout", step(c.more))
	}
	wantEntries(t, made, 0)
	job := harness.AwaitJob(t, f.Client, harness.Call[builtin.Started](t, f.Client, "start_rollout", step(nil)).JobID)
	if wantEntries(t, made, 2); job.Progress.Counts != (merge.Counts{Selected: 2, OK: 2}) {
		t.Errorf("%+v", job)
	}
}

func TestANodeDemandsTheApprovalOfItsOwnPolicy(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	harness.Edit(t, f.Nodes[0], "policy.toml", func(text string) string {
		return strings.Replace(text, "[grants.gateway]\n", "[grants.gateway]\napproval = 'second-person'\n", 1)
	})
	harness.Call[any](t, f.Connect(t, f.Nodes[0], "demo"), "reload_config", nil)
	dir := harness.TempDir(t)
	harness.Fails(t, f.Client, "approval_required", "run_command", harness.Args{"host": "node-1", "argv": []string{"mktemp", "-p", dir}})
	wantEntries(t, dir, 0)
}
