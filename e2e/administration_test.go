package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/fleet/builtin"
	"fleetmcp/fleet/client"
	"fleetmcp/fleet/demo"
	"fleetmcp/sshauth/audit"
)

type whoamiResult struct {
	User   string `json:"user"`
	Grants []any  `json:"grants"`
}

func administer(t *testing.T, d *demo.Daemon, args ...string) string {
	t.Helper()
	return harness.Succeeds(t, d.Command(t.Context(), args...))
}

func policyText(t *testing.T, d *demo.Daemon) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(d.Dir, "policy.toml"))
	harness.Must(t, err)
	return string(text)
}

func settingsFile(d *demo.Daemon) string { return filepath.Base(d.StateDir()) + ".toml" }

func wantMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("want %s in:\n%s", pattern, text)
	}
}

// openEventStream opens a stream that stays open for as long as its token is valid.
func openEventStream(t *testing.T, f *harness.Fleet, token string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, strings.TrimSuffix(f.URL, "/mcp")+"/sse", nil)
	harness.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	harness.Must(t, err)
	return response
}

func tokenWorks(t *testing.T, f *harness.Fleet, token string) bool {
	response := openEventStream(t, f, token)
	response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusUnauthorized {
		t.Fatal(response.Status)
	}
	return response.StatusCode == http.StatusOK
}

func TestUsersAndTokens(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Policy: "# Reading is for all.\n[grants.observe]\nhosts = 'all' # really\ntools = ['@read']\n"})
	g := f.Gateway
	before := policyText(t, g)

	administer(t, g, "user", "add", "bob", "--key-file", f.Key(t, "bob")+".pub", "--grant", "observe")
	bob := f.Login(t, g, "bob")
	token := strings.TrimSpace(administer(t, g, "token", "create", "bob", "--expires", "90d", "--name", "laptop"))
	web, err := client.OverHTTP(f.URL, token, "")
	harness.Must(t, err)
	if user := harness.Call[whoamiResult](t, web, "whoami", nil).User; user != "bob" || strings.Contains(policyText(t, g), token) {
		t.Errorf("the token is %s's, and the policy:\n%s", user, policyText(t, g))
	}
	wantMatch(t, administer(t, g, "user", "list"), `bob +1 +1 +- +false +observe +-\ndemo +1 +1 +- +true`)
	listed := regexp.MustCompile(`([0-9a-f]{12}) +bob +laptop +20\d\d-`).FindStringSubmatch(administer(t, g, "token", "list"))
	if listed == nil {
		t.Fatal(administer(t, g, "token", "list"))
	}

	withBob := policyText(t, g)
	for words, message := range map[string]string{
		"user add bob":                                        "exists",
		"user add eve --grant observ":                         `did you mean "observe"`,
		"user add @gateway":                                   "is not a name",
		"user add eve --key-file " + f.Key(t, "eve"):          "not one public key",
		"user add eve --key-file " + f.Key(t, "bob") + ".pub": "bob has this key already",
		"user remove bobb":                                    `did you mean "bob"`,
		"user delete bob":                                     "unknown command",
		"token create eve":                                    "there is no user",
		"token create bob --expires 30":                       "write a lifetime",
		"token create bob --expires 2020-01-01":               "has passed",
		`token create bob --name a"b`:                         "is not a name",
		"token revoke 0123456789ab":                           "no such token",
	} {
		harness.Refuses(t, g.Command(t.Context(), strings.Fields(words)...), message)
	}
	if policyText(t, g) != withBob {
		t.Errorf("a command that failed has changed the policy:\n%s", policyText(t, g))
	}

	stream := openEventStream(t, f, token)
	defer stream.Body.Close()
	administer(t, g, "token", "revoke", listed[1])
	_, _ = io.Copy(io.Discard, stream.Body) // it ends
	if stream.StatusCode != http.StatusOK || tokenWorks(t, f, token) || !tokenWorks(t, f, f.Token) {
		t.Error("a revocation must cut off that token, and no other")
	}
	audited(t, g, audit.PolicyChange, "fleet-gateway token revoke", "removed token "+listed[1])

	// Commands take turns, and each returns with its own change in force.
	tokens := make([]string, 4)
	var creating sync.WaitGroup
	for i := range tokens {
		creating.Go(func() {
			out, err := g.Command(t.Context(), "token", "create", "bob").Output()
			if tokens[i] = strings.TrimSpace(string(out)); err != nil || !tokenWorks(t, f, tokens[i]) {
				t.Errorf("token %d does not work: %v", i, err)
			}
		})
	}
	creating.Wait()
	leaked := g.Command(t.Context(), "token", "revoke", "-")
	leaked.Stdin = strings.NewReader(tokens[0] + "\r\n")
	if harness.Succeeds(t, leaked); tokenWorks(t, f, tokens[0]) || !tokenWorks(t, f, tokens[1]) {
		t.Error("revoking by the token itself failed")
	}

	administer(t, g, "user", "remove", "bob")
	_ = bob.Wait()
	if tokenWorks(t, f, tokens[1]) || policyText(t, g) != before {
		t.Errorf("bob is not wholly gone:\n%s", policyText(t, g))
	}
	harness.Call[any](t, f.Client, "whoami", nil)

	g.Stop(syscall.SIGKILL)
	out := harness.Run(t, g.Command(t.Context(), "token", "create", demo.User))
	wantMatch(t, out.Stderr, "no gateway is running")
	harness.Must(t, g.Start(t.Context()))
	if !tokenWorks(t, f, strings.TrimSpace(out.Stdout)) {
		t.Error("a token from while the gateway was down does not work")
	}
	administer(t, g, "audit", "verify")
}

