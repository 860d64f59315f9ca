package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/crypto/ssh"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/admin"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/fleet/link"
	"fleetmcp/fleet/merge"
	"fleetmcp/sshauth"
	"fleetmcp/sshauth/audit"
	"fleetmcp/sshauth/dial"
	"fleetmcp/tools/tool"
)

const accessPolicy = harness.Everything + `
[users.viewer]
keys = [{{key "viewer"}}]
grants = ["web-reads"]

[users.careful]
keys = [{{key "careful"}}]
grants = ["pairs"]

[users.trusted]
keys = [{{key "trusted"}}]
grants = ["revealing"]

[grants.web-reads]
hosts = "role=web"
tools = ["@read"]

[grants.pairs]
hosts = "all"
tools = ["run_command", "get_system"]
commands = [["mktemp", "-p", "*"]]
max_hosts = 2

[grants.revealing]
hosts = "all"
tools = ["read_file", "run_command"]
commands = [["**"]]
reveal_secrets = true
`

// accessFleet has node-1, which trusts the gateway fully, node-2, which lets it read, and node-3 with role=db.
func accessFleet(t *testing.T) *harness.Fleet {
	f := harness.Start(t, harness.Options{Nodes: 3, Policy: accessPolicy, Grants: []string{"everything"}})
	harness.Edit(t, f.Nodes[1], "policy.toml", func(text string) string {
		others, _, found := strings.Cut(text, "[grants.gateway]")
		if !found {
			t.Fatalf("the node's policy has no grant for the gateway:\n%s", text)
		}
		return others + "[grants.gateway]\nhosts = 'all'\ntools = ['@read']\n"
	})
	harness.Call[any](t, f.Connect(t, f.Nodes[1], demo.User), "reload_config", nil)
	return f
}

// audited waits for a line of a daemon's log that has all these texts.
func audited(t *testing.T, d *demo.Daemon, event audit.Event, texts ...string) *audit.Line {
	t.Helper()
	var lines []*audit.Line
	harness.Eventually(t, fmt.Sprintf("%s has audited %s %q", d.Name, event, texts), func() bool {
		lines, _, _ = audit.Tail(filepath.Join(d.StateDir(), "audit"), 1, func(l *audit.Line) bool {
			return l.Event == event && !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(l.Text, text) })
		})
		return lines != nil
	})
	return lines[0]
}

