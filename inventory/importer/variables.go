package importer

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"fleetmcp/inventory"
)

// A scope is the variables of one Ansible host.
type scope struct {
	layers []variables // the strongest last
	// err is the first variable that was needed and could not be read.
	err     error
	lookups int
}

// get returns the first of these variables that is set.
func (s *scope) get(names ...string) string {
	for _, name := range names {
		if text, _ := s.lookup(name); text != "" {
			return text
		}
	}
	return ""
}

// lookup fills in references such as {{ other }}, which is all of Jinja that is understood.
func (s *scope) lookup(name string) (text string, defined bool) {
	var value *string
	for _, layer := range slices.Backward(s.layers) {
		if value, defined = layer[name]; defined {
			break
		}
	}
	if !defined {
		return "", false
	}
	if s.lookups++; value == nil || s.lookups > maxNesting || strings.Contains(*value, "{%") {
		s.fail(name)
		return "", true
	}
	for rest := *value; ; {
		before, after, opened := strings.Cut(rest, "{{")
		if text += before; !opened {
			return text, true
		}
		reference, after, closed := strings.Cut(after, "}}")
		inner, known := s.lookup(strings.TrimSpace(reference))
		if !closed || !known {
			s.fail(name)
			return "", true
		}
		text, rest = text+inner, after
	}
}

func (s *scope) fail(name string) {
	if s.err == nil {
		s.err = fmt.Errorf("its variable %.80s is encrypted, computed or not a single value; write it out", name)
	}
}

// describe sets how c is reached. Of two names for a variable, Ansible prefers the one with "ssh".
func (s *scope) describe(c *candidate, sshConfig string) error {
	switch connection := s.get("ansible_connection"); strings.TrimPrefix(path.Ext("."+connection), ".") {
	case "", "ssh", "smart", "paramiko", "paramiko_ssh":
	case "local":
		c.Via = inventory.ViaLocal
		return nil
	default:
		return fmt.Errorf("it is reached by %.40q and not by SSH; remove it", connection)
	}
	c.ssh = &sshCommand{config: sshConfig, destination: cmp.Or(s.get("ansible_ssh_host", "ansible_host"), c.Name)}
	c.password = s.get("ansible_ssh_password", "ansible_ssh_pass", "ansible_password")
	// ssh keeps the first value of each setting, and this is the order in which Ansible gives them.
	if err := s.addArguments(c.ssh, "ansible_ssh_args"); err != nil {
		return err
	}
	for _, option := range [][]string{
		{"-p", "ansible_ssh_port", "ansible_port"},
		{"-i", "ansible_ssh_private_key_file", "ansible_private_key_file"},
		{"-l", "ansible_ssh_user", "ansible_user"},
	} {
		switch value := s.get(option[1:]...); {
		case value == "":
		case option[0] == "-i": // -i would drop a key that does not exist yet
			c.ssh.options = append(c.ssh.options, "-o", fmt.Sprintf(`IdentityFile="%s"`, value))
		default:
			c.ssh.options = append(c.ssh.options, option[0], value)
		}
	}
	return cmp.Or(s.addArguments(c.ssh, "ansible_ssh_common_args"), s.addArguments(c.ssh, "ansible_ssh_extra_args"), s.err)
}

func (s *scope) addArguments(command *sshCommand, name string) error {
	words, err := splitWords(s.get(name), false)
	if err == nil {
		words, _, err = command.addWords(words)
	}
	if err == nil && len(words) > 0 {
		err = fmt.Errorf("%.40q is not a flag of ssh; check the quotes", words[0])
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
