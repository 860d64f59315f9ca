package connect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	loginTimeout = 15 * time.Second
	// proxyTimeout leaves time to answer a jump host's own prompts.
	proxyTimeout = 2 * time.Minute
)

// sshConfig is what the ssh command would use to reach one destination.
type sshConfig struct {
	destination
	host                             string // the real name behind an alias
	identities, certificates         []string
	identitiesOnly                   bool
	chosenIdentity                   bool // given by the user, so it has to work
	agent                            string
	userKnownHosts, globalKnownHosts []string
	hostKeyAlias, strictness         string
	hashKnownHosts                   bool
	proxy                            []string // the command that carries the connection, if any
	timeout                          time.Duration
}

func (c *sshConfig) address() string { return net.JoinHostPort(c.host, c.port) }

// A destination is [ssh://][user@]name[:port].
type destination struct{ user, name, port string }

func parseDestination(text string) (destination, error) {
	d := destination{name: strings.TrimPrefix(text, "ssh://")}
	if at := strings.LastIndexByte(d.name, '@'); at >= 0 {
		d.user, d.name = d.name[:at], d.name[at+1:]
	}
	if name, port, err := net.SplitHostPort(d.name); err == nil {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return d, fmt.Errorf("%q is not a server: %q is not a port", text, port)
		}
		d.name, d.port = name, port
	}
	d.name = strings.Trim(d.name, "[]")
	// Both may be put into a ProxyCommand, which a shell reads.
	if d.name == "" || d.name[0] == '-' || strings.ContainsAny(d.user+d.name, " \t\r\n'`\"$\\;&<>|(){}/") {
		return d, fmt.Errorf("%q is not a server: use a context, HOST:PORT, an ssh_config alias or an https URL", text)
	}
	return d, nil
}

// arguments spells the destination for the ssh command, which takes it last.
func (d destination) arguments() []string {
	var arguments []string
	if d.user != "" {
		arguments = append(arguments, "-l", d.user)
	}
	if d.port != "" {
		arguments = append(arguments, "-p", d.port)
	}
	return append(arguments, d.name)
}

// SSHArguments returns the arguments that make the ssh command open the same
// server's subsystem mcp, from any working directory and with no prompt.
func (s Settings) SSHArguments() ([]string, error) {
	d, err := parseDestination(s.Gateway)
	if err != nil {
		return nil, err
	}
	if s, err = s.absolute(); err != nil {
		return nil, err
	}
	arguments := append(s.configArguments(), "-o", "BatchMode=yes")
	if s.Identity != "" {
		arguments = append(arguments, "-i", s.Identity, "-o", "IdentitiesOnly=yes")
	}
	if file := s.KnownHosts; file != "" {
		if strings.Contains(file, " ") {
			file = `"` + file + `"`
		}
		arguments = append(arguments, "-o", "UserKnownHostsFile="+file)
	}
	return slices.Concat(arguments, []string{"-s"}, d.arguments(), []string{"mcp"}), nil
}

func (s Settings) configArguments() []string {
	if s.SSHConfig == "" {
		return nil
	}
	return []string{"-F", expandHome(s.SSHConfig)}
}

// options are the lines of `ssh -G`: lower-case keywords and their values.
type options map[string][]string

func (o options) get(keyword string) string {
	if values := o[keyword]; len(values) > 0 && values[0] != "none" {
		return values[0]
	}
	return ""
}

// askSSH has ssh evaluate its own configuration, since only it is sure to read
// Include, Match and the rest as it does.
func (s Settings) askSSH(ctx context.Context, d destination) (options, error) {
	defaults := options{
		"hostname": {d.name}, "port": {cmp.Or(d.port, "22")}, "user": {cmp.Or(d.user, "fleet")},
		"identityfile":       {"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"},
		"userknownhostsfile": {"~/.ssh/known_hosts"}, "stricthostkeychecking": {"ask"},
	}
	if d.port != "" && s.Identity != "" && s.KnownHosts != "" && s.SSHConfig == "" {
		return defaults, nil // all is spelt out, which saves starting a process
	}
	output, err := exec.CommandContext(ctx, "ssh", slices.Concat(s.configArguments(), []string{"-TG"}, d.arguments())...).Output()
	if errors.Is(err, exec.ErrNotFound) && s.SSHConfig == "" && d.port != "" {
		return defaults, nil
	}
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("ssh cannot read its configuration: %s", bytes.TrimSpace(failure.Stderr))
	}
	if err != nil {
		return nil, fmt.Errorf("reading ssh_config needs the ssh command (%w); install it, or give the gateway as HOST:PORT", err)
	}
	found := options{}
	for line := range strings.Lines(string(output)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		found[keyword] = append(found[keyword], value)
	}
	return found, nil
}

