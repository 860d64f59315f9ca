package sshauth

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"fleetmcp/tools/tool"
)

// Finding is something in a valid policy that its author may not have meant.
type Finding struct {
	// Table is where it is: "grants.NAME" or "users.NAME".
	Table string
	// Root marks a grant that amounts to root. Other findings are of parts that have no effect.
	Root bool
	Text string
}

// Review looks for what is useless in a policy, and for grants that amount to
// root. It knows the usual ways to root, and cannot know them all.
func (p *Policy) Review(side Side, tools tool.Catalogue) (findings []Finding) {
	add := func(table string, root bool, texts []string) {
		for _, text := range texts {
			findings = append(findings, Finding{table, root, text})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Grants)) {
		g := p.Grants[name]
		named := slices.DeleteFunc(slices.Clone(tools), func(t *tool.Tool) bool { return t.Fleet || !g.Names(t) })
		add("grants."+name, false, slices.Concat(g.uselessTools(named), g.idleLimits(named), p.unheld(side, g)))
		add("grants."+name, true, g.waysToRoot(named))
	}
	for _, name := range slices.Sorted(maps.Keys(p.Users)) {
		add("users."+name, false, p.Users[name].review(side))
	}
	for _, t := range p.Tokens() {
		if t.Expired() {
			add("users."+t.User, false, []string{fmt.Sprintf("the token %s has expired", t.ID())})
		}
	}
	return findings
}

func (g *Grant) anyCommand() bool {
	return tool.Limits{Grants: []tool.Limit{g.Limit}}.Unlimited(tool.Commands)
}

