// Package importer reads the lists of hosts that people already have: an
// ssh_config, an Ansible inventory, or a hosts.json with passwords.
//
// It gives every host or an error, never a part. How a host is reached is
// what the ssh command says of it, for Ansible's hosts too, since Ansible
// connects through ssh. Nothing is written, and no connection is made.
package importer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"fleetmcp/inventory"
)

const (
	// MaxSize is the largest inventory that is read.
	MaxSize  = 64 << 20
	maxHosts = inventory.MaxExpansion
)

// A Format is a kind of inventory.
type Format string

// The formats.
const (
	SSHConfig   Format = "ssh"
	AnsibleINI  Format = "ini"
	AnsibleYAML Format = "yaml"
	JSON        Format = "json" // of ansible-inventory --list, or a list of {ip, username, password}
)

// A Source is an inventory to read.
type Source struct {
	// Path is where Data is from, or empty if it is from no file.
	Path string
	Data []byte
	// Format is told from the name and the content if it is empty.
	Format Format
	// Only, unless it is zero, selects the hosts to take.
	Only inventory.Selector
	// SSHConfig is the ssh_config that Ansible's hosts obey; empty for ssh's own.
	SSHConfig string
	// Jumps are the jump hosts that exist already. They are used again where they fit.
	Jumps map[string]*inventory.Login
}

// An Import is what a source adds to hosts.toml.
type Import struct {
	inventory.File
	// Extras has an entry for the Login of each host and of each jump host on its way, but for local hosts.
	Extras map[*inventory.Login]*Extra
	// Notes are what the user should know of the result.
	Notes []string
}

// An Extra is what a source says of a login that hosts.toml does not hold itself.
type Extra struct {
	Password     string
	KnownHosts   []string // where ssh would look for the host's key
	HostKeyAlias string   // and under which name, if not the address
}

// A candidate is a host as its source describes it.
type candidate struct {
	inventory.Host
	line     int
	password string
	// block numbers the Host line of an ssh_config that names the host.
	block int
	// ssh is the command line that reaches the host, or nil if Host is complete.
	ssh *sshCommand
	// problem stops the import unless the host is left out.
	problem error
}

// A lineError is a fault at a line of the file being read.
type lineError struct {
	line int
	error
}

func errorAt(line int, format string, args ...any) error {
	return lineError{line, fmt.Errorf(format, args...)}
}

func inFile(path string, err error) error {
	if at, ok := errors.AsType[lineError](err); ok && at.line > 0 {
		return fmt.Errorf("%s:%d: %w", path, at.line, at.error)
	}
	return fmt.Errorf("%s: %w", path, err)
}

// Read understands a source.
func Read(ctx context.Context, src Source) (*Import, error) {
	im := &Import{File: inventory.File{Jumps: map[string]*inventory.Login{}}, Extras: map[*inventory.Login]*Extra{}}
	hosts, err := im.candidates(src)
	if err == nil {
		hosts, err = im.choose(hosts, src.Only)
	}
	if err == nil {
		err = im.complete(ctx, hosts, src.Jumps)
	}
	if err != nil {
		return nil, inFile(cmp.Or(src.Path, "standard input"), err)
	}
	inventory.Sort(im.Hosts)
	return im, nil
}

func (im *Import) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(im.Notes, text) {
		im.Notes = append(im.Notes, text)
	}
}

func (im *Import) candidates(src Source) ([]*candidate, error) {
	data := withoutBOM(src.Data)
	switch {
	case len(data) > MaxSize:
		return nil, fmt.Errorf("it is larger than %d MB; split it", MaxSize>>20)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("it is not UTF-8 text; save it as that")
	case bytes.HasPrefix(data, []byte("#!")), bytes.HasPrefix(data, []byte(vaultHeader)):
		return nil, errors.New("it is a program or is encrypted; " + askAnsible)
	}
	inv := newAnsible()
	var err error
	switch format := cmp.Or(src.Format, detect(src.Path, data)); format {
	case SSHConfig:
		return readSSHConfig(src.Path)
	case AnsibleINI:
		err = inv.readINI(data)
	case AnsibleYAML:
		err = inv.readYAML(data)
	case JSON:
		if jsontext.Value(data).Kind() == '[' {
			return im.readPasswordList(data)
		}
		err = inv.readJSON(data)
	default:
		return nil, fmt.Errorf("there is no format %q; choose ssh, ini, yaml or json", format)
	}
	if err != nil {
		return nil, err
	}
	if src.Path != "" && !inv.listed {
		if err := inv.readVarsFolders(filepath.Dir(src.Path)); err != nil {
			return nil, err
		}
	}
	return inv.candidates(src.SSHConfig)
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

func detect(path string, data []byte) Format {
	matches := func(pattern string) bool { return regexp.MustCompile(pattern).Match(data) }
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".yml", extension == ".yaml":
		return AnsibleYAML
	case extension == ".ini":
		return AnsibleINI
	case extension == ".json", matches(`\A\s*(\{|\[\s*[{\]])`):
		return JSON
	case matches(`\A(\s*#.*\n)*\s*(---|[^\s\[]+:\s)`):
		return AnsibleYAML
	case matches(`(?im)^[ \t]*(host|match|include)([ \t]*=[ \t]*|[ \t]+)[^\s=#]+(\s|\z)`) && !matches(`(?m)^\[`):
		return SSHConfig
	}
	return AnsibleINI
}

// choose names the hosts and keeps those that are wanted.
func (im *Import) choose(all []*candidate, only inventory.Selector) ([]*candidate, error) {
	if len(all) == 0 {
		return nil, errors.New("it names no host")
	}
	hosts := make([]*inventory.Host, len(all))
	of := make(map[*inventory.Host]*candidate, len(all))
	for i, c := range all {
		if strings.Count(c.Name, ":") > 1 {
			c.Name = nameOf(c.Name)
			im.note("a host that is known by its IPv6 address is named with '-' in place of ':'")
		}
		hosts[i], of[&c.Host] = &c.Host, c
	}
	if !only.IsZero() {
		var err error
		if hosts, err = only.Resolve(hosts); err != nil {
			return nil, fmt.Errorf("--only: %w", err)
		}
	}
	chosen := make([]*candidate, len(hosts))
	seen := map[string]bool{}
	for i, h := range hosts {
		c := of[h]
		switch err := inventory.ValidName(c.Name); {
		case err != nil:
			return nil, lineError{c.line, err}
		case c.problem != nil:
			return nil, c.refuse(c.problem)
		case seen[c.Name]:
			return nil, errorAt(c.line, "a second host is named %q; rename or remove one", c.Name)
		}
		chosen[i], seen[c.Name] = c, true
	}
	return chosen, nil
}

func (c *candidate) refuse(problem error) error {
	return errorAt(c.line, "host %s: %w; or leave it out with --only 'all,!%s'", c.Name, problem, c.Name)
}

// nameOf makes a host's name of its address.
func nameOf(host string) string {
	if strings.HasPrefix(host, ":") {
		host = "0" + host
	}
	return strings.ReplaceAll(host, ":", "-")
}
