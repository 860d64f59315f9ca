//go:build hosts

package hosts

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fleetmcp/e2e/harness"
	"fleetmcp/tools/command"
)

// The test hosts have few shells, so this OpenSSH server runs on loopback, with this machine's.
func TestSSHDWithEveryLoginShell(t *testing.T) {
	t.Parallel()
	server := harness.StartSSHD(t)
	passwd, err := os.OpenFile(filepath.Join(filepath.Dir(server.IdentityFile), "passwd"), os.O_APPEND|os.O_WRONLY, 0)
	harness.Must(t, err)
	defer passwd.Close()
	shells := []string{"dash", "bash", "zsh", "fish", "tcsh"}
	var hosts strings.Builder
	homes := map[string]string{}
	for i, shell := range append(shells, "nologin") {
		program, err := exec.LookPath(shell)
		harness.Must(t, err)
		homes[shell] = harness.TempDir(t)
		for _, rc := range []string{".bashrc", ".zshenv", ".config/fish/config.fish", ".cshrc", ".ssh/rc"} {
			harness.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(homes[shell], rc)), 0o777))
			harness.Must(t, os.WriteFile(filepath.Join(homes[shell], rc), []byte("/bin/sh -c 'printf Welcome; printf Beware >&2'\n"), 0o644))
		}
		fmt.Fprintf(passwd, "%s:*:%d:65534::%s:%s\n", shell, 64000+i, homes[shell], program)
		for name, path := range map[string]string{shell: "~/it's absent", shell + "-agent": harness.Program("fleet-node")} {
			fmt.Fprintf(&hosts, "[hosts.%s]\nvia='sshd'\naddress=%q\nuser=%q\nidentity_file=%q\nhost_key=%q\nnode_path=%q\n",
				name, server.Address, shell, server.IdentityFile, server.HostKeys[0], path)
		}
	}
	dir := harness.LoneGateway(t, "[users.me]\ngrants = ['everything']"+harness.Everything+"run_as = ['*']", hosts.String())
	c := harness.Stdio(t, exec.Command(harness.Program("fleet-gateway"), "stdio", "--config-dir", dir))

	text := []rune("-n %s \\c \\000 '")
	for b := range 256 {
		text = append(text, rune(b), '1')
	}
	everyByte := string(text)
	words := []string{"", "a b", "'", `"`, `\`, `\'`, "$(touch x)", "`touch x`", "(touch x)", "'; touch x; '", "!!", "~", "*", "{a,b}", "\n}\ntouch x\n", "#", strings.ReplaceAll(everyByte, "\x00", "")}
	for _, shell := range shells {
		for _, host := range []string{shell, shell + "-agent"} {
			t.Run(host, func(t *testing.T) {
				run := func(stdin string, argv ...string) command.Result {
					return harness.Call[command.Result](t, c, "run_command", harness.Args{"host": host, "run_as": shell, "cwd": homes[shell], "argv": argv, "stdin": stdin})
				}
				if got := run("", slices.Concat([]string{"printf", "%s|"}, words)...); got.Stdout != strings.Join(words, "|")+"|" || got.Stderr != "" || got.Failed() || got.Note != "" {
					t.Errorf("the words came back as %+v", got)
				}
				if got := run(everyByte, "sha256sum"); got.Stdout != fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(everyByte))) {
					t.Errorf("stdin arrived changed: %+v", got)
				}
				if _, err := os.Stat(filepath.Join(homes[shell], "x")); err == nil {
					t.Error("a word was run")
				}
			})
		}
		harness.Call[any](t, c, "read_file", harness.Args{"host": shell + "-agent", "path": "/etc/os-release"})
		harness.Fails(t, c, "agent_missing", "read_file", harness.Args{"host": shell, "path": "/etc/os-release"})
	}
	if failure := harness.Fails(t, c, "unreachable", "read_file", harness.Args{"host": "nologin", "path": "/etc/os-release"}); !strings.Contains(failure.Message, "not available") {
		t.Errorf("an account with no shell gives %q", failure.Message)
	}
}