func TestReloadIsAllOrNothing(t *testing.T) {
	t.Parallel()
	const bobsKey = `keys = [{{key "bob"}}]`
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: `
		[grants.observe]
		hosts = "all"
		tools = ["@read"]
		[users.bob]
		grants = ["observe"]
		` + bobsKey})
	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		settings := settingsFile(d)
		admin, bobsConn, bob := f.Connect(t, d, demo.User), f.Login(t, d, "bob"), f.Connect(t, d, "bob")
		bobWorks := func() {
			harness.Call[any](t, bob, "get_system", harness.Args{"host": "node-1", "sections": "hostname"})
		}
		harness.Fails(t, bob, "not_admin", "reload_config", nil)

		// Bob's key goes, but one file after the other is broken.
		harness.Edit(t, d, "policy.toml", func(text string) string { return strings.Replace(text, f.Expand(t, bobsKey), "", 1) })
		for _, name := range []string{"policy.toml", settings} {
			harness.Edit(t, d, name, func(text string) string { return "oops = 1\n" + text })
			wantMatch(t, harness.Fails(t, admin, "invalid_config", "reload_config", nil).Message, "stays in force: .*"+name+`:1: unknown key "oops"`)
			harness.Must(t, d.Signal(syscall.SIGHUP))
			harness.Eventually(t, "the reload has failed", func() bool { return bytes.Contains(d.Log(), []byte(name+":1")) })
			audited(t, d, audit.PolicyChange, "SIGHUP", "invalid_config")
			bobWorks()
			f.Login(t, d, "bob")
			harness.Edit(t, d, name, func(text string) string { return strings.TrimPrefix(text, "oops = 1\n") })
		}
		harness.Must(t, d.Signal(syscall.SIGHUP))
		_ = bobsConn.Wait()
		audited(t, d, audit.PolicyChange, "SIGHUP", "changed user bob: keys")
		harness.Refuses(t, sshWhoami(t, f, d, "-i", f.Key(t, "bob")), "Permission denied")

		// A narrower grant binds a connection that is already open.
		harness.Edit(t, d, "policy.toml", func(text string) string {
			return strings.Replace(text, `tools = ["@read"]`, `tools = ["get_system"]`, 1) + "\n[users.carol]\n"
		})
		harness.Edit(t, d, settings, func(text string) string { return strings.Replace(text, d.Address, "127.0.0.1:1", 1) })
		reloaded := harness.Call[builtin.Reloaded](t, admin, "reload_config", nil)
		if got := fmt.Sprintf("%q", reloaded); got != `{["added user carol" "changed grant observe: tools"] ["listen"]}` {
			t.Errorf("%s reloaded %s", d.Name, got)
		}
		harness.Fails(t, admin, "not_granted", "read_file", harness.Args{"host": "node-1", "path": "/etc/hosts"})
	}
}

