package importer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"fleetmcp/inventory"
	"fleetmcp/inventory/sshconfig"
)

// readSSHConfig lists the aliases of an ssh_config. What they stand for is left to ssh.
func readSSHConfig(path string) ([]*candidate, error) {
	if path == "" {
		return nil, errors.New("ssh must read an ssh_config itself; give its file name")
	}
	r := aliasReader{config: path, aliases: map[string]bool{}, files: map[string]bool{}}
	err := r.read(path)
	return r.hosts, err
}

type aliasReader struct {
	config         string
	aliases, files map[string]bool
	hosts          []*candidate
	blocks         int
}

func (r *aliasReader) read(path string) error {
	if r.files[path] {
		return nil
	}
	r.files[path] = true
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	number := 0
	for line := range strings.Lines(string(withoutBOM(data))) {
		number++
		line = strings.TrimSpace(line)
		if strings.Contains(line, "\r") {
			return errorAt(number, "lines end in a bare carriage return, which ssh does not read; save it with line feeds")
		}
		end := strings.IndexAny(line+" ", " \t=")
		keyword := strings.ToLower(line[:end])
		if keyword != "host" && keyword != "include" {
			continue
		}
		words, err := splitWords(strings.TrimLeft(line[end:], " \t="), false)
		switch {
		case err != nil:
			return lineError{number, err}
		case keyword == "include":
			if err := r.include(words); err != nil {
				return lineError{number, err}
			}
		case path == r.config:
			r.add(words, number)
		default:
			r.add(words, 0) // errors name the main file, so this file's line would mislead
		}
	}
	return nil
}

func (r *aliasReader) add(patterns []string, line int) {
	r.blocks++
	for _, alias := range patterns {
		if strings.ContainsAny(alias, "*?!") || r.aliases[alias] {
			continue
		}
		r.aliases[alias] = true
		r.hosts = append(r.hosts, &candidate{
			Host: inventory.Host{Name: alias, Via: inventory.ViaSSHD}, line: line, block: r.blocks,
			ssh: &sshCommand{config: r.config, destination: alias},
		})
	}
}

func (r *aliasReader) include(globs []string) error {
	for _, glob := range globs {
		if !filepath.IsAbs(glob) && !strings.HasPrefix(glob, "~") {
			glob = "~/.ssh/" + glob
		}
		paths, err := filepath.Glob(sshconfig.ExpandHome(glob))
		if err != nil {
			return fmt.Errorf("cannot include %q: %w", glob, err)
		}
		for _, path := range paths {
			// As for a shell, * does not match a leading dot.
			hidden := strings.HasPrefix(filepath.Base(path), ".") && !strings.HasPrefix(filepath.Base(glob), ".")
			if info, err := os.Stat(path); hidden || err != nil || !info.Mode().IsRegular() {
				continue
			}
			if err := r.read(path); err != nil {
				return inFile(path, err)
			}
		}
	}
	return nil
}
