package sshauth

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"fleetmcp/inventory"
	"fleetmcp/inventory/tomlfile"
	"fleetmcp/tools/tool"
)

// DefaultMaxHosts is how many hosts one change may touch, unless its grant says otherwise.
const DefaultMaxHosts = 5

// Grant allows some tools on some hosts, as some accounts, within limits.
type Grant struct {
	Name  string             `toml:"-" json:"name"`
	Hosts inventory.Selector `toml:"hosts" json:"hosts"`
	// Tools are names, globs, "@read" and "@all".
	Tools tomlfile.Strings `toml:"tools" json:"tools"`
	// RunAs are accounts or globs. The first is used unless the call names one.
	// With none, calls run as the node's unprivileged account.
	RunAs tomlfile.Strings `toml:"run_as,omitempty" json:"run_as,omitempty"`
	tool.Limit
	Approval      Approval `toml:"approval,omitempty" json:"approval,omitzero"`
	RevealSecrets bool     `toml:"reveal_secrets,omitempty" json:"reveal_secrets,omitzero"`
	MaxHosts      *int     `toml:"max_hosts,omitempty" json:"max_hosts,omitzero"`
}

// Approval is the consent that a call needs, or has. The zero value is none.
type Approval string

// The approvals.
const (
	Confirm      Approval = "confirm"
	SecondPerson Approval = "second-person"
)

func (a Approval) rank() int { return 1 + slices.Index([]Approval{Confirm, SecondPerson}, a) }

// Covers reports whether having a is enough for a call that needs other.
func (a Approval) Covers(other Approval) bool { return a.rank() >= other.rank() }

// Stricter returns the stricter of two approvals.
func (a Approval) Stricter(other Approval) Approval {
	if a.Covers(other) {
		return a
	}
	return other
}

// Unlimited returns a grant of the given tools on every host with no limit,
// private addresses included, and secrets still hidden.
func Unlimited(tools ...string) *Grant {
	all, _ := inventory.ParseSelector("all")
	g := &Grant{Hosts: all, Tools: tools, Limit: tool.Everything()}
	g.Destinations = []string{"**"}
	return g
}

// Names reports whether the grant's tools include t.
func (g *Grant) Names(t *tool.Tool) bool {
	for _, pattern := range g.Tools {
		if patternNames(pattern, t) || slices.ContainsFunc(t.Follows, func(name string) bool { return tool.Glob(pattern, name) }) {
			return true
		}
	}
	return false
}

func patternNames(pattern string, t *tool.Tool) bool {
	switch pattern {
	case "@all", t.Name:
		return true
	case "@read":
		return t.Effect == tool.Read
	}
	return tool.Glob(pattern, t.Name)
}

// account returns the account of a call that asks for wanted, where "" is the
// node's unprivileged one, which is called unprivileged if that is known.
func (g *Grant) account(wanted, unprivileged string) (account string, ok bool) {
	lists := func(name string) bool {
		return slices.ContainsFunc(g.RunAs, func(pattern string) bool { return tool.Glob(pattern, name) })
	}
	switch {
	case len(g.RunAs) == 0:
		return "", wanted == "" || wanted == unprivileged
	case wanted == "":
		wanted = g.RunAs[0]
		if isGlob(wanted) {
			// "*" makes root possible, never the default.
			return "", lists(unprivileged)
		}
	case !lists(wanted):
		return "", false
	}
	if wanted == unprivileged {
		return "", true
	}
	return wanted, true
}

func isGlob(s string) bool { return strings.ContainsAny(s, "*?[") }

// limitFor spells out what the omitted lists mean for a tool and an account.
func (g *Grant) limitFor(t *tool.Tool, account string) tool.Limit {
	l := g.Limit
	if t.Effect != tool.Read || account != "" {
		return l
	}
	all := []string{"*"}
	if l.Paths == nil {
		l.Paths = []string{"/"}
	}
	for _, list := range []*[]string{&l.Units, &l.Containers, &l.Sysctls} {
		if *list == nil {
			*list = all
		}
	}
	return l
}

func (g *Grant) maxHosts() int { return *cmp.Or(g.MaxHosts, new(DefaultMaxHosts)) }

func (g *Grant) check(tools tool.Catalogue) error {
	switch {
	case g.Hosts.IsZero():
		return errors.New(`hosts is missing: write a selector, such as "all" or "role=web"`)
	case len(g.Tools) == 0:
		return errors.New(`tools is missing: write names, globs, "@read" or "@all"`)
	case g.maxHosts() < 1:
		return errors.New("max_hosts must be at least 1")
	case g.Approval == "none":
		g.Approval = ""
	case g.Approval != "" && g.Approval.rank() == 0:
		return fmt.Errorf(`approval is "none", "confirm" or "second-person", not %q`, g.Approval)
	}
	for _, pattern := range g.Tools {
		if !slices.ContainsFunc(tools, func(t *tool.Tool) bool { return patternNames(pattern, t) }) {
			return fmt.Errorf("tools: %q names no tool%s", pattern, tool.Suggest(pattern, append(tools.Names(), "@read", "@all")))
		}
	}
	for _, pattern := range slices.Concat(g.RunAs, g.Units, g.Containers, g.Sysctls) {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return fmt.Errorf("%q is not a name or a glob", pattern)
		}
	}
	for _, account := range g.RunAs {
		if err := ValidAccount(account); err != nil && !isGlob(account) {
			return fmt.Errorf("run_as: %w", err)
		}
	}
	for _, t := range tools {
		if t.CheckLimit == nil {
			continue
		}
		for _, entry := range g.List(t.Limit) {
			if err := t.CheckLimit(entry); err != nil {
				return err
			}
		}
	}
	for _, argv := range g.Commands {
		if rest := slices.Index(argv, "**"); len(argv) == 0 || rest >= 0 && rest != len(argv)-1 {
			return fmt.Errorf(`commands: %q must have a program, and "**" only at its end`, argv)
		}
	}
	return errors.Join(cleanPaths("paths", g.Paths), cleanPaths("deny_paths", g.DenyPaths))
}

// cleanPaths drops trailing and double slashes, which would match nothing.
func cleanPaths(key string, patterns []string) error {
	for i, pattern := range patterns {
		if strings.HasPrefix(pattern, "**/") {
			pattern = "/" + pattern
		}
		if !path.IsAbs(pattern) || !doublestar.ValidatePattern(pattern) || strings.Contains(pattern+"/", "/../") {
			return fmt.Errorf(`%s: %q must be an absolute path or glob without ".."; "/**/NAME" matches a name anywhere`, key, pattern)
		}
		patterns[i] = path.Clean(pattern)
	}
	return nil
}
