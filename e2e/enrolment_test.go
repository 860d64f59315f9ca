package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/demo"
	"fleetmcp/fleet/membership"
	"fleetmcp/fleet/state"
	"fleetmcp/sshauth"
)

func invite(t *testing.T, f *harness.Fleet, args ...string) string {
	t.Helper()
	return strings.TrimSpace(harness.Succeeds(t, f.Fleetctl(t, append([]string{"invite"}, args...)...)))
}

func newNode(t *testing.T, f *harness.Fleet, name string) *demo.Daemon {
	t.Helper()
	node, err := f.NewNode(name)
	harness.Must(t, err)
	return node
}

func join(t *testing.T, node *demo.Daemon, args ...string) {
	t.Helper()
	harness.Succeeds(t, node.Command(t.Context(), append([]string{"join"}, args...)...))
	harness.Must(t, node.Start(t.Context()))
}

func credentialsOf(t *testing.T, node *demo.Daemon) (c admin.Credentials) {
	t.Helper()
	harness.Must(t, state.Load(filepath.Join(node.StateDir(), "enrolment.json"), 1, &c))
	return c
}

func TestEnrolmentFromInviteToRemove(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Grants: []string{"everything"}, Policy: harness.Everything + `
[users.bob]
keys = [{{key "bob"}}]
grants = ["web"]
[grants.web]
hosts = "role=web"
tools = ["@read"]`})
	harness.Refuses(t, f.Fleetctl(t, "invite", "web-1", "-i", f.Key(t, "bob")), "admin = true")
	harness.Refuses(t, f.Fleetctl(t, "invite", "web-1", "--gateway", f.URL), "never a token")

	token, node := invite(t, f, "web-1", "--label", "role=web"), newNode(t, f, "web-1")
	for message, args := range map[string][]string{
		"not a join token": {"hello"}, "cut or damaged": {token[:len(token)-3]},
		"is for web-1": {token, "--name", "db-1"}, "read or full": {token, "--trust", "some"},
	} {
		harness.Refuses(t, node.Command(t.Context(), append([]string{"join"}, args...)...), message)
	}
	join(t, node, token[:40]+"\r\n "+token[40:])
	bob := f.Connect(t, f.Gateway, "bob")
	harness.Eventually(t, "web-1 answers", func() bool { return readEverywhere(t, bob, "role=web").Counts.OK == 1 })
	if refusal := harness.Fails(t, f.Client, "not_granted", "run_command", harness.Args{"host": "web-1", "argv": []string{"true"}}); !strings.Contains(refusal.Message, "the node refused") {
		t.Errorf("the default trust is not to read only: %s", refusal.Message)
	}

	other := newNode(t, f, "other")
	harness.Refuses(t, other.Command(t.Context(), "join", token), "has been used")
	harness.Refuses(t, f.Fleetctl(t, "invite", "WEB-1"), "is enrolled as web-1")
	if _, err := os.Stat(filepath.Join(other.Dir, "policy.toml")); err == nil {
		t.Error("a refused join wrote a policy")
	}

	harness.Succeeds(t, f.Fleetctl(t, "label", "web-1", "role-", "zone=a", "zone=b"))
	harness.Fails(t, bob, "unknown_host", "get_system", harness.Args{"host": "web-1"})
	key, err := sshauth.ParsePublicKey(credentialsOf(t, node).Certificate)
	harness.Must(t, err)
	if cert := key.(*ssh.Certificate); cert.Extensions["labels@fleetmcp"] != "zone=a,zone=b" || !slices.Equal(cert.ValidPrincipals, []string{"web-1"}) {
		t.Errorf("the renewed certificate has %v and %v", cert.ValidPrincipals, cert.Extensions)
	}

	harness.Succeeds(t, f.Fleetctl(t, "remove", "web-1"))
	harness.Fails(t, f.Client, "unknown_host", "get_system", harness.Args{"host": "web-1"})
	node.Stop(syscall.SIGTERM)
	join(t, node, invite(t, f, "web-1"))
	awaitState(t, f.Client, "web-1", builtin.Up)
}

