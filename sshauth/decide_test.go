package sshauth

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"fleetmcp/tools/tool"
)

const testGrants = `
[grants]
read = { hosts = "all", tools = ["@read"] }
db-read = { hosts = "role=db", tools = ["@read"] }
bare = { hosts = "all", tools = ["@all"] }
no-paths = { hosts = "all", tools = ["read_file"], paths = [] }
root-bare = { hosts = "all", tools = ["@read"], run_as = "root" }
nginx = { hosts = "role=web", tools = ["*_file", "manage_service"], run_as = ["root"], paths = ["/etc/nginx/"], units = ["nginx"] }
anyone = { hosts = "all", tools = ["read_file"], run_as = ["*"], paths = ["/srv"] }
apps = { hosts = "all", tools = ["read_file"], run_as = ["app-*"], paths = ["/srv"] }
no-keys = { hosts = "all", tools = ["read_file"], paths = ["/none"], deny_paths = ["**/*.key"] }
git = { hosts = "all", tools = ["run_command", "execute_shell"], commands = [["git", "-C", "*", "status"], ["ls", "**"]] }
shell = { hosts = "all", tools = ["execute_shell"], commands = [["**"]], max_hosts = 2, reveal_secrets = true }
careful = { hosts = "all", tools = ["write_file", "run_command"], paths = ["/tmp"], approval = "confirm" }
watched = { hosts = "web-*", tools = ["write_file"], run_as = "deploy", paths = ["/opt"], approval = "second-person" }
`

func ask(p *Policy, grants []string, name, args string) (Decision, error) {
	user := &User{Name: "alice"}
	for _, grant := range grants {
		user.Grants = append(user.Grants, p.Grants[grant])
	}
	in := must(must(testTools().Find(name)).Decode([]byte(args)))
	account, err := AccountAsked(in)
	if err != nil {
		return Decision{}, err
	}
	return p.Decide(Question{Side: Gateway, User: user, Host: webHost(), Input: in, Account: account, Unprivileged: "nobody"})
}

func TestDecisions(t *testing.T) {
	p := must(parse(testGrants))
	for _, c := range []struct{ grants, tool, args, want string }{
		// Nothing is allowed unless a grant says so, for this host.
		{"", "get_system", `{}`, "not_granted"},
		{"db-read", "get_system", `{}`, "not_granted"},
		{"read", "get_system", `{}`, "read as "},
		{"read", "probe_network", `{}`, "not_granted"},
		{"read", "write_file", `{"path":"/tmp/x"}`, "not_granted"},
		// An omitted limit is everything for an unprivileged read, and else nothing.
		{"read", "read_file", `{"path":"/etc/hosts"}`, "read as "},
		{"read", "read_file", `{"path":"/etc/hosts","run_as":"nobody"}`, "read as "},
		{"no-paths", "read_file", `{"path":"/etc/hosts"}`, "outside_limit"},
		{"root-bare", "read_file", `{"path":"/etc/hosts"}`, "outside_limit"},
		{"root-bare", "list_services", `{}`, "outside_limit"},
		{"root-bare", "get_system", `{}`, "root-bare as root"},
		{"bare", "write_file", `{"path":"/tmp/x"}`, "outside_limit"},
		{"bare", "manage_service", `{"unit":"nginx.service"}`, "outside_limit"},
		{"bare", "probe_network", `{}`, "outside_limit"},
		{"bare", "run_command", `{"argv":["ls"]}`, "outside_limit"},
		// The first grant that allows it is used, and run_as chooses another.
		{"read nginx", "read_file", `{"path":"/etc/nginx/a"}`, "read as "},
		{"nginx read", "read_file", `{"path":"/etc/nginx/a"}`, "nginx as root"},
		{"nginx read", "read_file", `{"path":"/etc/nginx-old/a"}`, "read as "},
		{"read nginx", "read_file", `{"path":"/etc/nginx/a","run_as":"root"}`, "nginx as root"},
		{"read nginx", "read_file", `{"path":"/etc/nginx/a","user":"root"}`, "nginx as root"},
		// One grant's account never joins another's limit.
		{"read nginx", "read_file", `{"path":"/etc/shadow","run_as":"root"}`, "outside_limit"},
		{"read", "read_file", `{"path":"/etc/hosts","run_as":"root"}`, "account_not_granted"},
		{"anyone", "read_file", `{"path":"/srv/a"}`, "anyone as "},
		{"anyone", "read_file", `{"path":"/srv/a","run_as":"root"}`, "anyone as root"},
		{"anyone", "read_file", `{"path":"/srv/a","run_as":"0"}`, "invalid_run_as"},
		{"anyone", "read_file", `{"path":"/srv/a","run_as":"--help"}`, "invalid_run_as"},
		{"anyone", "read_file", `{"path":"/srv/a","run_as":"*"}`, "invalid_run_as"},
		{"anyone", "read_file", `{"path":"/srv/a","run_as":"bin","user":"root"}`, "invalid_run_as"},
		{"apps", "read_file", `{"path":"/srv/a"}`, "account_not_granted"},
		{"apps", "read_file", `{"path":"/srv/a","run_as":"app-1"}`, "apps as app-1"},
		// Every deny_paths for this host and tool applies.
		{"read no-keys", "read_file", `{"path":"/srv/tls/a.key"}`, "outside_limit"},
		{"no-keys nginx", "read_file", `{"path":"/etc/nginx/a.key","run_as":"root"}`, "outside_limit"},
		{"no-keys nginx", "write_file", `{"path":"/etc/nginx/a.key"}`, "nginx as root"},
		// Commands are matched word by word, and no tool is a way around that.
		{"git", "run_command", `{"argv":["git","-C","/srv","status"]}`, "git as "},
		{"git", "run_command", `{"argv":["git","-C","/srv","push"]}`, "outside_limit"},
		{"git", "run_command", `{"argv":["ls; touch x"]}`, "outside_limit"},
		{"git", "execute_shell", `{}`, "outside_limit"},
		{"git shell", "execute_shell", `{}`, "shell as "},
		// The strictest approval applies, whichever grant is used.
		{"nginx careful", "write_file", `{"path":"/etc/nginx/a"}`, "nginx as root, confirm by [careful]"},
		{"careful watched", "write_file", `{"path":"/tmp/a"}`, "careful as , second-person by [watched]"},
		{"nginx careful", "manage_service", `{"unit":"nginx.service"}`, "nginx as root"},
		{"careful", "cancel_job", `{}`, "careful as "},
		{"read", "cancel_job", `{}`, "not_granted"},
	} {
		var got string
		if d, err := ask(p, strings.Fields(c.grants), c.tool, c.args); err != nil {
			got = tool.AsError(err).Code
		} else if got = d.Permits[0].Grant + " as " + d.Permits[0].Account; d.Approval != "" {
			got += fmt.Sprintf(", %s by %v", d.Approval, d.ApprovalBy)
		}
		if got != c.want {
			t.Errorf("[%s] %s %s: got %q, want %q", c.grants, c.tool, c.args, got, c.want)
		}
	}
}

