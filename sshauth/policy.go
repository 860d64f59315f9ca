// Package sshauth says who is calling and what they may do.
//
// A [Policy] maps keys, certificates and tokens to users, and users to grants.
// [Decide] is the one check of a call against grants; the gateway and the node
// both use it, and both must allow. Nothing is allowed unless a grant says so.
package sshauth

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"fleetmcp/inventory/tomlfile"
	"fleetmcp/tools/tool"
)

// Policy is the content of policy.toml. It does not change once it is loaded.
type Policy struct {
	Users        map[string]*User  `toml:"users"`
	Grants       map[string]*Grant `toml:"grants"`
	Certificates Certificates      `toml:"certificates,omitempty"`
	// Remedy, in a policy that is no file, is the next step that every refusal gives.
	Remedy string `toml:"-"`

	keys       map[string]authorizedKey // by wire form
	principals map[string]*User
	tokens     map[tokenHash]Token
	trust      certificateTrust
}

// User is a person or a program that may log in.
type User struct {
	Name       string           `toml:"-"`
	Keys       tomlfile.Strings `toml:"keys,omitempty"`       // authorized_keys lines
	KeysFile   string           `toml:"keys_file,omitempty"`  // an authorized_keys file
	Principals tomlfile.Strings `toml:"principals,omitempty"` // of user certificates
	Tokens     tomlfile.Strings `toml:"tokens,omitempty"`     // hashes, as NewToken writes them
	GrantNames tomlfile.Strings `toml:"grants,omitempty"`
	// Admin may enrol, label and remove hosts, and reload the configuration.
	Admin bool `toml:"admin,omitempty"`
	// Approves names the grants whose calls this user may approve for others.
	Approves tomlfile.Strings `toml:"approves,omitempty"`
	// Gateway, on a node, may name the caller of a call.
	Gateway bool `toml:"gateway,omitempty"`
	// List is "granted" to be shown only the tools that a grant names.
	List string `toml:"list,omitempty"`

	// Grants are the named grants, in order.
	Grants []*Grant `toml:"-"`

	keyLines []string // of Keys and KeysFile
}

// ValidName reports why name cannot be a user's or a grant's.
func ValidName(name string) error {
	foreign := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) && r != '_' }
	if name == "" || utf8.RuneCountInString(name) > 64 || strings.IndexFunc(name, foreign) == 0 ||
		strings.ContainsFunc(name, func(r rune) bool { return foreign(r) && !strings.ContainsRune(".@+-", r) }) {
		return fmt.Errorf("%q is not a name: use up to 64 letters, digits and _ . @ + -", name)
	}
	return nil
}

// LoadPolicy reads and checks a policy file. Grants may name the given tools.
func LoadPolicy(path string, tools tool.Catalogue) (*Policy, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParsePolicy(path, data, tools)
}

// ParsePolicy is LoadPolicy for text that is, or is to be, at path.
func ParsePolicy(path string, data []byte, tools tool.Catalogue) (*Policy, error) {
	p := new(Policy)
	if err := tomlfile.Decode(path, data, p); err != nil {
		return nil, err
	}
	if err := p.Compile(filepath.Dir(path), tools); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p, nil
}

// Compile checks the policy and builds its indexes. File names are relative to dir.
func (p *Policy) Compile(dir string, tools tool.Catalogue) error {
	p.keys, p.principals, p.tokens = map[string]authorizedKey{}, map[string]*User{}, map[tokenHash]Token{}
	if err := p.trust.load(p.Certificates, dir); err != nil {
		return fmt.Errorf("[certificates]: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Grants)) {
		p.Grants[name].Name = name
		if err := errors.Join(ValidName(name), p.Grants[name].check(tools)); err != nil {
			return fmt.Errorf("[grants.%s]: %w", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Users)) {
		p.Users[name].Name = name
		if err := errors.Join(ValidName(name), p.addUser(p.Users[name], dir)); err != nil {
			return fmt.Errorf("[users.%s]: %w", name, err)
		}
	}
	return nil
}

func (p *Policy) addUser(u *User, dir string) error {
	if u.List != "" && u.List != "all" && u.List != "granted" {
		return fmt.Errorf(`list is "all" or "granted", not %q`, u.List)
	}
	for _, name := range slices.Concat(u.GrantNames, u.Approves) {
		if p.Grants[name] == nil {
			return fmt.Errorf("there is no grant %q%s", name, tool.Suggest(name, slices.Sorted(maps.Keys(p.Grants))))
		}
	}
	u.Grants, u.keyLines = nil, nil
	for _, name := range u.GrantNames {
		u.Grants = append(u.Grants, p.Grants[name])
	}
	return errors.Join(p.addKeys(u, dir), p.addPrincipals(u), p.addTokens(u))
}

// Gateway returns the user that stands for the fleet's gateways on a node:
// the first, by name, that is marked so. It is nil if there is none.
func (p *Policy) Gateway() *User {
	for _, name := range slices.Sorted(maps.Keys(p.Users)) {
		if p.Users[name].Gateway {
			return p.Users[name]
		}
	}
	return nil
}

// Lists reports whether the user's list of tools shows this one.
func (u *User) Lists(t *tool.Tool) bool {
	return u.List != "granted" || t.Fleet || slices.ContainsFunc(u.Grants, func(g *Grant) bool { return g.Names(t) })
}

// KeyCount says how many keys the user has, those of keys_file included.
func (u *User) KeyCount() int { return len(u.keyLines) }

func inDir(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}