func TestReusableToken(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{})
	token := invite(t, f, "pool-*", "--reusable", "--drop-after", "4s")
	first, second, third := newNode(t, f, "a"), newNode(t, f, "b"), newNode(t, f, "c")
	join(t, first, token, "--name", "pool-1")
	harness.Refuses(t, second.Command(t.Context(), "join", token, "--name", "pool-1"), "is enrolled as pool-1")
	harness.Refuses(t, second.Command(t.Context(), "join", token, "--name", "db-1"), "is for pool-*")
	join(t, second, token, "--name", "pool-2")
	awaitState(t, f.Client, "pool-2", builtin.Up)

	invites, err := admin.ListInvites.Call(t.Context(), f.Login(t, f.Gateway, demo.User), admin.None{})
	if err != nil || len(invites) != 1 || invites[0].Token != "" {
		t.Fatalf("invites: %+v, %v", invites, err)
	}
	harness.Succeeds(t, f.Fleetctl(t, "invites", "revoke", invites[0].ID))
	harness.Refuses(t, third.Command(t.Context(), "join", token, "--name", "pool-3"), "was revoked")
	brief := invite(t, f, "late", "--ttl", "1s")

	second.Stop(syscall.SIGKILL)
	awaitState(t, f.Client, "pool-2", "")
	awaitState(t, f.Client, "pool-1", builtin.Up)
	harness.Refuses(t, third.Command(t.Context(), "join", brief), "has expired")
}

// impostor gossips under a node's name with that node's key, and says that its links are served at a port.
func impostor(t *testing.T, f *harness.Fleet, keys [][]byte, name, address string, hear func(membership.Rumour)) (leave func()) {
	t.Helper()
	listen, err := f.Reserve()
	harness.Must(t, err)
	_, port, _ := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	member, err := membership.New(membership.Config{
		Name: name, Listen: listen, SSHPort: uint16(number), Hear: hear, Seeds: func() []string { return []string{f.Gateway.Gossip} },
	}, keys)
	harness.Must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	left := make(chan struct{})
	go func() {
		member.Run(ctx)
		close(left)
	}()
	leave = func() { cancel(); <-left }
	t.Cleanup(leave)
	return leave
}

// hears returns a listener for rumours, and a function that waits until one names the host as alive.
func hears(t *testing.T, host string) (func(membership.Rumour), func()) {
	heard := make(chan struct{}, 1)
	return func(r membership.Rumour) {
			if r.Name == host && r.Alive && len(heard) == 0 {
				heard <- struct{}{}
			}
		}, func() {
			t.Helper()
			harness.Eventually(t, "gossip names "+host, func() bool { return len(heard) > 0 })
		}
}

func TestGossipIsNeverIdentity(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	keys := credentialsOf(t, f.Nodes[1]).GossipKeys
	reads := func(node *demo.Daemon) (n int) {
		for _, line := range harness.Audit(t, node) {
			if line.Tool == "read_file" {
				n++
			}
		}
		return n
	}

	// A real, enrolled node is announced under its neighbour's name, and under a new one.
	hear, joined := hears(t, "node-2")
	leave := impostor(t, f, keys, "node-1", f.Nodes[1].Address, hear)
	impostor(t, f, keys, "stranger", f.Nodes[1].Address, nil)
	joined()
	f.Nodes[0].Stop(syscall.SIGKILL)
	leave()
	hear, joined = hears(t, "node-2")
	leave = impostor(t, f, keys, "node-1", f.Nodes[1].Address, hear)
	joined()
	harness.Eventually(t, "the gateway has tried the impostor", func() bool {
		return strings.Contains(hostRow(t, f.Client, "node-1").Problem, "has changed")
	})
	if counts := readEverywhere(t, f.Client, "node-[1]").Counts; counts.Unreachable != 1 || reads(f.Nodes[1]) != 0 || hostRow(t, f.Client, "stranger").Name != "" {
		t.Fatalf("the impostor counts for something: %+v", counts)
	}

	// The real host, back with no gossip of its own, is announced as gone.
	harness.Edit(t, f.Nodes[0], "node.toml", func(text string) string { return strings.Replace(text, f.Nodes[0].Gossip, "", 1) })
	harness.Must(t, f.Nodes[0].Start(t.Context()))
	awaitState(t, f.Client, "node-1", builtin.Up)
	leave()
	if counts := readEverywhere(t, f.Client, "all").Counts; counts.OK != 2 || hostRow(t, f.Client, "node-1").State != builtin.Up {
		t.Errorf("a rumour of its death stops a host's calls: %+v", counts)
	}
}