func TestPolicyEditAndCheck(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	drafts := t.TempDir()
	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		path := filepath.Join(d.Dir, "policy.toml")
		// The editor is a line of shell, which gets the draft as $1.
		edit := func(script string) *exec.Cmd {
			cmd := d.Command(t.Context(), "policy", "edit")
			cmd.Env = append(os.Environ(), "VISUAL="+script+"; :", "TMPDIR="+drafts, "POLICY="+path)
			return cmd
		}
		harness.Succeeds(t, edit("true"))
		harness.Succeeds(t, edit(`sed -i 's/^grants = ..observe../grants = ["observe", "shell"] # for now/' "$1"
			printf '[grants.shell]\nhosts = "all"\ntools = ["execute_shell", "write_file"]\nrun_as = "root"\ncommands = [["**"]]\n' >>"$1"`))
		if grants := harness.Call[whoamiResult](t, f.Connect(t, d, demo.User), "whoami", nil).Grants; len(grants) != 2 {
			t.Fatalf("%s has not reloaded:\n%s", d.Name, policyText(t, d))
		}
		wantEntries(t, drafts, 0)
		wantMatch(t, administer(t, d, "policy", "check"),
			`warning: \[grants.shell\]: write_file can do nothing without paths\nnote: \[grants.shell\] amounts to root: it runs any command as root\n(.*\n)?.*: ok`)
		harness.Refuses(t, d.Command(t.Context(), "policy", "check", "--strict", path), "has warnings")

		good := policyText(t, d)
		out := harness.Run(t, edit(`echo 'max_host = 1' >>"$1"`))
		wantMatch(t, out.Stderr, `policy.toml:\d+: unknown key "max_host"; the nearest valid key is "max_hosts"\nyour version is kept in /`)
		draft := strings.TrimSpace(out.Stderr[strings.LastIndex(out.Stderr, " ")+1:])
		harness.Refuses(t, d.Command(t.Context(), "policy", "check", draft), "max_host")
		harness.Refuses(t, edit(`echo '# mine' >>"$1"; exit 1`), "the editor failed")
		harness.Refuses(t, edit(`echo '# mine' >>"$1"; echo '# theirs' >>"$POLICY"`), "somebody else has changed")
		if out.Code != 1 || policyText(t, d) != good+"# theirs\n" {
			t.Errorf("exit code %d, and the policy is:\n%s", out.Code, policyText(t, d))
		}

		// On a terminal, a draft that does not load can be edited again.
		again := edit(`if grep -q ^oops "$1"; then sed -i 's/^oops/# mended/' "$1"; else echo oops >>"$1"; fi`)
		onTerminal := exec.CommandContext(t.Context(), "script", "--quiet", "--return", "--command", again.String(), os.DevNull)
		onTerminal.Env, onTerminal.Stdin = again.Env, strings.NewReader("y\n")
		wantMatch(t, harness.Succeeds(t, onTerminal), `Edit it again\?`)
		wantMatch(t, policyText(t, d), "# mended")

		harness.Edit(t, d, "policy.toml", func(text string) string { return "broken\n" + text })
		harness.Succeeds(t, edit(`sed -i 1d "$1"`))
		audited(t, d, audit.PolicyChange, "policy edit", "replaced a policy that did not load")
		drafts = t.TempDir()
	}

	harness.Edit(t, f.Gateway, "hosts.toml", func(string) string { return "broken" })
	harness.Refuses(t, f.Gateway.Command(t.Context(), "user", "remove", demo.User), "stored, but NOT in force")
}