func (s Settings) sshConfig(ctx context.Context, mayAsk bool) (*sshConfig, error) {
	d, err := parseDestination(s.Gateway)
	if err != nil {
		return nil, err
	}
	o, err := s.askSSH(ctx, d)
	if err != nil {
		return nil, err
	}
	if o.get("revokedhostkeys") != "" {
		return nil, fmt.Errorf("fleetctl cannot enforce RevokedHostKeys; let ssh connect: --gateway 'exec:ssh -s %s mcp'", d.name)
	}
	c := &sshConfig{
		destination: destination{user: o.get("user"), name: d.name, port: o.get("port")},
		host:        o.get("hostname"), identitiesOnly: o.get("identitiesonly") == "yes",
		hostKeyAlias: o.get("hostkeyalias"), strictness: o.get("stricthostkeychecking"),
		hashKnownHosts: o.get("hashknownhosts") == "yes", timeout: loginTimeout,
	}
	c.identities, c.certificates = c.paths(o["identityfile"]), c.paths(o["certificatefile"])
	c.userKnownHosts = c.paths(strings.Fields(o.get("userknownhostsfile")))
	c.globalKnownHosts = c.paths(strings.Fields(o.get("globalknownhostsfile")))
	c.agent = c.agentSocket(o["identityagent"])
	if s.Identity != "" {
		// The key says who calls, so no other may get in first.
		c.identities, c.identitiesOnly, c.chosenIdentity = []string{expandHome(s.Identity)}, true, true
	}
	if s.KnownHosts != "" {
		c.userKnownHosts, c.globalKnownHosts = []string{expandHome(s.KnownHosts)}, nil
	}

	if command := o.get("proxycommand"); command != "" {
		c.proxy, c.timeout = shell(c.expandTokens(command)), proxyTimeout
	}
	if hops := o.get("proxyjump"); hops != "" {
		c.timeout = proxyTimeout
		if c.proxy, err = s.jumpCommand(c.expandTokens(hops), c.address(), mayAsk); err != nil {
			return nil, err
		}
	}
	if seconds, _ := strconv.Atoi(o.get("connecttimeout")); seconds > 0 {
		c.timeout = time.Duration(seconds) * time.Second
	}
	return c, nil
}

// jumpCommand does what ssh itself does for ProxyJump, so a jump host's
// ControlMaster, second factor and host key are all as the user knows them.
func (s Settings) jumpCommand(hops, address string, mayAsk bool) ([]string, error) {
	command := append([]string{"ssh", "-W", address}, s.configArguments()...)
	if !mayAsk {
		command = append(command, "-o", "BatchMode=yes")
	}
	if comma := strings.LastIndexByte(hops, ','); comma >= 0 {
		command, hops = append(command, "-J", hops[:comma]), hops[comma+1:]
	}
	last, err := parseDestination(hops)
	return append(command, last.arguments()...), err
}

func (c *sshConfig) agentSocket(configured []string) string {
	if len(configured) == 0 || configured[0] == "SSH_AUTH_SOCK" {
		if runtime.GOOS == "windows" {
			return cmp.Or(os.Getenv("SSH_AUTH_SOCK"), `\\.\pipe\openssh-ssh-agent`)
		}
		return os.Getenv("SSH_AUTH_SOCK")
	}
	return cmp.Or(c.paths(configured)...)
}

// paths expands what `ssh -G` leaves unexpanded.
func (c *sshConfig) paths(configured []string) []string {
	var paths []string
	for _, path := range configured {
		if path != "none" {
			paths = append(paths, expandHome(c.expandTokens(os.ExpandEnv(path))))
		}
	}
	return paths
}

func (c *sshConfig) expandTokens(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	home, _ := os.UserHomeDir()
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	return strings.NewReplacer(
		"%%", "%", "%h", c.host, "%n", c.name, "%p", c.port, "%r", c.user, "%k", cmp.Or(c.hostKeyAlias, c.name),
		"%d", home, "%u", cmp.Or(os.Getenv("USER"), os.Getenv("USERNAME")), "%i", strconv.Itoa(os.Getuid()), "%l", machine, "%L", short,
	).Replace(text)
}