func (g *Grant) uselessTools(named tool.Catalogue) (texts []string) {
	// Which account is the unprivileged one is the node's to say; these are its defaults.
	var privileged string
	for _, account := range g.RunAs {
		if account != "fleetmcp" && account != "nobody" {
			privileged = account
		}
	}
	lacking := map[string][]string{}
	for _, t := range named {
		switch limit := g.limitFor(t, privileged); {
		case t.Limit == tool.Commands && t.Describe().Args.Find("argv") == nil && !g.anyCommand():
			lacking[`without commands = [["**"]]`] = append(lacking[`without commands = [["**"]]`], t.Name)
		case t.Limit != "" && !limit.Has(t.Limit):
			why := "without " + string(t.Limit)
			if t.Effect == tool.Read && privileged != "" {
				why = "as " + privileged + " " + why
			}
			lacking[why] = append(lacking[why], t.Name)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(lacking)) {
		texts = append(texts, fmt.Sprintf("%s can do nothing %s", strings.Join(lacking[why], ", "), why))
	}
	if len(named) == 0 {
		texts = append(texts, "its tools are the fleet's own, which need no grant")
	}
	return texts
}

func usesLimit(named tool.Catalogue, kind tool.Kind, changes bool) bool {
	return slices.ContainsFunc(named, func(t *tool.Tool) bool { return t.Limit == kind && (!changes || t.Effect.Changes()) })
}

func (g *Grant) idleLimits(named tool.Catalogue) (texts []string) {
	switch {
	case len(g.DenyPaths) == 0:
	case !usesLimit(named, tool.Paths, false):
		texts = append(texts, "deny_paths binds the file tools that this grant names, and it names none")
	case usesLimit(named, tool.Commands, false) && len(g.Commands) > 0:
		texts = append(texts, "deny_paths binds the file tools only: commands can still open those files")
	}
	for _, argv := range g.Commands {
		for _, word := range argv {
			if strings.Contains(word, "*") && word != "*" && word != "**" {
				texts = append(texts, fmt.Sprintf(`commands: %q matches itself only; "*" stands for a whole argument`, word))
			}
		}
	}
	return texts
}

func (p *Policy) unheld(side Side, g *Grant) []string {
	var held, approved bool
	for _, u := range p.Users {
		held = held || slices.Contains(u.GrantNames, g.Name)
		approved = approved || slices.Contains(u.Approves, g.Name)
	}
	switch {
	case !held:
		return []string{"no user has this grant"}
	case side == Gateway && g.Approval == SecondPerson && !approved:
		return []string{fmt.Sprintf("its calls need a second person, and no user has approves = [%q]", g.Name)}
	}
	return nil
}

func (u *User) review(side Side) (texts []string) {
	switch {
	case side == Gateway && u.Gateway:
		return []string{"gateway = true has an effect on a node only"}
	case side == Node && len(u.Tokens)+len(u.Approves) > 0:
		texts = append(texts, "tokens and approves have an effect on a gateway only")
	}
	if u.KeyCount()+len(u.Principals)+len(u.Tokens) == 0 && !u.Gateway {
		texts = append(texts, "has no key, principal or token, so cannot log in over the network")
	}
	return texts
}

// Whoever writes one of rootFiles is root at the next login, boot or minute.
// Given free arguments, each of launchers runs a command or writes a file of the caller's choice.
const (
	rootFiles = `/etc/passwd /etc/shadow /etc/group /etc/sudoers /etc/sudoers.d/x /etc/pam.d/x /etc/crontab /etc/cron.d/x /etc/cron.daily/x
		/var/spool/cron/crontabs/root /etc/ld.so.preload /etc/profile.d/x.sh /etc/ssh/sshd_config /etc/ssh/sshd_config.d/x.conf
		/etc/systemd/system/x.service /usr/lib/systemd/system/x.service /etc/logrotate.d/x /etc/apt/apt.conf.d/x /etc/udev/rules.d/x.rules
		/root/.ssh/authorized_keys /root/.bashrc /usr/bin/x /usr/sbin/x /usr/local/bin/x /usr/local/sbin/x /boot/x`
	launchers = `sh bash dash zsh ksh fish busybox env sudo su runuser nsenter chroot systemd-run systemctl timeout nice nohup xargs find
		python perl ruby node php lua awk gawk sed make git tar rsync ssh docker podman apt apt-get dpkg dnf yum rpm pip npm
		cp mv dd tee install ln chmod chown mount curl wget crontab usermod useradd vi vim`
)

func (g *Grant) waysToRoot(named tool.Catalogue) (texts []string) {
	if _, asRoot := g.account("root", ""); !asRoot {
		return nil
	}
	limits := tool.Limits{Grants: []tool.Limit{g.Limit}}
	if usesLimit(named, tool.Commands, false) {
		if g.anyCommand() {
			return []string{"it runs any command as root"}
		}
		if i := slices.IndexFunc(g.Commands, launches); i >= 0 {
			texts = append(texts, fmt.Sprintf("as root, %q can be made to run or write anything", g.Commands[i]))
		}
	}
	if usesLimit(named, tool.Paths, true) && len(g.Paths) > 0 {
		files := strings.Fields(rootFiles)
		if i := slices.IndexFunc(files, func(name string) bool { return limits.Allows(tool.Paths, name) }); i >= 0 {
			texts = append(texts, fmt.Sprintf("it writes %s as root", strings.TrimSuffix(files[i], "/x")))
		} else if usesLimit(named, tool.Units, true) && len(g.Units) > 0 {
			texts = append(texts, "it writes files and restarts units as root, and a service that starts as root does what its configuration says")
		}
	}
	if g.RevealSecrets && usesLimit(named, tool.Paths, false) && (limits.Allows(tool.Paths, "/etc/shadow") || limits.Allows(tool.Paths, "/root/.ssh/id_ed25519")) {
		texts = append(texts, "it reads root's password hash or private keys unredacted")
	}
	if slices.Contains(named.Names(), "exec_container") && limits.Unlimited(tool.Containers) {
		texts = append(texts, "it runs commands in any container, privileged ones included")
	}
	return texts
}

func launches(argv []string) bool {
	program := strings.TrimRight(path.Base(argv[0]), "0123456789.")
	switch {
	case program == "*":
		return true
	case !slices.Contains(strings.Fields(launchers), program):
		return false
	case argv[len(argv)-1] == "**":
		return true
	case len(argv) == 1: // alone, an interpreter reads its stdin
		return strings.HasSuffix(program, "sh") || program == "python" || program == "perl"
	}
	// One free argument is enough where it is the script, and often harmless elsewhere.
	free := slices.Index(argv, "*")
	return free == 1 || free > 1 && (argv[free-1] == "-c" || argv[free-1] == "-e")
}