func TestMovedNodeIsFollowedAfterTheGossipKeyIsRotated(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	node := f.Nodes[0]
	old := credentialsOf(t, node).GossipKeys
	harness.Succeeds(t, f.Fleetctl(t, "rotate-gossip-key"))
	if now := credentialsOf(t, node).GossipKeys; len(now) != 1 || string(now[0]) == string(old[0]) {
		t.Fatalf("the node has %d keys, or still the old one", len(now))
	}
	impostor(t, f, old, "spy", node.Address, func(r membership.Rumour) {
		if r.Name != "spy" {
			t.Errorf("the old key still hears %+v", r)
		}
	})

	moved, err := f.Reserve()
	harness.Must(t, err)
	node.Stop(syscall.SIGKILL)
	harness.Edit(t, node, "node.toml", func(text string) string { return strings.Replace(text, node.Address, moved, 1) })
	harness.Must(t, node.Start(t.Context()))
	harness.Eventually(t, "the new address answers", func() bool {
		row := hostRow(t, f.Client, "node-1")
		return row.State == builtin.Up && row.Address == moved
	})
}

func TestNodeThatDialsOutAndJumpsThroughTheGateway(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: "[grants.web]\nhosts = 'role=web'\ntools = ['@read']"})
	hidden := newNode(t, f, "hidden")
	harness.Must(t, os.WriteFile(filepath.Join(hidden.Dir, "direct.toml"), []byte(f.Expand(t,
		"[users.demo]\nkeys = [{{key \"demo\"}}]\ngrants = ['read']\n[grants.read]\nhosts = 'all'\ntools = ['@read']\n")), 0o600))
	join(t, hidden, invite(t, f, "hidden", "--label", "role=web"), "--dial-out", "--policy", filepath.Join(hidden.Dir, "direct.toml"))
	awaitState(t, f.Client, "hidden", builtin.Up)
	if _, err := net.DialTimeout("tcp", hidden.Address, time.Second); err == nil || hostRow(t, f.Client, "hidden").Via != "tunnel" {
		t.Error("a node that dials out listens too")
	}

	harness.Must(t, f.WriteClientFiles())
	jump := func(args ...string) harness.Output {
		cmd := f.SSH(t, slices.Concat([]string{"-J", "gateway"}, args, []string{"mcp"})...)
		cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"whoami"}}` + "\n")
		return harness.Run(t, cmd)
	}
	byName := []string{"-o", "HostName=hidden", "-o", "Port=22", "-o", "HostKeyAlias=[127.0.0.1]:" + strings.Split(hidden.Address, ":")[1], "-s", "hidden"}
	for _, args := range [][]string{{"-s", "node-1"}, byName} {
		if out := jump(args...); !strings.Contains(out.Stdout, `"served_by":"node"`) {
			t.Errorf("%v: %+v", args, out)
		}
	}
	web, _ := strings.CutSuffix(strings.TrimPrefix(f.URL, "http://127.0.0.1:"), "/mcp")
	for _, args := range [][]string{{"-s", "node-3"}, {"-p", web, "-s", "node-1"}, {"-s", "gateway"}} {
		if out := jump(args...); out.Stdout != "" || !strings.Contains(out.Stderr, "no node that you have a grant on") {
			t.Errorf("%v: %+v", args, out)
		}
	}
}

func TestTwoGatewaysServeOneFleet(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 2})
	first, second := f.Gateway, newNode(t, f, "second")
	second.Program = first.Program
	both := first.Address + "," + second.Address
	harness.Succeeds(t, second.Command(t.Context(), "init", "--user", demo.User, "--key", f.Identity+".pub", "--listen", second.Address,
		"--gossip", second.Gossip, "--http", "", "--gateways", both, "--ca", filepath.Join(first.StateDir(), "ca_key")))
	harness.Must(t, second.Start(t.Context()))
	harness.Edit(t, first, "gateway.toml", func(text string) string {
		return fmt.Sprintf("gateways = [%q, %q]\n%s", first.Address, second.Address, text)
	})
	harness.Call[builtin.Reloaded](t, f.Client, "reload_config", nil)
	join(t, newNode(t, f, "hidden"), invite(t, f, "hidden"), "--dial-out")
	other := f.Connect(t, second, demo.User)
	awaitState(t, other, "hidden", builtin.Up)

	harness.Succeeds(t, f.Fleetctl(t, "label", "node-1", "zone=a"))
	if labels := hostRow(t, other, "node-1").Labels.String(); labels != "role=web,zone=a" {
		t.Errorf("the second gateway has the labels %s", labels)
	}
	first.Stop(syscall.SIGKILL)
	if counts := readEverywhere(t, other, "all").Counts; counts.OK != 3 {
		t.Errorf("with the first gateway killed: %+v", counts)
	}

	harness.Must(t, f.WriteClientFiles())
	harness.Refuses(t, f.Fleetctl(t, "remove", "node-2", "--gateway", second.Address), "the gateway "+first.Address+" was missed")
	harness.Must(t, first.Start(t.Context()))
	awaitState(t, f.Connect(t, first, demo.User), "node-2", "")
}

func TestJoiningAgainLosesNothingUnsaid(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{})
	node := newNode(t, f, "web-1")
	const mine = "# mine\n[grants.look]\nhosts = 'all'\ntools = ['@read']\n"
	harness.Must(t, os.WriteFile(filepath.Join(node.Dir, "policy.toml"), []byte(mine), 0o600))
	harness.Edit(t, node, "node.toml", func(text string) string { return text + "gateways = ['localhost:2200']\n" })
	for i, c := range []struct{ trust, says string }{
		{"read", "what it held is in policy.toml.old\n"}, {"full", "fleetctl remove web-0"}, {"", "already allowed them"},
	} {
		out := harness.Run(t, node.Command(t.Context(), "join", invite(t, f, fmt.Sprint("web-", i)), "--trust", c.trust))
		if out.Code != 0 || !strings.Contains(out.Stderr, c.says) {
			t.Errorf("--trust %q: %+v", c.trust, out)
		}
	}
	for name, want := range map[string]string{"policy.toml.old": mine, "node.toml": "localhost:2200"} {
		if text, _ := os.ReadFile(filepath.Join(node.Dir, name)); !strings.Contains(string(text), want) {
			t.Errorf("%s holds %q", name, text)
		}
	}
}

func TestInitTakesAKeyFileAsPeopleKeepIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	key, err := sshauth.EnsureKey(filepath.Join(dir, "key"))
	harness.Must(t, err)
	line, file := sshauth.KeyLine(key.PublicKey()), filepath.Join(dir, "authorized_keys")
	harness.Must(t, os.WriteFile(file, []byte("\ufeff# my laptop\r\n\r\n"+line+"\r\n"), 0o600))
	initWith := func(key string) *exec.Cmd {
		return exec.CommandContext(t.Context(), harness.Program("fleet-gateway"), "init", "--config-dir", dir, "--user", "ann", "--key", key)
	}
	harness.Refuses(t, initWith(line[:30]), "not one public key")
	harness.Succeeds(t, initWith(file))
	if policy, _ := os.ReadFile(filepath.Join(dir, "policy.toml")); !strings.Contains(string(policy), line) {
		t.Errorf("the policy is:\n%s", policy)
	}
}