func TestAPermitHasItsOwnGrantsSettings(t *testing.T) {
	p := must(parse(testGrants))
	shell := must(ask(p, []string{"git", "shell"}, "execute_shell", `{}`)).Permits[0]
	git := must(ask(p, []string{"shell", "git"}, "run_command", `{"argv":["ls"]}`)).Permits[0]
	if !shell.Reveal || shell.MaxHosts != 2 || git.Reveal || git.MaxHosts != DefaultMaxHosts {
		t.Errorf("got %+v and %+v", shell, git)
	}
}

func TestARefusalNamesItsSideAndATrueRemedy(t *testing.T) {
	p := must(parse(testGrants))
	for _, c := range []struct{ grants, tool, args, want string }{
		{"read", "manage_service", `{"unit":"nginx.service"}`,
			"the gateway refused: no grant of alice allows manage_service here; the grant nginx would allow it"},
		{"read", "manage_service", `{"unit":"sshd.service"}`, `it needs a grant with tools = ["manage_service"] and units that cover it`},
		{"read", "execute_shell", `{"run_as":"root"}`, `run_as = ["root"] and commands = [["**"]]`},
		{"read no-keys", "read_file", `{"path":"/a.key"}`, "no other grant lifts the deny_paths of the grant no-keys"},
	} {
		_, err := ask(p, strings.Fields(c.grants), c.tool, c.args)
		wantError(t, err, c.want)
	}
}

func TestOrderNeverDecidesWhetherOrWithWhatApproval(t *testing.T) {
	p := must(parse(testGrants))
	names := strings.Fields("read db-read bare no-paths root-bare nginx anyone apps no-keys git shell careful watched")
	rapid.Check(t, func(t *rapid.T) {
		grants := rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, 9, rapid.ID).Draw(t, "grants")
		name := rapid.SampledFrom([]string{"read_file", "write_file"}).Draw(t, "tool")
		path := rapid.SampledFrom([]string{"/etc/nginx/a", "/etc/nginx/a.key", "/tmp/a", "/opt/a", "/srv/a"}).Draw(t, "path")
		args := fmt.Sprintf(`{"path":%q,"run_as":%q}`, path, rapid.SampledFrom([]string{"", "root", "nobody", "deploy"}).Draw(t, "account"))

		d, err := ask(p, grants, name, args)
		other, otherErr := ask(p, rapid.Permutation(grants).Draw(t, "order"), name, args)
		if (err == nil) != (otherErr == nil) || d.Approval != other.Approval || len(d.Permits) != len(other.Permits) {
			t.Fatalf("%+v, %v; in another order %+v, %v", d, err, other, otherErr)
		}
		for _, permit := range d.Permits {
			if _, err := ask(p, []string{permit.Grant}, name, args); err != nil {
				t.Fatalf("grants add up to more than %s allows alone: %v", permit.Grant, err)
			}
		}
		if err == nil && name == "read_file" && strings.HasSuffix(path, ".key") && slices.Contains(grants, "no-keys") {
			t.Fatal("deny_paths was lifted")
		}
	})
}

func TestWhatAUserSees(t *testing.T) {
	p := must(parse(testGrants + "[users]\nann = { grants = 'db-read' }\nbob = { grants = 'git', list = 'granted' }"))
	ann, bob := p.Users["ann"], p.Users["bob"]
	if ann.Sees(webHost()) || !bob.Sees(webHost()) {
		t.Error("a host exists only for those with a grant on it")
	}
	listed := func(u *User) string {
		return strings.Join(slices.DeleteFunc(testTools(), func(t *tool.Tool) bool { return !u.Lists(t) }).Names(), " ")
	}
	if listed(ann) != strings.Join(testTools().Names(), " ") || listed(bob) != "whoami run_command execute_shell cancel_job" {
		t.Errorf("ann is shown %s, and bob %s", listed(ann), listed(bob))
	}
}