func TestAuditCommands(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1})
	read := func(times int) {
		for range times {
			harness.Call[any](t, f.Client, "read_file", harness.Args{"host": "node-1", "path": "/etc/passwd"})
		}
	}
	read(1)
	call := audited(t, f.Gateway, audit.Call, "read_file").CallID
	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		settings := settingsFile(d)
		audited(t, d, audit.Call, call)
		wantMatch(t, administer(t, d, "audit", "tail", "--call", call), `^\S+Z call user=demo .*tool=read_file .*status=ok call=\w+ args={"path":"/etc/passwd"}\n$`)
		wantMatch(t, administer(t, d, "audit", "tail", "-n", "1", "--event", "login", "--json"), `^{"seq":.*"event":"login".*}\n$`)
		d.Stop(syscall.SIGTERM)
		harness.Edit(t, d, settings, func(text string) string { return text + "\n[audit]\nfile_size = 4000\n" })
		harness.Must(t, d.Start(t.Context()))
	}
	f.Client = f.Connect(t, f.Gateway, demo.User)
	harness.Eventually(t, "the node is back", func() bool {
		_, failure := harness.Try(t, f.Client, "get_system", harness.Args{"host": "node-1", "sections": "hostname"})
		return failure == nil
	})

	followed := filepath.Join(t.TempDir(), "followed")
	follow := f.Gateway.Command(t.Context(), "audit", "tail", "-f", "--tool", "read_file")
	output, err := os.Create(followed)
	harness.Must(t, err)
	defer output.Close()
	follow.Stdout = output
	harness.Must(t, follow.Start())
	shows := func(lines int) func() bool {
		return func() bool { text, _ := os.ReadFile(followed); return bytes.Count(text, []byte("\n")) == lines }
	}
	harness.Eventually(t, "tail -f has begun", shows(1))
	read(50)
	harness.Eventually(t, "tail -f has followed through rotations", shows(51))
	harness.Must(t, follow.Process.Signal(os.Interrupt))
	harness.Must(t, follow.Wait())

	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		wantMatch(t, administer(t, d, "audit", "verify"), `^audit.log: entries 1 to \d\d+ are intact\n$`)
		d.Stop(syscall.SIGTERM)
		dir := filepath.Join(d.StateDir(), "audit")
		full, _ := filepath.Glob(filepath.Join(dir, "audit.log.*"))
		if len(full) < 2 {
			t.Fatalf("%s has rotated to %q", d.Name, full)
		}
		for _, c := range []struct {
			file, want string
			edit       func(lines []string) []string
		}{
			{full[1], ":2: .* it was edited", func(l []string) []string { l[1] = strings.Replace(l[1], `"time":"2`, `"time":"1`, 1); return l }},
			{full[1], ":2: .* removed or reordered", func(l []string) []string { return slices.Delete(l, 1, 2) }},
			{full[1], ":1: .* removed or reordered", func(l []string) []string { l[0], l[1] = l[1], l[0]; return l }},
			{"audit.log", " ends at .* its tail was cut", func(l []string) []string { return l[:len(l)-1] }},
		} {
			name, copied := filepath.Base(c.file), t.TempDir()
			harness.Must(t, os.CopyFS(copied, os.DirFS(dir)))
			harness.Edit(t, &demo.Daemon{Dir: copied}, name, func(text string) string { return strings.Join(c.edit(slices.Collect(strings.Lines(text))), "") })
			out := harness.Run(t, d.Command(t.Context(), "audit", "verify", "--dir", copied))
			if wantMatch(t, out.Stdout, name+c.want); out.Code != 1 {
				t.Errorf("exit code %d", out.Code)
			}
		}

		// Root starts the log anew, head and all. Only a head from elsewhere tells.
		heads := administer(t, d, "audit", "head")
		against := func(heads string) *exec.Cmd {
			cmd := d.Command(t.Context(), "audit", "verify", "--head", "-")
			cmd.Stdin = strings.NewReader(heads)
			return cmd
		}
		harness.Succeeds(t, against(heads))
		harness.Refuses(t, against(""), "vouches for nothing")
		harness.Must(t, os.RemoveAll(dir))
		harness.Refuses(t, d.Command(t.Context(), "audit", "verify"), "there is no audit log")
		harness.Must(t, d.Start(t.Context()))
		administer(t, d, "audit", "verify")
		harness.Refuses(t, against(heads), "damaged")
	}
}

func TestNoChangeStartsWithoutItsAuditLine(t *testing.T) {
	t.Parallel()
	f := harness.Start(t, harness.Options{Nodes: 1, Policy: harness.Everything})
	for _, d := range []*demo.Daemon{f.Gateway, f.Nodes[0]} {
		dir, log := harness.TempDir(t), filepath.Join(d.StateDir(), "audit")
		change := harness.Args{"host": "node-1", "argv": []string{"mktemp", "-p", dir}}
		harness.Must(t, os.Rename(log, log+".away"))
		harness.Must(t, os.WriteFile(log, nil, 0o600)) // in the folder's place, so that not even root can write
		harness.Fails(t, f.Client, "audit_failed", "run_command", change)
		wantEntries(t, dir, 0)
		harness.Call[any](t, f.Client, "read_file", harness.Args{"host": "node-1", "path": "/etc/passwd"})

		harness.Must(t, os.Remove(log))
		harness.Must(t, os.Rename(log+".away", log))
		harness.Call[any](t, f.Client, "run_command", change)
		wantEntries(t, dir, 1)
		audited(t, d, audit.Repair, "could not be written")
		administer(t, d, "audit", "verify")
	}
}
