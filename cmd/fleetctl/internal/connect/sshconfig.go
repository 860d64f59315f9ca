package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"fleetmcp/inventory/sshconfig"
)

const (
	loginTimeout = 15 * time.Second
	// proxyTimeout leaves time to answer a jump host's own prompts.
	proxyTimeout = 2 * time.Minute
)

// sshConfig is what the ssh command would use to reach one destination.
type sshConfig struct {
	sshconfig.Destination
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

func (c *sshConfig) address() string { return net.JoinHostPort(c.host, c.Port) }

// SSHArguments returns the arguments that make the ssh command open the same
// server's subsystem mcp, from any working directory and with no prompt.
func (s Settings) SSHArguments() ([]string, error) {
	d, err := sshconfig.ParseDestination(s.Gateway)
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
	return slices.Concat(arguments, []string{"-s"}, d.Arguments(), []string{"mcp"}), nil
}

func (s Settings) configArguments() []string {
	if s.SSHConfig == "" {
		return nil
	}
	return []string{"-F", sshconfig.ExpandHome(s.SSHConfig)}
}

func (s Settings) askSSH(ctx context.Context, d sshconfig.Destination) (sshconfig.Settings, error) {
	defaults := sshconfig.Settings{
		"hostname": {d.Name}, "port": {cmp.Or(d.Port, "22")}, "user": {cmp.Or(d.User, "fleet")},
		"identityfile":       {"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"},
		"userknownhostsfile": {"~/.ssh/known_hosts"}, "stricthostkeychecking": {"ask"},
	}
	// A server on this machine, with all spelt out, needs nothing of ssh_config,
	// whose jump host for "Host *" would only lead away from it.
	ip, _ := netip.ParseAddr(d.Name)
	if ip.IsLoopback() && d.Port != "" && s.Identity != "" && s.KnownHosts != "" && s.SSHConfig == "" {
		return defaults, nil
	}
	found, err := sshconfig.Ask(ctx, s.configArguments(), d)
	if errors.Is(err, exec.ErrNotFound) && s.SSHConfig == "" {
		if d.Port != "" {
			return defaults, nil
		}
		return nil, fmt.Errorf("%w, or give the gateway as HOST:PORT", err)
	}
	return found, err
}

func (s Settings) sshConfig(ctx context.Context, mayAsk bool) (*sshConfig, error) {
	d, err := sshconfig.ParseDestination(s.Gateway)
	if err != nil {
		return nil, err
	}
	o, err := s.askSSH(ctx, d)
	if err != nil {
		return nil, err
	}
	if o.Get("revokedhostkeys") != "" {
		return nil, fmt.Errorf("fleetctl cannot enforce RevokedHostKeys; let ssh connect: --gateway 'exec:ssh -s %s mcp'", d.Name)
	}
	c := &sshConfig{
		Destination: sshconfig.Destination{User: o.Get("user"), Name: d.Name, Port: o.Get("port")},
		host:        o.Get("hostname"), identitiesOnly: o.Get("identitiesonly") == "yes",
		hostKeyAlias: o.Get("hostkeyalias"), strictness: o.Get("stricthostkeychecking"),
		hashKnownHosts: o.Get("hashknownhosts") == "yes", timeout: loginTimeout,
	}
	c.identities, c.certificates = o.Files("identityfile"), o.Files("certificatefile")
	c.userKnownHosts = o.Files("userknownhostsfile")
	c.globalKnownHosts = o.Files("globalknownhostsfile")
	c.agent = agentSocket(o)
	if s.Identity != "" {
		// The key says who calls, so no other may get in first.
		c.identities, c.identitiesOnly, c.chosenIdentity = []string{sshconfig.ExpandHome(s.Identity)}, true, true
	}
	if s.KnownHosts != "" {
		c.userKnownHosts, c.globalKnownHosts = []string{sshconfig.ExpandHome(s.KnownHosts)}, nil
	}

	if command := o.Get("proxycommand"); command != "" {
		c.proxy, c.timeout = shell(o.Expand(command)), proxyTimeout
	}
	if hops := o.Get("proxyjump"); hops != "" {
		c.timeout = proxyTimeout
		if c.proxy, err = s.jumpCommand(o.Expand(hops), c.address(), mayAsk); err != nil {
			return nil, err
		}
	}
	if seconds, _ := strconv.Atoi(o.Get("connecttimeout")); seconds > 0 {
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
	last, err := sshconfig.ParseDestination(hops)
	return append(command, last.Arguments()...), err
}

func agentSocket(o sshconfig.Settings) string {
	if configured := o["identityagent"]; len(configured) == 0 || configured[0] == "SSH_AUTH_SOCK" {
		if runtime.GOOS == "windows" {
			return cmp.Or(os.Getenv("SSH_AUTH_SOCK"), `\\.\pipe\openssh-ssh-agent`)
		}
		return os.Getenv("SSH_AUTH_SOCK")
	}
	return cmp.Or(o.Files("identityagent")...)
}
