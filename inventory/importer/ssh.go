package importer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"fleetmcp/inventory/sshconfig"
)

// An sshCommand is a command line of ssh, as far as it says where ssh connects.
type sshCommand struct {
	config      string
	options     []string // each flag, then its value
	destination string
}

// addWords takes ssh's flags from words, and returns the other words. Only
// flags that choose the way to a host are passed on to ssh.
func (c *sshCommand) addWords(words []string) (others []string, forward string, err error) {
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		flags, isFlag := strings.CutPrefix(word, "-")
		if !isFlag {
			others = append(others, word)
			continue
		}
		if flags = strings.TrimLeft(flags, "46AaCKkNnqTtvXxY"); flags == "" {
			continue
		}
		flag, value := flags[0], flags[1:]
		if value == "" && len(words) > 0 {
			value, words = words[0], words[1:]
		}
		switch flag {
		case 'F':
			c.config = sshconfig.ExpandHome(value)
		case 'W':
			forward = value
		case 'o', 'J', 'i', 'l', 'p':
			c.options = append(c.options, "-"+string(flag), value)
		case 'c', 'm':
		default:
			return nil, "", fmt.Errorf("the ssh flag -%c has no counterpart in hosts.toml; remove it", flag)
		}
	}
	return others, forward, nil
}

// evaluate has ssh say what it would do.
func (c *sshCommand) evaluate(ctx context.Context) (sshconfig.Settings, error) {
	d, err := sshconfig.ParseDestination(c.destination)
	if err != nil {
		return nil, err
	}
	flags := c.options
	// Naming ssh's own file would make it skip the system's.
	if account, err := user.Current(); c.config != "" && (err != nil || c.config != filepath.Join(account.HomeDir, ".ssh", "config")) {
		flags = append([]string{"-F", c.config}, flags...)
	}
	return sshconfig.Ask(ctx, flags, d)
}

// filesOf returns the files of some settings, with absolute names.
func filesOf(s sshconfig.Settings, keywords ...string) (files []string) {
	for _, keyword := range keywords {
		for _, file := range s.Files(keyword) {
			if path, err := filepath.Abs(file); err == nil && file != os.DevNull {
				files = append(files, path)
			}
		}
	}
	return files
}

// hopsOf returns the jump hosts that s names, the nearest first.
func hopsOf(s sshconfig.Settings, config string) ([]*sshCommand, error) {
	if proxy := s.Get("proxycommand"); proxy != "" {
		hop, err := hopOfProxyCommand(proxy, config)
		if err != nil {
			return nil, err
		}
		hop.destination = s.Expand(hop.destination)
		return []*sshCommand{hop}, nil
	}
	var hops []*sshCommand
	for text := range strings.SplitSeq(s.Expand(s.Get("proxyjump")), ",") {
		if text != "" {
			hops = append(hops, &sshCommand{config: config, destination: text})
		}
	}
	return hops, nil
}

// hopOfProxyCommand understands the two older ways to write a jump host:
// "ssh -W %h:%p JUMP" and "ssh JUMP nc %h %p".
func hopOfProxyCommand(proxy, config string) (*sshCommand, error) {
	hop := &sshCommand{config: config}
	if words, _ := splitWords(strings.TrimPrefix(proxy, "exec "), false); len(words) > 0 && filepath.Base(words[0]) == "ssh" {
		others, forward, err := hop.addWords(words[1:])
		if err != nil {
			return nil, err
		}
		byFlag := len(others) == 1 && (forward == "%h:%p" || forward == "[%h]:%p")
		if byFlag || len(others) == 4 && slices.Equal(others[1:], []string{"nc", "%h", "%p"}) {
			hop.destination = others[0]
			return hop, nil
		}
	}
	return nil, errors.New("its ProxyCommand is not a plain jump through ssh, and the gateway runs no such command; use ProxyJump")
}
