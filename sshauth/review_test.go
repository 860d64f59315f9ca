package sshauth

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"fleetmcp/tools"
	"fleetmcp/tools/tool"
)

func review(side Side, catalogue tool.Catalogue, text string) string {
	var lines []string
	for _, f := range must(ParsePolicy("policy.toml", []byte(text), catalogue)).Review(side, catalogue) {
		lines = append(lines, map[bool]string{true: "root: "}[f.Root]+f.Text)
	}
	return strings.Join(lines, "\n")
}

func TestReviewOfGrants(t *testing.T) {
	const root = `run_as = "root", `
	user := fmt.Sprintf("users.a = { keys = %q, grants = 'g' }\n", KeyLine(newKey()))
	for grant, want := range map[string]string{
		`tools = "@read"`:                    "",
		`tools = "@read", run_as = "nobody"`: "",
		`tools = "write_file"`:               "write_file can do nothing without paths",
		`tools = "read_file", paths = []`:    "read_file can do nothing without paths",
		root + `tools = "read_file"`:         "read_file can do nothing as root without paths",
		`tools = ["run_command", "execute_shell"], commands = [["uptime"]]`:              `execute_shell can do nothing without commands = [["**"]]`,
		`tools = "run_command", commands = [["cat", "/var/log/*"]]`:                      `commands: "/var/log/*" matches itself only; "*" stands for a whole argument`,
		`tools = "get_system", deny_paths = ["/a"]`:                                      "deny_paths binds the file tools that this grant names, and it names none",
		`tools = ["read_file", "run_command"], deny_paths = ["/a"], commands = [["**"]]`: "deny_paths binds the file tools only: commands can still open those files",
		`tools = "@read", approval = "second-person"`:                                    `its calls need a second person, and no user has approves = ["g"]`,

		`tools = "execute_shell", commands = [["**"]]`:                                               "",
		`tools = "execute_shell", commands = [["**"]], run_as = "*"`:                                 "root: it runs any command as root",
		root + `tools = "run_command", commands = [["nginx", "-t"], ["systemctl", "status", "*"]]`:   "",
		root + `tools = "run_command", commands = [["/usr/bin/python3.11", "-c", "*"]]`:              `root: as root, ["/usr/bin/python3.11" "-c" "*"] can be made to run or write anything`,
		root + `tools = "run_command", commands = [["bash"]]`:                                        `root: as root, ["bash"] can be made to run or write anything`,
		root + `tools = "run_command", commands = [["find", "/var/log", "**"]]`:                      `root: as root, ["find" "/var/log" "**"] can be made to run or write anything`,
		root + `tools = "read_file", paths = ["/"]`:                                                  "",
		root + `tools = "read_file", paths = ["/"], reveal_secrets = true`:                           "root: it reads root's password hash or private keys unredacted",
		root + `tools = "write_file", paths = ["/srv/www"]`:                                          "",
		root + `tools = "write_file", paths = ["/etc/cron.d"]`:                                       "root: it writes /etc/cron.d as root",
		root + `tools = "write_file", paths = ["/etc"], deny_paths = ["/etc/{passwd,shadow,group}"]`: "root: it writes /etc/sudoers as root",
		root + `tools = ["write_file", "manage_service"], paths = ["/etc/nginx"], units = ["nginx"]`: "root: it writes files and restarts units as root, and a service that starts as root does what its configuration says",
	} {
		catalogue := testTools()
		catalogue[8] = must(tools.Host().Find("execute_shell")) // its stand-in takes argv
		if got := review(Gateway, catalogue, user+`grants.g = { hosts = "all", `+grant+" }"); got != want {
			t.Errorf("%s:\n got %q\nwant %q", grant, got, want)
		}
	}
}

func TestReviewOfUsers(t *testing.T) {
	_, expired := NewToken(time.Unix(1, 0))
	for _, c := range []struct {
		side       Side
		text, want string
	}{
		{Gateway, `grants.g = { hosts = "all", tools = "@read" }`, "no user has this grant"},
		{Gateway, "[users.a]", "cannot log in"},
		{Gateway, "users.a.gateway = true", "on a node only"},
		{Gateway, fmt.Sprintf("users.a.tokens = %q", expired), "has expired"},
		{Node, fmt.Sprintf("users.a.tokens = %q", expired), "on a gateway only"},
	} {
		if got := review(c.side, testTools(), c.text); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestToolsCheckTheirOwnLimits(t *testing.T) {
	for limit, want := range map[string]string{
		`destinations = ["*.example.com:443", "10.0.0.0/8", "**"]`: "",
		`destinations = ["https://example.com"]`:                   "destination",
		`prune = ["*", "build-cache"]`:                             "",
		`prune = ["volume"]`:                                       `did you mean "volumes"`,
	} {
		_, err := ParsePolicy("policy.toml", []byte("[grants.g]\nhosts = 'all'\ntools = '@all'\n"+limit), tools.Host())
		wantError(t, err, want)
	}
}