// sshWhoami returns a command of the OpenSSH client that calls whoami with only the given options' keys.
func sshWhoami(t *testing.T, f *harness.Fleet, d *demo.Daemon, options ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "ssh", slices.Concat([]string{
		"-F", "none", "-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "IdentityAgent=none", "-o", "IdentityFile=none",
		"-o", "UserKnownHostsFile=" + f.KnownHosts,
	}, options, []string{"-s", "ssh://demo@" + d.Address, "mcp"})...)
	cmd.Stdin = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"whoami"}}` + "\n")
	return cmd
}

func wantUser(t *testing.T, cmd *exec.Cmd, user string) {
	t.Helper()
	if out := harness.Succeeds(t, cmd); !strings.Contains(out, `"user":"`+user+`"`) {
		t.Errorf("want to be %s: %s", user, out)
	}
}

func wantEntries(t *testing.T, dir string, want int) {
	t.Helper()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) != want {
		t.Errorf("%s has %v (%v), want %d entries", dir, entries, err, want)
	}
}

// keyOffer offers a public key without having its private half.
type keyOffer struct{ key ssh.PublicKey }

func (o keyOffer) PublicKey() ssh.PublicKey { return o.key }

func (keyOffer) Sign(io.Reader, []byte) (*ssh.Signature, error) {
	return &ssh.Signature{Format: "none"}, nil
}

func TestAccess(t *testing.T) {
	t.Parallel()
	f := accessFleet(t)
	trusting, wary := f.Nodes[0], f.Nodes[1]
	keyOf := func(user string) sshauth.PrivateKey {
		key, err := sshauth.LoadKey(f.Key(t, user))
		harness.Must(t, err)
		return key
	}

	for _, d := range []*demo.Daemon{f.Gateway, trusting} {
		t.Run("strangers get nothing from "+d.Name, func(t *testing.T) {
			harness.Refuses(t, sshWhoami(t, f, d), "Permission denied (publickey)")
			audited(t, d, audit.LoginRefused, "no key was offered")
			harness.Refuses(t, sshWhoami(t, f, d, "-i", f.Key(t, "stranger")), "Permission denied (publickey)")
			audited(t, d, audit.LoginRefused, sshauth.Fingerprint(keyOf("stranger").PublicKey()))

			target := dial.Target{Address: d.Address, User: demo.User, HostKeys: dial.HostKeys{KnownHosts: []string{f.KnownHosts}}}
			target.Signers = []ssh.Signer{keyOffer{keyOf(demo.User).PublicKey()}}
			if _, err := target.Dial(t.Context()); !errors.Is(err, dial.ErrLoginRefused) {
				t.Fatalf("offering the admin's key gave %v", err)
			}
			audited(t, d, audit.LoginRefused, "did not sign")

			target.Signers = append(target.Signers, keyOf("viewer"))
			conn, err := target.Dial(t.Context())
			harness.Must(t, err)
			defer conn.Close()
			c, err := client.OverSSH(t.Context(), conn)
			harness.Must(t, err)
			harness.Fails(t, c, "not_admin", "reload_config", nil)
			wantUser(t, sshWhoami(t, f, d, "-i", f.Key(t, "viewer")), "viewer") // the login name is the admin's
		})
	}

	t.Run("a user cannot pass as another to a node", func(t *testing.T) {
		for _, user := range []string{"viewer", demo.User} {
			conn := f.Login(t, trusting, user)
			if _, err := dial.Subsystem(t.Context(), conn, link.Subsystem); !errors.Is(err, dial.ErrNoSubsystem) {
				t.Errorf("%s opened a gateway's link: %v", user, err)
			}
			audited(t, trusting, audit.Refused, `"user":"`+user+`"`, "may name a caller")
			if _, err := admin.Renew.Call(t.Context(), conn, admin.Credentials{}); err == nil || tool.AsError(err).Code != "unknown_operation" {
				t.Errorf("%s renewed the node's credentials: %v", user, err)
			}
		}

		forged := &ssh.Certificate{Key: keyOf("viewer").PublicKey(), CertType: ssh.UserCert, ValidPrincipals: []string{admin.GatewayPrincipal}, ValidBefore: ssh.CertTimeInfinity}
		harness.Must(t, forged.SignCert(rand.Reader, keyOf(demo.User)))
		signer, err := ssh.NewCertSigner(forged, keyOf("viewer"))
		harness.Must(t, err)
		target := dial.Target{Address: trusting.Address, User: admin.GatewayPrincipal, Signers: []ssh.Signer{signer}, HostKeys: dial.HostKeys{KnownHosts: []string{f.KnownHosts}}}
		if _, err := target.Dial(t.Context()); !errors.Is(err, dial.ErrLoginRefused) {
			t.Errorf("a self-made gateway certificate gave %v", err)
		}

		viewer := f.Connect(t, f.Gateway, "viewer")
		harness.Fails(t, viewer, "unknown_argument", "get_system", harness.Args{"host": "node-1", "caller": demo.User})
		harness.Call[any](t, viewer, "get_system", harness.Args{"host": "node-1", "sections": "uptime"})
		audited(t, trusting, audit.Call, `"user":"viewer","via":"gateway"`, "uptime")
	})

	t.Run("the gateway refuses", func(t *testing.T) {
		dir := harness.TempDir(t)
		viewer := f.Connect(t, f.Gateway, "viewer")
		refusal := harness.Fails(t, viewer, "not_granted", "write_file", harness.Args{"host": "node-1", "path": dir + "/x", "content": "x"})
		if !strings.HasPrefix(refusal.Message, "the gateway refused") || !strings.Contains(refusal.Message, "the grant everything would allow it") {
			t.Error(refusal.Message)
		}
		wantEntries(t, dir, 0)
		line := audited(t, f.Gateway, audit.Refused, dir, `"user":"viewer"`, `"code":"not_granted"`)
		if slices.ContainsFunc(harness.Audit(t, trusting), func(l audit.Line) bool { return l.CallID == line.CallID }) {
			t.Error("the call reached the node")
		}

		// A host without a grant does not exist.
		if refusal := harness.Fails(t, viewer, "unknown_host", "get_system", harness.Args{"host": "node-33"}); strings.Contains(refusal.Message, `"node-3"`) {
			t.Error(refusal.Message)
		}
		harness.Fails(t, viewer, "unknown_host", "get_system", harness.Args{"host": "node-3"})
		if hosts := harness.Call[builtin.HostList](t, viewer, "list_hosts", nil); hosts.Selected != "node-[1-2]" {
			t.Errorf("the viewer sees %s", hosts.Selected)
		}
	})

	t.Run("a node refuses", func(t *testing.T) {
		dir := harness.TempDir(t)
		args := harness.Args{"host": "node-2", "argv": []string{"mktemp", "-p", dir}}
		if refusal := harness.Fails(t, f.Client, "not_granted", "run_command", args); !strings.HasPrefix(refusal.Message, "the node refused") {
			t.Error(refusal.Message)
		}
		wantEntries(t, dir, 0)
		line := audited(t, f.Gateway, audit.Refused, dir, "the node refused")
		audited(t, wary, audit.Refused, line.CallID, dir, `"user":"demo","via":"gateway"`)

		args["host"] = "node-[1-2]"
		if counts := harness.Call[merge.Answer](t, f.Client, "run_command", args).Counts; counts != (merge.Counts{Selected: 2, OK: 1, Denied: 1}) {
			t.Errorf("got %+v", counts)
		}
		wantEntries(t, dir, 1)
		line = audited(t, f.Gateway, audit.Call, dir, `"outcomes":{"denied":"node-2"}`)
		for _, d := range []*demo.Daemon{f.Gateway, trusting} {
			if start, end := audited(t, d, audit.Start, line.CallID), audited(t, d, audit.Call, line.CallID); start.Seq >= end.Seq {
				t.Errorf("%s recorded the change after its end", d.Name)
			}
		}
		audited(t, wary, audit.Refused, line.CallID)

		harness.Fails(t, f.Connect(t, trusting, "viewer"), "not_granted", "run_command", harness.Args{"argv": args["argv"]})
		audited(t, trusting, audit.Refused, dir, `"user":"viewer"`)
		wantEntries(t, dir, 1)
	})

	t.Run("max_hosts", func(t *testing.T) {
		dir, careful := harness.TempDir(t), f.Connect(t, f.Gateway, "careful")
		args := harness.Args{"host": "all", "argv": []string{"mktemp", "-p", dir}}
		harness.Fails(t, careful, "too_many_hosts", "run_command", args)
		wantEntries(t, dir, 0)
		args["host"] = "node-1,node-3"
		harness.Call[merge.Answer](t, careful, "run_command", args)
		wantEntries(t, dir, 2)
		if counts := harness.Call[merge.Answer](t, careful, "get_system", harness.Args{"host": "all", "sections": "hostname"}).Counts; counts.OK != 3 {
			t.Errorf("a read is not bound by max_hosts: %+v", counts)
		}
	})

	t.Run("secrets", func(t *testing.T) {
		const secret, content = "Tr0ub4dor-and-3", "an ordinary line of the file"
		path := filepath.Join(harness.TempDir(t), "app.env")
		harness.Call[any](t, f.Client, "write_file", harness.Args{"host": "node-1", "path": path, "content": content + "\nDB_PASSWORD=" + secret + "\n"})
		trusted := f.Connect(t, f.Gateway, "trusted")
		for _, c := range []struct {
			who    *client.Client
			host   string
			reveal bool
		}{{trusted, "node-1", true}, {trusted, "node-2", false}, {f.Client, "node-1", false}, {f.Connect(t, wary, "trusted"), "node-2", true}} {
			read := harness.Call[struct {
				Content string `json:"content"`
			}](t, c.who, "read_file", harness.Args{"host": c.host, "path": path})
			if strings.Contains(read.Content, secret) != c.reveal || !strings.Contains(read.Content, content) {
				t.Errorf("%s, want reveal = %v: %q", c.host, c.reveal, read.Content)
			}
		}

		// Allowed or refused, right or wrong, directly or not: nothing of these is audited.
		calls := []struct {
			tool string
			args harness.Args
		}{
			{"run_command", harness.Args{"argv": []string{"cat", path}}},
			{"run_command", harness.Args{"argv": []string{"true", "--password", secret}, "stdin": content}},
			{"run_command", harness.Args{"argv": []string{"mysql --password=" + secret}}},
			{"run_command", harness.Args{"argv": []string{"true", f.Token}}},
			{"execute_shell", harness.Args{"command": "PGPASSWORD=" + secret + " true"}},
			{"edit_file", harness.Args{"path": path, "old": content + "!", "new": secret}},
			{"write_file", harness.Args{"path": path, "content": content, "dry_run": true}},
			{"write_file", harness.Args{"path": path, "content": []string{content}}},
			{"write_file", harness.Args{"path": path, "contents": content}},
			{"http_request", harness.Args{"url": "http://bob:" + secret + "@" + strings.TrimPrefix(f.URL, "http://"), "headers": map[string]string{"X-Api-Key": secret}, "method": "POST", "body": content}},
		}
		for _, who := range []*client.Client{f.Client, trusted, f.Connect(t, f.Gateway, "careful"), f.Connect(t, trusting, demo.User)} {
			for _, c := range calls {
				c.args["host"] = "all"
				if who != f.Client {
					c.args["host"] = "node-1"
				}
				_, _ = harness.Try(t, who, c.tool, c.args)
			}
		}
		_, _ = harness.Try(t, f.Client, "start_rollout", harness.Args{"host": "node-1", "tool": "write_file", "dry_run": true, "arguments": harness.Args{"path": path, "content": content}})
		audited(t, f.Gateway, audit.Start, "execute_shell", "PGPASSWORD=")
		for _, d := range append(f.Nodes, f.Gateway) {
			lines, err := json.Marshal(harness.Audit(t, d))
			harness.Must(t, err)
			for _, private := range []string{secret, content, f.Token} {
				if all := string(lines) + string(d.Log()); strings.Contains(all, private) {
					at := strings.Index(all, private)
					t.Errorf("%s has logged %q: %s", d.Name, private, all[max(0, at-300):at+len(private)])
				}
			}
		}
	})

	t.Run("no grant opens the product's own files", func(t *testing.T) {
		for _, path := range []string{filepath.Join(trusting.Dir, "policy.toml"), filepath.Join(trusting.StateDir(), "audit", "audit.log")} {
			harness.Fails(t, f.Client, "protected_path", "read_file", harness.Args{"host": "node-1", "path": path})
		}
	})

	t.Run("can-i", func(t *testing.T) {
		dir := harness.TempDir(t)
		for _, c := range []struct{ user, words, want string }{
			{"demo", "exec -H node-1 -- mktemp -p " + dir, "node-1 yes everything,gateway"},
			{"demo", "exec -- mktemp -p " + dir, "node-[1,3] yes|node-2 no - - the node refused"},
			{"demo", "get file /etc/hosts", "node-[1-3] yes"},
			{"demo", "read_file --path /etc/shadow --run-as root -H node-1", "node-1 no the gateway refused|run_as"},
			{"demo", "read_file -H node-1 --path " + trusting.Dir, "node-1 no|which no grant opens"},
			{"demo", "--as careful exec -- mktemp -p " + dir, "node-[1-3] no|max_hosts = 2"},
			{"demo", "reload config", "yes"},
			{"viewer", "reload config", "no|admin = true"},
			{"viewer", "restart service nginx", "node-[1-2] no the gateway refused|the grant everything would allow it"},
			{"viewer", "--as demo get services", "needs admin = true"},
		} {
			out := harness.Run(t, f.Fleetctl(t, append([]string{"-i", f.Key(t, c.user), "can-i"}, strings.Fields(c.words)...)...))
			text := strings.Join(strings.Fields(out.Stdout+out.Stderr), " ")
			for want := range strings.SplitSeq(c.want, "|") {
				if allowed := strings.Contains(c.want, "yes") && !strings.Contains(c.want, " no"); !strings.Contains(text, want) || allowed != (out.Code == 0) {
					t.Errorf("%s can-i %s: want %q; exit code %d\n%s%s", c.user, c.words, want, out.Code, out.Stdout, out.Stderr)
				}
			}
		}
		request := admin.CanIRequest{Tool: "run_command", Args: fmt.Appendf(nil, `{"host":"node-1","argv":["mktemp","-p",%q]}`, dir)}
		if v, err := admin.CanI.Call(t.Context(), f.Login(t, trusting, "careful"), request); err != nil || v[0].Answer != admin.Yes || v[0].Grant != "pairs" {
			t.Errorf("straight to a node: %+v, %v", v, err)
		}
		trusting.Stop(syscall.SIGKILL)
		if v, err := admin.CanI.Call(t.Context(), f.Login(t, f.Gateway, "careful"), request); err != nil || v[0].Answer != admin.Maybe {
			t.Errorf("of a node that is down: %+v, %v", v, err)
		}
		wantEntries(t, dir, 0)
	})
}

func TestUserCertificatesAndRevocation(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	keygen := func(args ...string) {
		harness.Succeeds(t, exec.CommandContext(t.Context(), "ssh-keygen", append([]string{"-q"}, args...)...))
	}
	ca, krl := f.Key(t, "ca"), filepath.Join(t.TempDir(), "revoked.krl")
	sign := func(holder string, options ...string) string {
		keygen(slices.Concat([]string{"-s", ca, "-I", holder, "-n", "carol"}, options, []string{f.Key(t, holder) + ".pub"})...)
		return f.Key(t, holder)
	}
	laptop, desktop := sign("laptop", "-z", "7", "-V", "+1h"), sign("desktop", "-z", "8")
	refused := map[string]string{
		"expired": sign("old", "-V", "-2h:-1h"), "may not be used from": sign("office", "-O", "source-address=192.0.2.0/24"),
		"force-command": sign("forced", "-O", "force-command=true"),
	}

	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		keygen("-k", "-f", krl)
		harness.Edit(t, d, "policy.toml", func(text string) string {
			return text + f.Expand(t, fmt.Sprintf("\n[certificates]\nauthorities = {{key \"ca\"}}\nrevoked_file = %q\n[users.carol]\nprincipals = 'carol'\ngrants = 'observe'\n", krl))
		})
		admin := f.Connect(t, d, demo.User)
		harness.Call[any](t, admin, "reload_config", nil)
		for reason, key := range refused {
			harness.Refuses(t, sshWhoami(t, f, d, "-i", key), "Permission denied")
			audited(t, d, audit.LoginRefused, reason)
		}

		held := sshWhoami(t, f, d, "-i", laptop)
		held.Stdin = nil
		stdin, err := held.StdinPipe()
		harness.Must(t, errors.Join(err, held.Start()))
		audited(t, d, audit.Login, `"user":"carol"`)
		keygen("-k", "-u", "-f", krl, laptop+"-cert.pub")
		if changes := harness.Call[builtin.Reloaded](t, admin, "reload_config", nil).Changes; !slices.Equal(changes, []string{"changed certificates"}) {
			t.Errorf("got %q", changes)
		}
		if err := held.Wait(); err == nil {
			t.Error("the revoked certificate's connection ended in peace")
		}
		stdin.Close()
		audited(t, d, audit.Logout, `"user":"carol"`)
		harness.Refuses(t, sshWhoami(t, f, d, "-i", laptop), "Permission denied")
		audited(t, d, audit.LoginRefused, "revoked")
		wantUser(t, sshWhoami(t, f, d, "-i", desktop), "carol")
	}
}
