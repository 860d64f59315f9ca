// Package sshconfig says how the ssh command would reach a destination. It asks
// `ssh -G`, since only ssh is sure to read Include, Match and the rest as ssh does.
package sshconfig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Destination is [ssh://][user@]name[:port].
type Destination struct{ User, Name, Port string }

// ParseDestination reads a destination, and refuses one that a shell or ssh
// could take for more than a name: both may be put into a ProxyCommand.
func ParseDestination(text string) (Destination, error) {
	d := Destination{Name: strings.TrimPrefix(text, "ssh://")}
	if at := strings.LastIndexByte(d.Name, '@'); at >= 0 {
		d.User, d.Name = d.Name[:at], d.Name[at+1:]
	}
	if name, port, err := net.SplitHostPort(d.Name); err == nil {
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return d, fmt.Errorf("%.80q is not a server: %.20q is not a port", text, port)
		}
		d.Name, d.Port = name, port
	}
	d.Name = strings.Trim(d.Name, "[]")
	if d.Name == "" || d.Name[0] == '-' || strings.ContainsAny(d.User+d.Name, " \t\r\n'`\"$\\;&<>|(){}/") {
		return d, fmt.Errorf("%.80q is not a server: write [USER@]HOST[:PORT] or an ssh_config alias", text)
	}
	return d, nil
}

// Arguments spells the destination for the ssh command, which takes it last.
func (d Destination) Arguments() []string {
	var arguments []string
	if d.User != "" {
		arguments = append(arguments, "-l", d.User)
	}
	if d.Port != "" {
		arguments = append(arguments, "-p", d.Port)
	}
	return append(arguments, d.Name)
}

// Settings are what `ssh -G` prints: lower-case keywords and their values. The
// keyword "host" is the name that was asked for.
type Settings map[string][]string

// Ask has ssh evaluate its configuration, given these flags. The error for a
// machine without ssh matches exec.ErrNotFound.
func Ask(ctx context.Context, flags []string, d Destination) (Settings, error) {
	output, err := exec.CommandContext(ctx, "ssh", slices.Concat([]string{"-TG"}, flags, d.Arguments())...).Output() //nolint:gosec // by argv
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("ssh cannot read its configuration: %.400s", bytes.Join(bytes.Fields(failure.Stderr), []byte(" ")))
	}
	if err != nil {
		return nil, fmt.Errorf("reading ssh_config needs the ssh command (%w); install OpenSSH's client", err)
	}
	s := Settings{}
	for line := range strings.Lines(string(output)) {
		keyword, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		s[keyword] = append(s[keyword], value)
	}
	s["host"] = []string{d.Name} // older versions do not print it
	return s, nil
}

// Get returns a keyword's value, or "" if it has none or is "none".
func (s Settings) Get(keyword string) string {
	if values := s[keyword]; len(values) > 0 && values[0] != "none" {
		return values[0]
	}
	return ""
}

// Expand replaces the tokens, such as %h, that `ssh -G` leaves in a value.
func (s Settings) Expand(value string) string {
	if !strings.Contains(value, "%") {
		return value
	}
	home, _ := os.UserHomeDir()
	machine, _ := os.Hostname()
	short, _, _ := strings.Cut(machine, ".")
	account, err := user.Current()
	if err != nil {
		account = new(user.User)
	}
	return strings.NewReplacer(
		"%%", "%", "%h", s.Get("hostname"), "%n", s.Get("host"), "%p", s.Get("port"), "%r", s.Get("user"),
		"%k", cmp.Or(s.Get("hostkeyalias"), s.Get("host")),
		"%d", home, "%u", account.Username, "%i", account.Uid, "%l", machine, "%L", short,
	).Replace(value)
}

// Files returns the files that a keyword names.
func (s Settings) Files(keyword string) []string {
	values := s[keyword]
	if strings.HasSuffix(keyword, "knownhostsfile") { // these share a line
		values = splitPaths(s.Get(keyword))
	}
	var files []string
	for _, value := range values {
		if value != "none" {
			files = append(files, ExpandHome(s.Expand(os.ExpandEnv(value))))
		}
	}
	return files
}

// splitPaths undoes the joining of file names by `ssh -G`, which quotes none.
// After an absolute name, a word that cannot begin another is the rest of it.
func splitPaths(line string) []string {
	var paths []string
	for word := range strings.FieldsSeq(line) {
		if last := len(paths) - 1; last >= 0 && filepath.IsAbs(paths[last]) && !filepath.IsAbs(word) && !strings.ContainsAny(word[:1], "~%$") {
			paths[last] += " " + word
		} else {
			paths = append(paths, word)
		}
	}
	return paths
}

// ExpandHome replaces a leading ~ with the home folder.
func ExpandHome(path string) string {
	rest, ok := strings.CutPrefix(path, "~/")
	if home, err := os.UserHomeDir(); ok && err == nil {
		return filepath.Join(home, rest)
	}
	return path
}
