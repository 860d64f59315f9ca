// Package inventory says what a host is: its name, its labels and how it is
// reached. It reads hosts.toml, picks hosts with selectors, and folds lists of
// names back into selectors. It never uses the network.
package inventory

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"fleetmcp/inventory/tomlfile"
)

// A Host is one machine of the fleet. Grants select on its Name, Labels and
// Address, so these must never come from the machine's own word.
type Host struct {
	Name     string `toml:"-"`
	Via      Via    `toml:"via,omitempty"`
	Labels   Labels `toml:"labels,inline,omitempty"`
	NodePath string `toml:"node_path,omitempty"` // where fleet-node is on a ViaSSHD host
	Login
}

// Via is the way in which the gateway reaches a host.
type Via string

// The ways to reach a host.
const (
	ViaNode  Via = "node"  // a fleet-node daemon
	ViaSSHD  Via = "sshd"  // a stock OpenSSH server
	ViaLocal Via = "local" // the gateway's own machine
)

// The ports of addresses that name none.
const (
	NodePort = "2201"
	SSHPort  = "22"
)

// A Login is what it takes to open an SSH connection to a host or a jump host.
// After Load, Address has a port and no file name is relative to hosts.toml.
type Login struct {
	Address         string           `toml:"address,omitempty"`
	HostKeys        tomlfile.Strings `toml:"host_key,omitempty"` // in authorized_keys form
	KnownHosts      string           `toml:"known_hosts,omitempty"`
	User            string           `toml:"user,omitempty"`
	IdentityFile    string           `toml:"identity_file,omitempty"`
	CertificateFile string           `toml:"certificate_file,omitempty"`
	PasswordFile    string           `toml:"password_file,omitempty"`
	PasswordEnv     string           `toml:"password_env,omitempty"`
	// Jump names entries of File.Jumps, from the gateway outwards. It is the
	// whole chain: a jump host has no Jump of its own.
	Jump tomlfile.Strings `toml:"jump,omitempty"`
}

// Labels maps each label to its values.
type Labels map[string][]string

// String lists the labels in order, as "dc=a,dc=b,role=web".
func (l Labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		for _, value := range l[key] {
			pairs = append(pairs, key+"="+value)
		}
	}
	return strings.Join(pairs, ",")
}

// Validate reports a label that a selector could not name.
func (l Labels) Validate() error {
	for _, key := range slices.Sorted(maps.Keys(l)) {
		for _, value := range l[key] {
			if err := validLabel(key, value); err != nil {
				return err
			}
		}
	}
	return nil
}

// ParseLabels reads pairs such as "role=web". A key may be given several times.
func ParseLabels(pairs []string) (Labels, error) {
	labels := Labels{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		if !slices.Contains(labels[key], value) {
			labels[key] = append(labels[key], value)
		}
	}
	return labels, labels.Validate()
}

// maxName is the length of the longest DNS name.
const maxName = 253

// ValidName reports why name cannot be a host's. A valid name is safe as a
// file name, as an argument of a command and as a term of a selector.
func ValidName(name string) error {
	switch {
	case name == "":
		return errors.New("a host name is empty")
	case len(name) > maxName:
		return fmt.Errorf("host name %.40q... is longer than %d characters", name, maxName)
	case strings.EqualFold(name, everyHost):
		return fmt.Errorf("%q selects every host and cannot name one; choose another name", name)
	case !madeOf(name, "._-") || name[0] == '.' || name[0] == '-':
		return fmt.Errorf("%q is not a host name: use letters, digits, '_', and after the first character '.' and '-'", name)
	}
	return nil
}

func validLabel(key, value string) error {
	for _, word := range []string{key, value} {
		if word == "" || len(word) > maxName || !madeOf(word, "._-/:+@") {
			return fmt.Errorf("%.80q is not a label: write KEY=VALUE, each of letters, digits and ._-/:+@", key+"="+value)
		}
	}
	return nil
}

// madeOf reports whether s has only ASCII letters, digits and bytes of punctuation.
func madeOf(s, punctuation string) bool {
	for i := range len(s) {
		c := s[i]
		if letter := 'a' <= c|0x20 && c|0x20 <= 'z'; !letter && !isDigit(c) && strings.IndexByte(punctuation, c) < 0 {
			return false
		}
	}
	return true
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// Names returns the names of hosts, in their order.
func Names(hosts []*Host) []string {
	names := make([]string, len(hosts))
	for i, h := range hosts {
		names[i] = h.Name
	}
	return names
}

// Sort puts hosts in the natural order of their names.
func Sort(hosts []*Host) {
	slices.SortFunc(hosts, func(a, b *Host) int { return Compare(a.Name, b.Name) })
}
