package importer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"fleetmcp/inventory"
	"fleetmcp/inventory/sshconfig"
)

const maxJumps = 8

// A router turns what ssh would do into logins and jump hosts.
type router struct {
	*Import
	existing map[string]*inventory.Login
	asked    map[string]sshconfig.Settings // of jump hosts, which many hosts share
	keys     map[string]bool               // whether the gateway can use a key file
}

// complete gives each host its login, and adds it to the import.
func (im *Import) complete(ctx context.Context, hosts []*candidate, existing map[string]*inventory.Login) error {
	r := router{im, existing, map[string]sshconfig.Settings{}, map[string]bool{}}
	firstAlias := map[string]string{}
	// A batch at a time, so that neither a fault nor memory waits for the whole fleet.
	for batch := range slices.Chunk(hosts, 8*runtime.NumCPU()) {
		found := evaluateAll(ctx, batch)
		for i, c := range batch {
			extra := &Extra{KnownHosts: []string{sshconfig.ExpandHome("~/.ssh/known_hosts"), "/etc/ssh/ssh_known_hosts"}}
			if c.ssh != nil && c.problem == nil {
				extra, c.problem = r.route(ctx, c, found[i])
			}
			if c.problem != nil {
				return c.refuse(c.problem)
			}
			// Two names for one login would make each change run twice there.
			id := fmt.Sprintln(c.block, c.Address, c.User, c.Jump)
			if c.block > 0 && firstAlias[id] != "" {
				im.note("%s is left out: it is another name for %s", c.Name, firstAlias[id])
				continue
			}
			if firstAlias[id] = c.Name; c.User == "git" {
				im.note("%s logs in as git, so it may be no server of yours; --only 'all,!%s' leaves it out", c.Name, c.Name)
			}
			if im.Hosts = append(im.Hosts, &c.Host); c.Via != inventory.ViaLocal {
				extra.Password, im.Extras[&c.Login] = c.password, extra
			}
		}
	}
	return nil
}

func evaluateAll(ctx context.Context, hosts []*candidate) []sshconfig.Settings {
	found := make([]sshconfig.Settings, len(hosts))
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for i, c := range hosts {
		if c.ssh != nil {
			group.Go(func() error {
				found[i], c.problem = c.ssh.evaluate(ctx)
				return nil
			})
		}
	}
	_ = group.Wait() // each host has its own problem
	return found
}

func (r *router) route(ctx context.Context, c *candidate, s sshconfig.Settings) (*Extra, error) {
	login, extra, err := r.login(s, c.password != "")
	if err != nil {
		return nil, err
	}
	c.Login = *login
	c.Jump, err = r.chain(ctx, s, c.ssh.config, 0)
	return extra, err
}

// chain names the jump hosts on the way to s. As in ssh, only the first of
// them is reached through jump hosts of its own.
func (r *router) chain(ctx context.Context, s sshconfig.Settings, config string, depth int) (names []string, err error) {
	hops, err := hopsOf(s, config)
	if err != nil {
		return nil, err
	}
	for i, hop := range hops {
		if depth+i >= maxJumps {
			return nil, fmt.Errorf("it is behind more than %d jump hosts; look for a loop in ProxyJump", maxJumps)
		}
		id := fmt.Sprintf("%q", *hop)
		if r.asked[id] == nil {
			if r.asked[id], err = hop.evaluate(ctx); err != nil {
				return nil, err
			}
		}
		if i == 0 {
			if names, err = r.chain(ctx, r.asked[id], hop.config, depth+1); err != nil {
				return nil, err
			}
		}
		login, extra, err := r.login(r.asked[id], false)
		if err != nil {
			return nil, err
		}
		names = append(names, r.nameJump(r.asked[id].Get("host"), login, extra))
	}
	return names, nil
}

// nameJump finds the jump host with this login, or adds it under a free name.
func (r *router) nameJump(alias string, login *inventory.Login, extra *Extra) string {
	base := nameOf(alias)
	if inventory.ValidName(base) != nil {
		base = "jump"
	}
	for n, name := 2, base; ; n, name = n+1, fmt.Sprint(base, "-", n) {
		known := r.existing[name]
		if known == nil {
			known = r.Jumps[name]
		}
		if known == nil {
			r.Jumps[name], r.Extras[login] = login, extra
			return name
		}
		if known.Address == login.Address && known.User == login.User && known.IdentityFile == login.IdentityFile {
			r.Extras[known] = extra
			return name
		}
	}
}

func (r *router) login(s sshconfig.Settings, hasPassword bool) (*inventory.Login, *Extra, error) {
	address, err := inventory.WithPort(net.JoinHostPort(s.Get("hostname"), s.Get("port")), "")
	if err != nil {
		return nil, nil, err
	}
	login := &inventory.Login{Address: address, User: s.Get("user"), IdentityFile: r.identity(s, hasPassword)}
	certificates := filesOf(s, "certificatefile")
	if beside := login.IdentityFile + "-cert.pub"; login.IdentityFile != "" && exists(beside) {
		certificates = append(certificates, beside)
	}
	if len(certificates) > 0 {
		login.CertificateFile = certificates[0]
	}
	return login, &Extra{KnownHosts: filesOf(s, "userknownhostsfile", "globalknownhostsfile"), HostKeyAlias: s.Get("hostkeyalias")}, nil
}

// identity picks the one key of a login from those that ssh would try.
func (r *router) identity(s sshconfig.Settings, hasPassword bool) string {
	// ssh lists its defaults only if no key is configured, and among them this unusual one.
	byDefault := len(s["identityfile"]) > 2 && slices.Contains(s["identityfile"], "~/.ssh/id_ecdsa_sk")
	if byDefault && hasPassword {
		return ""
	}
	files := filesOf(s, "identityfile")
	present := slices.DeleteFunc(slices.Clone(files), func(file string) bool { return !exists(file) })
	if len(present) == 0 && len(files) > 0 && !byDefault {
		r.note("the key %s does not exist yet", files[0])
		return files[0]
	}
	usable := slices.DeleteFunc(present, func(file string) bool { return !r.usable(file) })
	if len(usable) == 0 {
		return ""
	}
	if len(usable) > 1 {
		r.note("ssh would try %s; identity_file is the first, so change it where another is the right one", strings.Join(usable, ", "))
	}
	return usable[0]
}

func (r *router) usable(file string) bool {
	usable, checked := r.keys[file]
	if !checked {
		content, _ := os.ReadFile(file)
		_, err := ssh.ParsePrivateKey(content)
		_, locked := errors.AsType[*ssh.PassphraseMissingError](err)
		if usable = !locked && filepath.Ext(file) != ".pub" && !strings.HasSuffix(file, "_sk"); !usable {
			r.note("the key %s works only through an agent; give the gateway an ssh-agent that holds it", file)
		}
		r.keys[file] = usable
	}
	return usable
}

func exists(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.Mode().IsRegular()
}
